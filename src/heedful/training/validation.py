"""When validation runs: at an interval that may span epochs, and after the last step."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer

from heedful.training.module import get_total_steps


def is_validation_due(trainer: Trainer) -> bool:
    """Return whether Lightning validates after the current batch, by its count of batches."""
    interval = trainer.val_check_batch
    if not (interval and trainer.enable_validation and sum(trainer.num_val_batches)):
        return False
    return (trainer.fit_loop.total_batch_idx + 1) % interval == 0


class ValidationSchedule(Callback):
    """Sets Lightning's interval from `epochs`, if given, and forces a last validation.

    `stop_step` ends training before the trainer's own length.
    """

    def __init__(self, epochs: float | None, stop_step: int | None = None) -> None:
        self.epochs, self.last_step = epochs, stop_step or math.inf

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.last_step = min(self.last_step, get_total_steps(trainer))
        batch_count, accumulation = trainer.num_training_batches, trainer.accumulate_grad_batches
        if self.epochs and math.isinf(batch_count):  # at the end of each epoch
            trainer.val_check_batch = math.inf
        elif self.epochs:
            unit = 1 if batch_count % accumulation else accumulation  # whole steps, if possible
            trainer.val_check_batch = max(round(self.epochs * batch_count / unit), 1) * unit

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step >= self.last_step:
            trainer.should_stop = True  # Lightning validates before it stops on request
