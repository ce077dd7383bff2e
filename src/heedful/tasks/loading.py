"""Loads a saved or pretrained model of any task."""

from os import PathLike
from pkgutil import resolve_name
from typing import Any

lazy import torch

from heedful.errors import UserError
from heedful.imports import Trust
from heedful.registry import TASKS
from heedful.storage.hub import fetch_pretrained, is_pretrained
from heedful.storage.models import find_model, read_metadata, wrap_read_errors


def load(run: str | PathLike[str], trust: Trust = False, task: str | None = None) -> Any:
    """Load a trained model for inference.

    Args:
        run: A run directory, a copy of its `model/`, or a published model (`"hf:OWNER/NAME"`).
        trust: Allow importing the classes that the run names.
        task: If set to `"translator"` or `"forecaster"`, a model of another task is an error.

    Returns:
        A `TranslationPredictor`, a `ForecastPredictor` or, for a custom task, its LightningModule.
    """
    with torch.random.fork_rng(devices=[]):  # building the network draws initial weights
        if is_pretrained(run):
            pretrained = fetch_pretrained(run)
            _check_task(run, pretrained.task, task)
            with wrap_read_errors(pretrained.directory):
                return resolve_name(str(TASKS[pretrained.task].load_pretrained))(pretrained)
        directory = find_model(run)
        metadata = read_metadata(directory, trust)
        _check_task(run, metadata["task"], task)
        return resolve_name(TASKS[metadata["task"]].load)(directory, metadata)


def _check_task(run: str | PathLike[str], task: str, expected_task: str | None) -> None:
    if expected_task and task != expected_task:
        command = TASKS[task].command
        advice = f"heedful {command} {run}" if command else "heedful.load in Python"
        raise UserError(f"{run} is a {task} model, not a {expected_task}. Use: {advice}")


def load_translator(run: str | PathLike[str], trust: Trust = False) -> Any:
    """Load a `TranslationPredictor`."""
    return load(run, trust, "translator")
