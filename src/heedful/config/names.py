"""Names of metrics and of keys. Separate from the schema, so that `compare` starts quickly."""

from collections.abc import Iterator, Mapping
from typing import Any

_MAXIMIZED_METRICS = {"bleu", "chrf", "exact_match", "acc", "f1", "auc", "auroc", "r2"}


def is_higher_better(metric: str) -> bool:
    """Return whether `metric` is a score by its name, as opposed to a loss or an error."""
    name = metric.rsplit("/", 1)[-1].removeprefix("val_")
    return name in _MAXIMIZED_METRICS or name.endswith(("accuracy", "precision", "recall"))


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested values under their dotted keys."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
