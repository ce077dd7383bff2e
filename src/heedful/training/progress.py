"""A progress bar over all the steps of a stage. Lightning's own bars show one epoch."""

import math
from contextlib import ExitStack
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from heedful.console import build_progress_bar, display_progress
from heedful.training.module import get_total_steps, is_logging_step


class StepProgressBar(ProgressBar):
    """Shows the steps, the time remaining, and the metrics logged with `prog_bar=True`."""

    def __init__(self, stage: str | None) -> None:
        super().__init__()
        self.label, self.bar, self.display = stage or "training", build_progress_bar(), ExitStack()
        self.task = self.bar.add_task(self.label)
        self.total_steps = math.inf

    def disable(self) -> None:
        self.bar.disable = True

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.total_steps = get_total_steps(trainer)
        total = self.total_steps if math.isfinite(self.total_steps) else None
        self.bar.reset(self.task, total=total, completed=trainer.global_step)
        self.display.enter_context(display_progress(self.bar))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if self.bar.disable:
            return
        self.bar.update(self.task, completed=trainer.global_step)
        if is_logging_step(trainer, trainer.global_step, self.total_steps):
            values = (f"{name} {value:.3g}" for name, value in trainer.progress_bar_metrics.items())
            self.bar.update(self.task, description="  ".join([self.label, *values]))

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.display.close()

    def on_exception(self, *_: Any) -> None:
        self.display.close()
