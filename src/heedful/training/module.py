"""The base class of the tasks' LightningModules."""

import math
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from heedful.config.schema import Config
from heedful.training.loaders import MicroBatch
from heedful.training.optimizers import build_optimizer
from heedful.training.schedulers import build_scheduler


def get_total_steps(trainer: Trainer) -> float:
    """Return the optimizer steps that `trainer` will take; infinity if nothing bounds them."""
    steps = trainer.estimated_stepping_batches
    return math.inf if steps == -1 else steps


def is_logging_step(trainer: Trainer, step: int, total_steps: float) -> bool:
    """Return whether training metrics are logged after `step`, counted from 1."""
    interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return step in (1, total_steps) or (interval > 0 and step % interval == 0)


class BaseModule(LightningModule):
    """A LightningModule with the optimizer and the scheduler of `config`.

    On heedful's data, a subclass implements `compute_loss`, `update_metrics` and
    `compute_metrics`. On other data, it overrides `training_step` and `validation_step`.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.total_steps: float = math.inf  # known once the optimizer is configured
        self.monitor_history: list[float] = []  # signed so that lower is better
        self._unlogged_losses: list[Tensor] = []  # they stay on the device until they are logged

    def compute_loss(self, batch: Any) -> Tensor:
        """Return the training loss, summed over the targets of `batch`."""
        raise NotImplementedError

    def update_metrics(self, batch: Any) -> None:
        """Add a validation batch to the metrics."""
        raise NotImplementedError

    def compute_metrics(self) -> dict[str, float]:
        """Return the validation metrics over all ranks, and reset them."""
        return {}

    def get_step_metrics(self) -> dict[str, float]:
        """Return the values that are logged beside the training loss."""
        return {"train/lr": self.trainer.optimizers[0].param_groups[0]["lr"]}

    def get_samples(self) -> list[dict[str, str]]:
        """Return outputs of the latest validation, which the loggers show as a table."""
        return []

    @property
    def supports_cuda_graphs(self) -> bool:
        """Whether `compute_loss` depends only on its batch, the weights and random numbers."""
        return False

    def convert_to_static_shapes(self, batch: Any) -> Any:
        """Return an equivalent training batch, whose tensors have one of a few shapes."""
        return batch

    @property
    def progress(self) -> float:
        """The share of training that is done: 0 at the first step, 1 at the last."""
        return min(self.global_step / max(self.total_steps - 1, 1), 1)

    def training_step(self, batch: MicroBatch, batch_idx: int) -> Tensor:
        loss = self.compute_loss(batch.batch) * batch.loss_scale
        self._unlogged_losses.append(loss.detach())
        # `self.log` costs a tenth of a small model's step, so it runs only when it is read.
        ends_step = (batch_idx + 1) % self.trainer.accumulate_grad_batches == 0
        if ends_step and is_logging_step(self.trainer, self.global_step + 1, self.total_steps):
            mean_loss = torch.stack(self._unlogged_losses).mean()
            self._unlogged_losses.clear()
            self.log("train/loss", mean_loss, prog_bar=True, sync_dist=True)
            self.log_dict(self.get_step_metrics())
        return loss

    def validation_step(self, batch: MicroBatch, batch_idx: int) -> None:
        if batch.batch is not None:
            self.update_metrics(batch.batch)

    def log_exact(self, metrics: dict[str, float]) -> None:
        """Log metrics that are equal on all ranks, without rounding them to float32."""
        self.log_dict({k: torch.tensor(v, dtype=torch.float64) for k, v in metrics.items()})

    def on_validation_epoch_end(self) -> None:
        self.log_exact(self.compute_metrics())
        value = self.trainer.callback_metrics.get(self.config.monitor)
        if value is None or self.trainer.sanity_checking or self.trainer.state.fn != "fit":
            return
        signed_value = float(value) if self.config.mode == "min" else -float(value)
        self.monitor_history.append(math.inf if math.isnan(signed_value) else signed_value)
        # Lightning would step this scheduler after the checkpoint is saved.
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(float(value) if scheduler.mode == self.config.mode else -float(value))
        self._refresh_learning_rate()

    def on_train_start(self) -> None:
        self._unlogged_losses = [loss.to(self.device) for loss in self._unlogged_losses]
        self._refresh_learning_rate()

    def _refresh_learning_rate(self) -> None:
        """Evaluate a built-in schedule again, after a validation or a resume changed its inputs."""
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, LambdaLR):
            rates = zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
            for group, (rate, schedule) in zip(
                scheduler.optimizer.param_groups, rates, strict=True
            ):
                group["lr"] = rate * schedule(scheduler.last_epoch)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        trainer, config = self.trainer, self.config
        # A fused optimizer unscales the gradients itself, so Lightning refuses to clip them.
        fused = not (trainer.gradient_clip_val and trainer.precision != "32-true")
        optimizer = build_optimizer(self, config.optimizer, fused)
        trainer.fit_loop.setup_data()
        self.total_steps = get_total_steps(trainer)
        batch_count = min(trainer.num_training_batches, 2**62)
        steps_per_epoch = max(math.ceil(batch_count / trainer.accumulate_grad_batches), 1)
        scheduler = build_scheduler(
            optimizer, config, self.total_steps, steps_per_epoch, self.monitor_history
        )
        interval = config.scheduler.interval if config.scheduler.target_path else "step"
        return {
            "optimizer": optimizer,
            "lr_scheduler": {
                "scheduler": scheduler,
                "interval": interval,
                "monitor": config.monitor,
                "strict": False,
            },
        }

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["monitor_history"] = list(self.monitor_history)
        checkpoint["unlogged_losses"] = []
        if self._unlogged_losses:  # every rank loads this one list, so it holds their mean
            mean_losses = self.trainer.strategy.reduce(torch.stack(self._unlogged_losses))
            checkpoint["unlogged_losses"] = list(mean_losses)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.monitor_history[:] = checkpoint.get("monitor_history", [])
        self._unlogged_losses = list(checkpoint.get("unlogged_losses", []))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if device.type == "cpu":  # Lightning would copy each dataclass of the batch
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)
