"""The curves and the timings of a stage, and its best weights."""

import math
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from lightning import Callback, LightningModule, Trainer

from heedful.config.schema import Config
from heedful.console import log
from heedful.errors import UserError
from heedful.training.module import get_total_steps, is_logging_step
from heedful.training.weights import Weights, copy_to_cpu, get_weights

_SECONDS_BETWEEN_MESSAGES = 30


class DivergenceError(UserError):
    """The loss or the weights are not finite."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"The loss is not finite at step {step}, so training has stopped. The last checkpoint "
            "with finite weights is kept. Try a lower optimizer.lr, or trainer.gradient_clip_val=1."
        )


@dataclass
class History:
    """What a stage has done so far. Each row of the curves has its `step` and its `epoch`."""

    step: int = 0
    target_count: float = 0  # tokens or values trained on
    seconds: float = 0
    validation_seconds: float = 0
    resumed_from_step: int = 0
    finished: bool = False
    training: list[dict[str, float]] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)  # the validation of the best weights


class HistoryRecorder(Callback):
    """Records the `History` and the best weights, and prints a line for each validation."""

    def __init__(self, config: Config, stage: str | None, prints_steps: bool) -> None:
        self.monitor, self.sign = config.monitor, 1 if config.mode == "min" else -1
        self.prefix, self.prints_steps = f"{stage}/" if stage else "", prints_steps
        self.history = History()
        self.best_weights: Weights = {}
        self.total_steps = self.steps_per_epoch = math.inf
        self.last_time = self.last_message_time = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"history": asdict(self.history), "best_weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = History(**state_dict["history"])
        self.history.resumed_from_step = self.history.step
        self.best_weights = state_dict["best_weights"]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.history.finished:  # only the results are missing
            trainer.should_stop = True
        elif self.history.step:
            log.info(f"Resuming {self.prefix[:-1] or 'training'} at step {self.history.step}.")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.total_steps = get_total_steps(trainer)
        self.steps_per_epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
        self._measure_elapsed_seconds()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        history = self.history
        if trainer.global_step == history.step:  # the gradient is still being accumulated
            return
        history.step = trainer.global_step
        history.target_count += getattr(batch, "target_count", 0)
        if is_logging_step(trainer, history.step, self.total_steps):
            metrics = get_scalars(trainer, "train")
            if "train/loss" not in metrics and outputs and "loss" in outputs:
                metrics["train/loss"] = float(outputs["loss"]) * trainer.accumulate_grad_batches
            self._append_row(history.training, metrics, "train/loss")
            if (
                self.prints_steps
                and self.last_time > self.last_message_time + _SECONDS_BETWEEN_MESSAGES
            ):
                self._print_row({})
        history.seconds += self._measure_elapsed_seconds()  # reading the loss waits for a GPU

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking or (self.history.finished and self.history.validations):
            return
        history, metrics = self.history, get_scalars(trainer, "val", self.monitor)
        if self.monitor not in metrics:
            raise UserError(
                f"monitor={self.monitor} is not logged in validation. "
                f"Its metrics that start with val are: {', '.join(metrics) or 'none'}."
            )
        self._append_row(history.validations, metrics, "val/loss")
        best_value = history.best.get(self.monitor, math.nan)
        if math.isnan(best_value) or self.sign * metrics[self.monitor] <= self.sign * best_value:
            history.best = history.validations[-1]
            self.best_weights = copy_to_cpu(get_weights(module))
        history.validation_seconds += self._measure_elapsed_seconds()
        self._print_row(metrics)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.history.finished = True

    def _measure_elapsed_seconds(self) -> float:
        start, self.last_time = self.last_time, time.perf_counter()
        return self.last_time - start

    def _append_row(
        self, rows: list[dict[str, float]], metrics: dict[str, float], loss_name: str
    ) -> None:
        step = self.history.step
        if not math.isfinite(metrics.get(loss_name, 0)):
            raise DivergenceError(step)
        rows.append({"step": step, "epoch": step / self.steps_per_epoch, **metrics})

    def _print_row(self, metrics: dict[str, float]) -> None:
        self.last_message_time = self.last_time
        last_row = self.history.training[-1] if self.history.training else {}
        values = {k: v for k, v in last_row.items() if k == "train/loss"} | metrics
        text = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        total = f"/{self.total_steps}" if math.isfinite(self.total_steps) else ""
        log.info(f"{self.prefix}step {self.history.step}{total}  {text}")


def get_scalars(trainer: Trainer, *prefixes: str) -> dict[str, float]:
    """Return the logged metrics whose names start with one of `prefixes`."""
    return {k: float(v) for k, v in trainer.callback_metrics.items() if k.startswith(prefixes)}
