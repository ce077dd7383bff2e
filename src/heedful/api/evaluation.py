"""Score a trained model, on its own test split or on other data."""

import re
from os import PathLike
from typing import Any

from heedful.config.compose import open_composer
from heedful.config.overrides import get_override_key
from heedful.errors import UserError
from heedful.experiments import pipeline
from heedful.storage.models import find_model, read_metadata
from heedful.storage.runs import CONFIG, read_config_values

# For a translator, data.test_file means data.file, and likewise for the source and target keys.
_TEST_FILE_KEY = re.compile(r"^\+{0,2}data\.test_(file|source|target)(?==)")


def _get_reusable_data_keys(task: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a run's `saved` data config that also apply to other files."""
    if task == "forecaster":
        return saved if saved.get("kind") == "table" else {"kind": "table"}
    tokenizer = "none" if saved.get("bleu_tokenizer") == "none" else None
    return {"kind": "text", "columns": saved.get("columns"), "bleu_tokenizer": tokenizer}


def evaluate(run: str | PathLike[str], *overrides: str, trust: bool = False) -> dict[str, Any]:
    """Score a model on data that it was not trained on.

    Args:
        run: A run directory, a copy of its `model/`, or a published translator.
        *overrides: `data.*` keys, such as `"data.file=new.tsv"`. Without them, the run's own test
            split is scored.
        trust: Allow importing the classes that the run names.

    Returns:
        The metrics, by name.
    """
    model = find_model(run)
    task = read_metadata(model, trust)["task"]
    directory = (
        model.parent if model.name == "model" and (model.parent / CONFIG).is_file() else model
    )
    if task == "translator":
        overrides = tuple(_TEST_FILE_KEY.sub(r"data.\1", override) for override in overrides)
    overridden_keys = set(map(get_override_key, overrides))
    model_keys = ["model.prefix"] if task == "translator" else []
    invalid_keys = {key for key in overridden_keys if key.split(".")[0] != "data"} - {*model_keys}
    if invalid_keys:
        valid_keys = " and ".join(["data.* keys", *model_keys])
        raise UserError(f"evaluate takes only {valid_keys}, not {min(invalid_keys)}.")
    has_new_files = bool(overridden_keys & {"data.file", "data.source"})
    if directory == model and not has_new_files:
        raise UserError(f"{run} is only a model. Name the data to score it on: data.file=FILE.")
    values = (
        {"model": {"kind": task}} if directory == model else read_config_values(directory / CONFIG)
    )
    if has_new_files:
        values["data"] = _get_reusable_data_keys(task, values.get("data", {}))
    with open_composer() as hydra:
        config = hydra.apply_overrides(values, overrides)
    return pipeline.evaluate(directory, config, overridden_keys, trust)
