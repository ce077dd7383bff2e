"""The storage format number, and the conversion of older formats. Files are never rewritten."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from heedful.errors import UserError

FORMAT = 3

Section = Literal["weights", "metadata", "lexicon", "muon_state", "history"]

# For each format, the stored names that it changed: section, then old name to new name.
# A name in `weights` is a run of components in a dotted key; the others are whole keys.
RENAMES: dict[int, dict[Section, dict[str, str]]] = {
    3: {
        "weights": {
            "around_self": "self_attention_residual",
            "around_cross": "cross_attention_residual",
            "around_feed": "feed_forward_residual",
            "feed_forward.expand": "feed_forward.up_projection",
            "feed_forward.contract": "feed_forward.down_projection",
            "length": "length_predictor",
        },
        "metadata": {
            "usual_source": "source_length_p99",
            "longest_source": "max_source_length",
            "stretch": "interval_scale",
            "learnt": "training_cutoffs",
        },
        "lexicon": {
            "common": "frequent_tokens",
            "likely": "aligned_tokens",
            "doubled": "repeatable_tokens",
        },
        "muon_state": {"mean": "exp_avg", "square": "exp_avg_sq", "momentum": "momentum_buffer"},
        "history": {"weight": "target_count"},
    },
}


# How formats 1 and 2 read a table.
_OLD_TABLE_OPTIONS: dict[str, Any] = {"absent": "missing", "future_covariates": []}


def check_format(stored_format: int, path: Path) -> None:
    """Refuse a file that a later release wrote."""
    if stored_format > FORMAT:
        raise UserError(
            f"{path} is in format {stored_format}, and this version of heedful reads up to format "
            f"{FORMAT}. Upgrade heedful."
        )


def _rename_weight(key: str, renames: Mapping[str, str]) -> str:
    # What follows `.attention.` belongs to a user's attention class, which keeps its names.
    prefix, separator, suffix = f".{key}".partition(".attention.")
    for old_name, new_name in renames.items():
        prefix = prefix.replace(f".{old_name}.", f".{new_name}.")
    return (prefix + separator + suffix)[1:]


def rename_keys[V](values: Mapping[str, V], section: Section, stored_format: int) -> dict[str, V]:
    """Return `values`, which were saved in `stored_format`, under the current format's names."""
    result = dict(values)
    for later_format in range(stored_format + 1, FORMAT + 1):
        renames = RENAMES.get(later_format, {}).get(section, {})
        result = {
            _rename_weight(key, renames) if section == "weights" else renames.get(key, key): value
            for key, value in result.items()
        }
    return result


def migrate_forecaster_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return a forecaster's `model.json`, whose keys are already renamed, in the current format."""
    if metadata["format"] > 2:
        return metadata
    return metadata | {
        "table": metadata["table"] | _OLD_TABLE_OPTIONS,
        "calendar": {"frequency": metadata["frequency"]} if metadata["frequency"] else None,
        "blend": {"weights": metadata["weights"]},
        "intervals": {"scale": metadata["interval_scale"]},
    }


def migrate_config(values: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """Return a saved config with the keys that its format implied."""
    if stored_format <= 2 and values.get("model", {}).get("kind") == "translator":
        values = values | {
            "data": values["data"] | {"min_token_count": 1, "protect_spans": False},
            "model": values["model"] | {"replay": 0, "extend_vocabulary": False},
        }
        if values["data"].get("kind") == "text":
            values["data"]["nonbreaking_spaces"] = False
    if stored_format <= 2 and values.get("data", {}).get("kind") == "table":
        values = values | {"data": values["data"] | _OLD_TABLE_OPTIONS | {"common_end": False}}
    if stored_format == 1 and values.get("model", {}).get("kind") == "translator":
        return values | {"model": values["model"] | {"output_vocabulary": "all"}}
    return values
