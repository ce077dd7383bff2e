"""Continues a finished stage for more steps, from its last checkpoint.

A continued run is a sequence of segments, one for each length in `Config.lengths`. Each trains
from the end of the one before, so the config alone reproduces the run.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import LambdaLR

from heedful.config.schema import Config
from heedful.storage.models import wrap_read_errors
from heedful.training.module import get_total_steps

_WARMUP_SHARE = 0.1  # of the added steps


def _get_segment_index(checkpoint: dict[str, Any]) -> int:
    return checkpoint.get("callbacks", {}).get(Continuation.__qualname__, {}).get("index", 0)


def read_segment_index(path: Path) -> int:
    """Return the index of the segment that wrote the checkpoint at `path`; 0 if there is none."""
    if not path.is_file():
        return 0
    with wrap_read_errors(path):
        return _get_segment_index(torch.load(path, "cpu", weights_only=True, mmap=True))


def reopen_checkpoint(checkpoint: dict[str, Any], segment_index: int) -> None:
    """Mark `checkpoint` as unfinished, if it ends a segment before `segment_index`."""
    if _get_segment_index(checkpoint) >= segment_index:
        return
    callbacks = checkpoint["callbacks"]
    history = callbacks["HistoryRecorder"]["history"]
    history["finished"] = False
    callbacks[Continuation.__qualname__] = {"index": segment_index, "first_step": history["step"]}
    callbacks.pop("Timer", None)  # `trainer.max_time` starts again
    for key, state in callbacks.items():
        if key.startswith("EarlyStopping") and state["wait_count"] >= (state["patience"] or 0):
            state["wait_count"] = 0
    # Lightning counts the last epoch as completed, even if training ended inside it.
    for progress in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
        progress["processed"] = progress["completed"] = progress["started"] - 1


class Continuation(Callback):
    """Saves the segment's index, and warms up a learning rate that had decayed to zero.

    The schedule is that of a run with the new length. For `linear` and `cosine`, that would be a
    jump from zero, so it is scaled up linearly over the first tenth of the added steps.
    """

    def __init__(self, config: Config) -> None:
        self.has_decayed = config.scheduler.name in ("linear", "cosine")
        self.has_decayed &= not config.scheduler.target_path
        self.state = {"index": 0, "first_step": 0}

    def state_dict(self) -> dict[str, int]:
        return self.state

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.state = state_dict

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        scheduler, first_step = module.lr_schedulers(), self.state["first_step"]
        if not (self.has_decayed and isinstance(scheduler, LambdaLR)):
            return
        warmup_steps = math.ceil(_WARMUP_SHARE * (get_total_steps(trainer) - first_step))

        def add_warmup(schedule: Callable[[int], float]) -> Callable[[int], float]:
            return lambda step: schedule(step) * min((step - first_step + 1) / warmup_steps, 1)

        scheduler.lr_lambdas = list(map(add_warmup, scheduler.lr_lambdas))
