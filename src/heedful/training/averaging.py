"""`checkpoint.average` and `checkpoint.ema`: averaged weights, which validation may then choose."""

from typing import Any, Literal, TypedDict

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn

from heedful.config.training import CheckpointConfig
from heedful.training.history import HistoryRecorder
from heedful.training.weights import Weights, copy_to_cpu, get_weights


class Average(TypedDict):
    """Averaged weights. It is a dict, so that a checkpoint loads with `weights_only=True`."""

    method: Literal["average", "ema"]
    steps: list[int]  # of the averaged models; for `ema`, only its last step
    weights: Weights


def describe_average(average: Average) -> str:
    """Return a phrase that names the method and the steps of `average`."""
    steps = average["steps"]
    if average["method"] == "ema":
        return f"the moving average at step {steps[-1]}"
    return f"the average of {len(steps)} models from step {steps[0]} to {steps[-1]}"


def _compute_mean(snapshots: list[Weights]) -> Weights:
    """Average the floating-point tensors. Others, such as counters, are the last snapshot's."""
    mean = dict(snapshots[-1])
    for name, last in snapshots[-1].items():
        if last.is_floating_point():
            mean[name] = torch.stack([x[name] for x in snapshots]).double().mean(0).to(last.dtype)
    return mean


class WeightAverager(Callback):
    """Keeps the weights of the last validations, and an exponential moving average (EMA).

    It never changes the module. A stage without validation averages at `snapshot_steps`.
    """

    def __init__(
        self, config: CheckpointConfig, recorder: HistoryRecorder, snapshot_steps: list[int]
    ) -> None:
        self.config, self.recorder, self.snapshot_steps = config, recorder, snapshot_steps
        self.snapshots: dict[int, Weights] = {}  # by step, on the CPU
        self.ema: Weights = {}  # of the trainable parameters, on their device
        self.parameters: list[torch.Tensor] = []  # in the order of `ema`
        self.step = 0
        self.averages_at_best: list[Average] = []  # they end at the step of the best validation

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("snapshots", "ema", "averages_at_best")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.step = trainer.global_step
        if self.config.ema:
            parameters = {k: v.detach() for k, v in module.named_parameters() if v.requires_grad}
            self.parameters = list(parameters.values())
            # At least float32: in bfloat16, most updates would round to zero.
            self.ema = {
                name: self.ema.get(name, x).to(
                    x.device, torch.promote_types(x.dtype, torch.float32), copy=True
                )
                for name, x in parameters.items()
            }

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.global_step == self.step:  # the gradient is still being accumulated
            return
        self.step = trainer.global_step
        if decay := self.config.ema:
            averages = list(self.ema.values())
            parameters = [p.to(x.dtype) for p, x in zip(self.parameters, averages, strict=True)]
            # Adam's bias correction, which gives the initial weights no share.
            torch._foreach_lerp_(averages, parameters, (1 - decay) / (1 - decay**self.step))
        if self.step in self.snapshot_steps:
            self._take_snapshot(module)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._take_snapshot(module)
            if self.recorder.history.best["step"] == self.step:
                self.averages_at_best = self._compute_averages(module)

    def _take_snapshot(self, module: nn.Module) -> None:
        if count := self.config.average:
            self.snapshots[self.step] = copy_to_cpu(get_weights(module))
            self.snapshots = dict(list(self.snapshots.items())[-count:])

    def _compute_averages(self, module: nn.Module) -> list[Average]:
        averages = []
        if len(self.snapshots) > 1:
            weights = _compute_mean(list(self.snapshots.values()))
            averages.append(Average(method="average", steps=list(self.snapshots), weights=weights))
        if self.ema:
            weights = copy_to_cpu(get_weights(module) | self.ema)
            steps = [self.recorder.history.step]
            averages.append(Average(method="ema", steps=steps, weights=weights))
        return averages

    def get_candidates(self, module: nn.Module) -> list[Average]:
        """Return the averages that end at the best validation, and those that end with training.

        `module` has the weights of the last step.
        """
        history = self.recorder.history
        is_last_best = history.best.get("step") == history.step
        return self.averages_at_best + ([] if is_last_best else self._compute_averages(module))
