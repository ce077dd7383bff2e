"""Measures the speed of training: before a run, to size it, and at its start, to announce it."""

import math
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from heedful.config.schema import Config
from heedful.console import log
from heedful.training.compilation import compile_blocks
from heedful.training.cuda_graphs import replay_cuda_graphs
from heedful.training.module import get_total_steps
from heedful.training.trainer import build_trainer

MIN_TIMED_STEPS = 5
MAX_TIMED_STEPS = 200
MAX_TIMED_SECONDS = 10
TIMED_SHARE = 0.01  # of `trainer.max_time`, for each measurement
ANNOUNCED_SECONDS = 15 * 60  # a shorter run is not announced


class StepTimer(Callback):
    """Times the first optimizer steps, for about `seconds`, and then calls `on_measured`."""

    def __init__(self, seconds: float = MAX_TIMED_SECONDS) -> None:
        self.seconds, self.is_measured = seconds, False
        self.step_seconds: list[float] = []

    @property
    def median_seconds(self) -> float:
        """The median ignores the steps that compile, record a graph or validate."""
        return median(self.step_seconds)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.last_step, self.last_time = trainer.global_step, time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if self.is_measured or trainer.global_step == self.last_step:
            return
        self.wait_for_device(module.device)
        start, self.last_step, self.last_time = (
            self.last_time,
            trainer.global_step,
            time.perf_counter(),
        )
        self.step_seconds.append(self.last_time - start)
        count = len(self.step_seconds)
        if count >= MAX_TIMED_STEPS or (
            count >= MIN_TIMED_STEPS and count * self.median_seconds >= self.seconds
        ):
            self.is_measured = True
            self.on_measured(trainer)

    def wait_for_device(self, device: torch.device) -> None:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    def on_measured(self, trainer: Trainer) -> None:
        trainer.should_stop = True


class DurationNotice(StepTimer):
    """Logs the expected duration of a long run that has no `trainer.max_time`."""

    def wait_for_device(self, device: torch.device) -> None:
        """Never wait: a device's queue is bounded, so the host's pace soon equals the device's."""

    def on_measured(self, trainer: Trainer) -> None:
        step_count = get_total_steps(trainer) - trainer.global_step
        seconds = step_count * self.median_seconds
        if ANNOUNCED_SECONDS < seconds < math.inf:
            hours, minutes = divmod(round(seconds / 60), 60)
            log.info(
                f"The remaining {step_count:,} steps will take about {hours} h {minutes} min. "
                "To limit a run to one hour, set trainer.max_time=00:01:00:00."
            )


def measure_step_seconds(
    config: Config, module: LightningModule, datamodule: LightningDataModule
) -> float:
    """Train `module` for a few steps, saving nothing, and return the seconds of one step."""
    timer = StepTimer(min(TIMED_SHARE * config.trainer.max_seconds, MAX_TIMED_SECONDS))
    config = config.model_copy(deep=True)
    trainer = config.trainer
    trainer.max_time = trainer.min_steps = trainer.min_epochs = trainer.profiler = None
    trainer.limit_val_batches = 0
    with (
        TemporaryDirectory() as directory,
        isolate_rng(include_cuda=False),
        compile_blocks(module, config.compile),
        replay_cuda_graphs(module, config),
    ):
        build_trainer(config, Path(directory), callbacks=[timer]).fit(module, datamodule=datamodule)
    return timer.median_seconds
