"""Converts a checkpoint of formats 1 and 2, which had no state of Lightning's loop."""

import math
from typing import Any

import torch
from lightning.pytorch.callbacks import EarlyStopping

from heedful.config.schema import Config
from heedful.storage.migrations import rename_keys

_OLD_FORMAT = 2  # checkpoints of formats 1 and 2 are alike, and carry no number


def _build_progress(total: int, current: int, unfinished: int = 0) -> dict[str, Any]:
    """Return a Lightning progress tracker, with `unfinished` more started than completed."""
    return {
        name: dict.fromkeys(("ready", "started"), count + unfinished)
        | dict.fromkeys(("processed", "completed"), count)
        for name, count in (("total", total), ("current", current))
    }


def _build_loop_state(
    step: int, steps_per_epoch: int, accumulation: int, is_validated: bool
) -> dict[str, Any]:
    epoch = max(step - 1, 0) // steps_per_epoch
    epoch_step = step - epoch * steps_per_epoch
    optimizer = {name: _build_progress(step, epoch_step) for name in ("step", "zero_grad")}
    return {
        "epoch_progress": _build_progress(epoch, epoch, unfinished=1),
        "epoch_loop.batch_progress": _build_progress(step * accumulation, epoch_step * accumulation)
        | {"is_last_batch": epoch_step == steps_per_epoch},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": optimizer},
        # Lightning counts the step again when it resumes directly after a validation.
        "epoch_loop.state_dict": {"_batches_that_stepped": step - (is_validated or not step)},
    }


def _build_early_stopping_state(config: Config, values: list[float]) -> dict[str, Any]:
    """Replay `values`, signed so that lower is better, through `EarlyStopping`'s rule."""
    best, wait_count = math.inf, 0
    for value in values:
        is_improvement = value + config.early_stopping.min_delta < best
        best, wait_count = (value, 0) if is_improvement else (best, wait_count + 1)
    state = {
        "wait_count": wait_count,
        "stopped_epoch": 0,
        "best_score": torch.tensor(best if config.mode == "min" else -best, dtype=torch.float64),
        "patience": config.early_stopping.patience,
    }
    return {EarlyStopping(config.monitor, mode=config.mode).state_key: state}


def migrate_checkpoint(
    checkpoint: dict[str, Any], config: Config, steps_per_epoch: int
) -> dict[str, Any]:
    """Return `checkpoint` in the current format."""
    history = rename_keys(checkpoint["record"], "history", _OLD_FORMAT)
    step, validations = history["step"], history["validations"]
    values = [row[config.monitor] * (1 if config.mode == "min" else -1) for row in validations]
    best_weights = {f"network.{name}": x for name, x in checkpoint["best_weights"].items()}
    recorder = {
        "history": history,
        "best_weights": rename_keys(best_weights, "weights", _OLD_FORMAT),
    }
    (optimizer,) = checkpoint["optimizer_states"]
    for index, state in optimizer["state"].items():
        optimizer["state"][index] = rename_keys(state, "muon_state", _OLD_FORMAT)
    scheduler = {"last_epoch": step, "lr_lambdas": [None] * len(optimizer["param_groups"])}
    is_validated = bool(validations) and validations[-1]["step"] == step
    accumulation = config.trainer.accumulate_grad_batches or 1
    return checkpoint | {
        "state_dict": rename_keys(checkpoint["state_dict"], "weights", _OLD_FORMAT),
        "loops": {"fit_loop": _build_loop_state(step, steps_per_epoch, accumulation, is_validated)},
        "lr_schedulers": [scheduler],
        "monitor_history": values,
        "callbacks": {"HistoryRecorder": recorder} | _build_early_stopping_state(config, values),
    }
