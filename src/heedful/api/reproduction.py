"""Runs a saved config again, and checks whether the results are the same."""

import math
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

lazy import torch
lazy from safetensors.torch import load_file

from heedful.api.directories import choose_output_directory
from heedful.api.training import start_run
from heedful.config.compose import open_composer
from heedful.config.names import flatten
from heedful.config.schema import Config
from heedful.experiments.summaries import is_absolute_path
from heedful.files import read_json
from heedful.storage.migrations import FORMAT, rename_keys
from heedful.storage.models import wrap_read_errors
from heedful.storage.runs import CONFIG, Run, read_config

type Changes = dict[str, list[Any]]  # a dotted key, and its [original, new] values

# These keys change how a run is executed, and so its rounding errors, but not its recipe.
_EXECUTION_KEYS = (
    "threads",
    "compile",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.accumulate_grad_batches",
    "trainer.deterministic",
)
_LOGGING_KEYS = (
    "name",
    "checkpoint.keep",
    "logger.",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
)
# In another environment rounding differs, and training diverges as it would with another seed.
RELATIVE_TOLERANCE = 0.1
ABSOLUTE_TOLERANCES = {  # by the end of the metric's name
    "bleu": 1.5,
    "chrf": 1.5,
    "exact_match": 0.03,
    "accuracy": 0.02,
    "loss": 0.02,
    "bias": 0.02,
}


@dataclass(frozen=True)
class Reproduction(Run):
    """A `Run` that repeated another run, with the comparison of their results."""

    agrees: bool | None = None
    """Whether the results match. None if they need not match, as after a change of the recipe."""
    verdict: str = ""
    """The result of the comparison, in one sentence."""
    differences: Changes = field(default_factory=dict)
    """The `[original, new]` values of each key that differs in the config or the environment."""
    compared: Changes = field(default_factory=dict)
    """The `[original, new]` values of each validation and test metric."""
    weight_difference: float | None = None
    """The largest difference between the weights. None if they cannot be compared."""

    def report(self) -> dict[str, Any]:
        """Return what `heedful reproduce` prints."""

        def format_changes(changes: Changes) -> dict[str, str]:
            return {key: f"{original} -> {new}" for key, (original, new) in changes.items()}

        return {
            "run": str(self),
            "differences": format_changes(self.differences),
            "metrics": format_changes(self.compared),
            "largest_weight_difference": self.weight_difference,
            "verdict": self.verdict,
        }


