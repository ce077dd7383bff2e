"""Finds runs, reads each one once, and decides which of them were scored on the same data."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from heedful.config.names import flatten
from heedful.errors import UserError
from heedful.storage.runs import FAILURE, SWEEP, Run, is_run_directory

_LOGGING_KEYS = ("logger.", "trainer.enable_progress_bar", "trainer.log_every_n_steps")
# A loss or a token accuracy is comparable only between runs that agree in these keys.
_LOSS_KEYS = (
    "data.vocabulary",
    "data.vocabulary_size",
    "data.min_token_count",
    "data.standardize",
    "model.start_from",
    "model.decoder",
    "model.loss",
    "model.loss_scale",
    "model.quantiles",
)
# The `data.*` keys that change a model's inputs or batches, but not the targets that are scored.
_INPUT_KEYS = {
    f"data.{name}"
    for name in """
        batch_size batch_tokens num_workers pin_memory encoding max_length vocabulary
        vocabulary_size window season standardize holidays future_covariates past_covariates
        static_covariates calendar min_token_count
    """.split()
}


def find_runs(directory: Path) -> Iterator[Run]:
    """Yield the runs at or below `directory`, with numbered directories in numeric order."""
    if is_run_directory(directory):
        yield Run(directory)
        return
    is_sweep = (directory / SWEEP).is_file()
    entries = [x for x in os.scandir(directory) if x.is_dir() and not x.name.startswith(".")]
    for entry in sorted(entries, key=lambda x: (len(x.name), x.name)):
        # A user may collect links to runs in a directory. A link in a sweep is not followed.
        if not entry.is_symlink() or (not is_sweep and is_run_directory(Path(entry))):
            yield from find_runs(Path(entry))


def is_absolute_path(value: Any) -> bool:
    """Recognize the paths of every system, since a run may come from another one."""
    return isinstance(value, str) and bool(PureWindowsPath(value).root)


def _select_numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


class RunSummary:
    """A run's flattened settings, numeric metrics and data hashes.

    `status` is the run's, or "unreadable". `reason` says why a run has no results.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.status, self.reason = run, run.status, ""
        self.settings: dict[str, Any] = {}
        self.metrics: dict[str, float] = {}
        self.hashes: dict[str, str] = {}
        try:
            settings = flatten(run.config)
            self.settings = {k: v for k, v in settings if not k.startswith(_LOGGING_KEYS)}
            self.metrics = _select_numbers(run.metrics)
            self.hashes = run.environment.get("data") or {}
            if self.status == "failed":
                self.reason = (run / FAILURE).read_text("utf-8", errors="replace").strip()
            elif self.status == "pruned":
                self.reason = f"at step {run.pruning.get('step')}"
        except UserError as error:
            self.status, self.reason = "unreadable", str(error)

    @property
    def data_hashes(self) -> list[str]:
        """In the order of reading, which distinguishes a source file from a target file."""
        return [value for key, value in self.hashes.items() if not key.startswith("model.")]

    def identify_setting(self, key: str) -> Any:
        """Return the value of `key`, with the path of a file replaced by its content's hash."""
        value = self.settings.get(key)
        if key in self.hashes:
            return self.hashes[key]
        # A corpus stores its hashes by split. A user's DataModule has none for a directory.
        is_built_in = not self.settings.get("data._target_")
        if is_built_in and key.startswith("data.") and is_absolute_path(value):
            return self.data_hashes or value
        return value

    def identify_test_data(self, keys: Sequence[str]) -> str:
        """Return a value that is equal for runs with the same data and the same `keys`."""
        return repr([self.data_hashes, [self.identify_setting(key) for key in keys]])


def find_grouping_keys(summaries: Sequence[RunSummary], metric: str) -> list[str]:
    """Return the keys in which runs must agree for `metric` to rank them together.

    Every `data.*` key outside `_INPUT_KEYS` counts, except one that a built-in kind of data has in
    some runs only: a later release added it.
    """
    keys: set[str] = set()
    shared_keys_by_kind: dict[str, set[str]] = {}
    for summary in summaries:
        run_keys = {key for key in summary.settings if key.startswith("data.")}
        if summary.settings.get("data._target_"):
            keys |= run_keys
        else:
            kind = str(summary.settings.get("data.kind"))
            shared_keys_by_kind[kind] = shared_keys_by_kind.get(kind, run_keys) & run_keys
    keys = keys.union(*shared_keys_by_kind.values()) - _INPUT_KEYS
    if metric.endswith(("loss", "token_accuracy")):
        keys.update(_LOSS_KEYS)
    elif metric.endswith("mase") or "seasonal" in metric:
        keys.add("data.season")
    return sorted(keys)


def find_differing_keys(summaries: Sequence[RunSummary], by_content: bool = True) -> list[str]:
    """Return the keys in which the runs differ. With `by_content`, copies of a file are equal."""
    readable = [summary for summary in summaries if summary.settings]
    keys = list(dict.fromkeys(key for summary in readable for key in summary.settings))
    if all(summary.settings.get("model.layers") for summary in readable):  # it sets both
        keys = [x for x in keys if x not in ("model.encoder_layers", "model.decoder_layers")]

    def is_differing(key: str) -> bool:
        values = [x.identify_setting(key) if by_content else x.settings.get(key) for x in readable]
        return any(value != values[0] for value in values)

    return list(filter(is_differing, keys))
