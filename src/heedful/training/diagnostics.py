"""Gradient and update norms, throughput, memory and figures, for the loggers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils import get_total_norm

from heedful.training.history import HistoryRecorder
from heedful.training.loggers import RunLoggers
from heedful.training.module import get_total_steps, is_logging_step

type DrawFigures = Callable[[LightningModule], dict[str, bytes]]


class TimeBudget:
    """Limits a recurring task to `share` of the elapsed time, plus `initial_seconds`."""

    def __init__(self, share: float, initial_seconds: float) -> None:
        self.share, self.balance_seconds = share, initial_seconds
        self.start_time = time.perf_counter()

    @property
    def is_available(self) -> bool:
        return self.balance_seconds + self.share * (time.perf_counter() - self.start_time) > 0

    @contextmanager
    def charge(self) -> Iterator[None]:
        """Subtract the duration of the block from the budget."""
        start = time.perf_counter()
        yield
        self.balance_seconds -= time.perf_counter() - start


def _measure_memory(device: torch.device) -> dict[str, float]:
    """Return the resident memory of this process, and a GPU's memory. This waits for no kernel."""
    sizes = {"memory_mib": psutil.Process().memory_info().rss}
    if device.type == "cuda":
        sizes["gpu_memory_mib"] = torch.cuda.max_memory_allocated(device)
    elif device.type == "mps":
        sizes["gpu_memory_mib"] = torch.mps.driver_allocated_memory()
    return {name: size / 2**20 for name, size in sizes.items()}


class StepDiagnostics(Callback):
    """Logs `diagnostics/*` on rank 0, at as many logging steps as its time budget allows.

    It follows `recorder` among the callbacks, which has then just waited for the device.
    """

    def __init__(self, loggers: RunLoggers, recorder: HistoryRecorder) -> None:
        self.loggers, self.recorder = loggers, recorder
        self.budget = TimeBudget(share=0.001, initial_seconds=0.015)
        self.gradient_norm = torch.zeros(())
        self.parameters: list[Tensor] = []
        self.previous_parameters: list[Tensor] = []  # empty unless this step is being measured

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.total_steps = get_total_steps(trainer)
        self.previous_totals = self._get_totals()

    def _get_totals(self) -> tuple[int, float, float]:
        history = self.recorder.history
        return history.step, history.target_count, history.seconds

    def on_before_optimizer_step(
        self, trainer: Trainer, module: LightningModule, optimizer: Any
    ) -> None:
        is_due = is_logging_step(trainer, trainer.global_step + 1, self.total_steps)
        if not (is_due and self.budget.is_available):
            return
        with self.budget.charge(), torch.no_grad():
            groups = optimizer.param_groups
            pairs = [(p, p.grad) for x in groups for p in x["params"] if p.grad is not None]
            self.parameters = [parameter for parameter, _ in pairs]
            self.previous_parameters = [parameter.clone() for parameter in self.parameters]
            self.gradient_norm = get_total_norm([gradient.to_dense() for _, gradient in pairs])
            # In fp16, the gradients of a fused optimizer still have the loss scale.
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            if scaler and getattr(optimizer, "_step_supports_amp_scaling", False):
                self.gradient_norm /= scaler.scale(torch.ones_like(self.gradient_norm))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not self.previous_parameters:
            return
        with self.budget.charge():
            metrics = self._compute_norms() | self._compute_throughput()
            metrics |= _measure_memory(module.device)
            metrics = {f"diagnostics/{name}": value for name, value in metrics.items()}
            self.loggers.log_metrics(metrics, trainer.global_step)

    @torch.no_grad()
    def _compute_norms(self) -> dict[str, float]:
        updates, self.previous_parameters = self.previous_parameters, []
        torch._foreach_sub_(updates, self.parameters)
        return {
            "gradient_norm": float(self.gradient_norm),
            "update_norm": float(get_total_norm(updates)),
            "parameter_norm": float(get_total_norm(self.parameters)),
        }

    def _compute_throughput(self) -> dict[str, float]:
        """Return the rates since the previous measurement, without the time of validation."""
        previous, self.previous_totals = self.previous_totals, self._get_totals()
        steps, targets, seconds = (
            a - b for a, b in zip(self.previous_totals, previous, strict=True)
        )
        counts = {"steps_per_second": steps, "targets_per_second": targets}
        return {name: count / seconds for name, count in counts.items() if count and seconds}


class FigureLogger(Callback):
    """Logs figures at the end of training, and after as many validations as its budget allows."""

    def __init__(self, loggers: RunLoggers, draw_figures: DrawFigures) -> None:
        self.loggers, self.draw_figures = loggers, draw_figures
        self.budget = TimeBudget(share=0.002, initial_seconds=-0.1)  # the last figure is charged
        self.logged_step = 0

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and self.budget.is_available:
            self._log_figures(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._log_figures(trainer, module.eval())

    def _log_figures(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step > self.logged_step:
            self.logged_step = trainer.global_step
            with self.budget.charge():
                for name, png in self.draw_figures(module).items():
                    self.loggers.log_image(f"plots/{name}", png, trainer.global_step)