def _find_changes(original: dict[str, Any], new: dict[str, Any]) -> Changes:
    original, new = dict(flatten(original)), dict(flatten(new))
    pairs = {key: [original.get(key), new.get(key)] for key in original | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _find_config_changes(original: Config, new: dict[str, Any]) -> Changes:
    """Compare two configs, apart from their logging keys."""
    changes = _find_changes(original.model_dump(), new)
    return {key: pair for key, pair in changes.items() if not key.startswith(_LOGGING_KEYS)}


def _find_recipe_keys(config_changes: Changes, ignores_paths: bool) -> list[str]:
    """Return the changed keys that belong to the recipe. `ignores_paths` allows moved files."""
    return [
        key
        for key, values in config_changes.items()
        if key not in _EXECUTION_KEYS and not (ignores_paths and all(map(is_absolute_path, values)))
    ]


def _find_environment_changes(original: dict[str, Any], new: dict[str, Any]) -> Changes:
    """Compare `new` with the original's first environment, and with each that it was resumed in."""
    changes: Changes = {}
    for environment in [original, *(original.get("resumes") or [])]:
        changes = _find_changes(original | environment, new) | changes
    return {k: v for k, v in changes.items() if k.split(".")[0] not in ("id", "resumes", "data")}


def _find_data_changes(original: Run, new: Run) -> Changes:
    """Compare the data's hashes. Their keys hold file names, which may change on their own."""
    original_hashes, new_hashes = (run.environment.get("data") or {} for run in (original, new))
    if list(original_hashes.values()) == list(new_hashes.values()):
        return {}
    return _find_changes({"data": original_hashes}, {"data": new_hashes})


def _read_weights(run: Run) -> dict[str, torch.Tensor]:
    """Return the final weights under their current names, or {} if the run has none."""
    weights_path, metadata_path = run / "model/weights.safetensors", run / "model/model.json"
    if not weights_path.is_file():
        return {}
    with wrap_read_errors(weights_path.parent):
        stored_format = read_json(metadata_path)["format"] if metadata_path.is_file() else FORMAT
        return rename_keys(load_file(weights_path), "weights", stored_format)


def _compute_weight_difference(original: Run, new: Run) -> float | None:
    """Return the largest difference: infinity if the shapes differ, None if weights are missing."""
    a, b = _read_weights(original), _read_weights(new)
    if not a or not b:
        return None
    if {name: x.shape for name, x in a.items()} != {name: x.shape for name, x in b.items()}:
        return math.inf
    differences = (
        (a[name].double() - b[name].double()).abs().nan_to_num(math.inf).max().item()
        for name in a
        if not torch.equal(a[name], b[name])
    )
    return max(differences, default=0.0)


def _is_within_tolerance(metric: str, original: Any, new: Any) -> bool:
    if not isinstance(original, float):
        return True
    tolerance = next((x for name, x in ABSOLUTE_TOLERANCES.items() if metric.endswith(name)), 0)
    return math.isclose(original, new, rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance)


def _judge_results(
    metrics: Changes, weight_difference: float | None, must_be_identical: bool
) -> tuple[bool | None, str]:
    """Return `agrees` and `verdict`, for two runs of one recipe on the same data."""
    are_metrics_equal = all(original == new for original, new in metrics.values())
    if are_metrics_equal and weight_difference == 0:
        return True, "Reproduced, bit for bit."
    if not metrics and weight_difference is None:
        return None, "Ran the config. There are no saved weights or scores to compare with."
    if are_metrics_equal and weight_difference is None:
        return True, "The metrics are identical. There are no saved weights to compare with."
    if must_be_identical:
        return False, "Not reproduced: in the same environment the results should be identical."
    if not metrics:
        return None, "The weights differ in this environment, and there are no scores to compare."
    tolerance = f"the tolerance for another environment ({RELATIVE_TOLERANCE:.0%}, or 1.5 BLEU)"
    if outliers := [
        name for name, pair in metrics.items() if not _is_within_tolerance(name, *pair)
    ]:
        return False, f"Not reproduced: {', '.join(outliers)} beyond {tolerance}."
    return True, f"Reproduced within {tolerance}."


def _compare_runs(original: Run, new: Run, config_changes: Changes) -> Reproduction:
    environment_changes = _find_environment_changes(original.environment, new.environment)
    data_changes = _find_data_changes(original, new)
    is_data_verified = bool(new.environment.get("data")) and not data_changes
    recipe_keys = _find_recipe_keys(config_changes, ignores_paths=is_data_verified)
    original_metrics, new_metrics = original.metrics, new.metrics
    metrics = {
        name: [value, new_metrics[name]]
        for name, value in original_metrics.items()
        if name in new_metrics and name.startswith(("val/", "test/"))
    }
    weight_difference = _compute_weight_difference(original, new)

    agrees: bool | None
    if recipe_keys:
        agrees = None
        verdict = (
            f"The recipe was changed ({', '.join(recipe_keys)}), so the results need not agree."
        )
    elif data_changes:
        agrees, verdict = False, "Not reproduced: the data has changed."
    else:
        must_be_identical = (
            all(key.startswith("git") for key in environment_changes)
            and config_changes.keys().isdisjoint(_EXECUTION_KEYS)
            and new.environment["hardware"]["accelerator"] == "cpu"
        )
        agrees, verdict = _judge_results(metrics, weight_difference, must_be_identical)
    differences = config_changes | environment_changes | data_changes
    if weight_difference == math.inf and recipe_keys:  # another architecture
        weight_difference = None
    return Reproduction(new.path, agrees, verdict, differences, metrics, weight_difference)


def _replace_time_limit(config: Config, saved_config: Config, original: Run) -> None:
    """Make both configs stop at the last step of `original`, unless the recipe has changed."""
    changes = _find_config_changes(saved_config, config.model_dump())
    if not _find_recipe_keys(changes, ignores_paths=True):
        step = original.metrics["train/steps"] or None
        config.early_stopping.step = saved_config.early_stopping.step = step


def reproduce(run: str | PathLike[str], *overrides: str, trust: bool = False) -> Reproduction:
    """Train a saved config again, and compare the results with the original's.

    Args:
        run: A run directory or a config file.
        *overrides: Changes to the config. `hydra.run.dir` names the new run directory.
        trust: Allow importing the classes that the run names.

    Returns:
        A `Reproduction`: the new run, with the result of the comparison.
    """
    path = Path(run).expanduser().absolute()
    config_path = path if path.is_file() else Run.at(run) / CONFIG
    original = Run(config_path.parent)
    has_results = config_path.name == CONFIG and original.status == "finished"
    saved_config = read_config(original / CONFIG if has_results else config_path, trust)
    values = saved_config.model_dump()
    values["logger"]["offline"] = True  # a file cannot ask for an upload; `logger=wandb` can
    with open_composer() as hydra:
        config = hydra.apply_overrides(values, overrides)
    if has_results and config.trainer.max_time:
        _replace_time_limit(config, saved_config, original)
    new = start_run(config, choose_output_directory(overrides, "reproduce", "reproduced"))

    changes = _find_config_changes(saved_config, new.config)
    if has_results:
        return _compare_runs(original, new, changes)
    verdict = "Ran the config. There were no saved results to compare with."
    metrics = {name: [None, value] for name, value in new.metrics.items()}
    return Reproduction(new.path, None, verdict, changes, metrics)
