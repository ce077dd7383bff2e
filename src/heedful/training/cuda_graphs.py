"""Trains through CUDA graphs: one for the loss and its gradients, and one for the optimizer step.

A graph serves only the shapes that it was recorded with. So a module converts its batches to a few
static shapes, and each shape gets a graph. Lightning's loop and its callbacks run as usual.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import partial, wraps
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from lightning import LightningModule
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor

from heedful.config.schema import Config
from heedful.imports import find_import_paths
from heedful.system import devices
from heedful.training.loaders import MicroBatch
from heedful.training.module import BaseModule
from heedful.transformer.graphs import GraphRecorder

MAX_GRAPHS = 128  # a batch of any further shape runs without a graph


def iterate_leaves(batch: Any) -> Iterator[Any]:
    """Yield the tensors and the plain values in nested dataclasses, tuples and dicts."""
    if is_dataclass(batch):
        batch = vars(batch)
    if isinstance(batch, dict):
        batch = list(batch.values())
    if isinstance(batch, tuple | list):
        for item in batch:
            yield from iterate_leaves(item)
    else:
        yield batch


def _list_tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in iterate_leaves(batch) if isinstance(leaf, Tensor)]


class _Graph(NamedTuple):
    inputs: list[Tensor]  # on the GPU; a replay reads them
    replay: Callable[[], Tensor]


class GraphedLoss:
    """Computes the loss of a batch that is on the CPU, and adds its gradients to each `grad`."""

    def __init__(self, module: BaseModule, recorder: GraphRecorder) -> None:
        self.module, self.recorder, self.compute_loss = module, recorder, module.compute_loss
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.gradient_scale = torch.ones((), device=module.device)
        self.graphs: dict[tuple[Any, ...], _Graph] = {}
        self.is_full = False  # there are `MAX_GRAPHS` graphs, or there is no memory for another

    def __call__(self, batch: Any) -> Tensor:
        batch = self.module.convert_to_static_shapes(batch)
        key = tuple(x.shape if isinstance(x, Tensor) else x for x in iterate_leaves(batch))
        if graph := self.graphs.get(key):
            for destination, source in zip(graph.inputs, _list_tensors(batch), strict=True):
                # Only a copy from pinned memory does not wait for the previous step.
                pinned = source.pin_memory() if destination.is_cuda else source
                destination.copy_(pinned, non_blocking=True)
            return graph.replay()
        if not self.is_full:
            torch.cuda.empty_cache()  # so that the reserved memory below is this step's
        batch = move_data_to_device(batch, self.module.device)
        accumulate_gradients = partial(self._accumulate_gradients, batch)
        loss = self.recorder.warm_up(accumulate_gradients)
        self.is_full |= len(self.graphs) == MAX_GRAPHS or not self.recorder.has_free_memory()
        if not self.is_full:
            replay = self.recorder.record(accumulate_gradients)
            self.graphs[key] = _Graph(_list_tensors(batch), replay)
        return loss

    def _accumulate_gradients(self, batch: Any) -> Tensor:
        loss = self.compute_loss(batch)
        with torch.autocast(loss.device.type, enabled=False):
            gradients = torch.autograd.grad(
                loss, self.parameters, self.gradient_scale, allow_unused=True
            )
        totals, terms = [], []
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if gradient is not None:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                totals.append(parameter.grad)
                terms.append(gradient.contiguous())  # else each tensor gets its own kernel
        torch._foreach_add_(totals, terms)
        return loss.detach()


class GraphedOptimizerStep:
    """Clips the gradients, steps the optimizer, and sets the gradients to zero in place."""

    def __init__(self, module: BaseModule, recorder: GraphRecorder) -> None:
        self.trainer, self.recorder = module.trainer, recorder
        (self.optimizer,) = module.trainer.optimizers
        self.step_optimizer = self.optimizer.step
        self.learning_rates = [
            torch.zeros((), device=module.device) for _ in self.optimizer.param_groups
        ]
        self.replay: Callable[[], None] | None = None
        for state in self.optimizer.state.values():  # an unfused Adam counts its steps on the CPU
            state.update(move_data_to_device(state, module.device))

    def __call__(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        for rate, group in zip(self.learning_rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        if self.replay:
            self.replay()
        else:
            self.recorder.warm_up(self._update_parameters)
            self.replay = self.recorder.record(partial(self._update_parameters, is_recorded=True))
        return loss

    def _update_parameters(self, is_recorded: bool = False) -> None:
        algorithm = self.trainer.gradient_clip_algorithm or GradClipAlgorithmType.NORM
        Precision().clip_gradients(self.optimizer, self.trainer.gradient_clip_val or 0, algorithm)
        groups = self.optimizer.param_groups
        with ExitStack() as stack:  # schedulers and checkpoints keep the groups' plain values
            for rate, group in zip(self.learning_rates, groups, strict=True):
                stack.enter_context(patch.dict(group, lr=rate, fused=True, capturable=is_recorded))
            self.step_optimizer()
        torch._foreach_zero_([p.grad for x in groups for p in x["params"] if p.grad is not None])


def can_use_cuda_graphs(module: LightningModule, config: Config) -> bool:
    """Return whether graphs compute exactly what `module` would.

    A replay runs no Python, so a user's class or hook could be skipped without notice. In fp16,
    the loss scaler reads the gradients on the host.
    """
    return (
        isinstance(module, BaseModule)
        and module.supports_cuda_graphs
        and config.cuda_graphs
        and devices.select_accelerator(config) == "cuda"
        and devices.get_world_size(config) == 1
        and config.trainer.precision in ("32-true", "bf16-mixed")
        and not config.trainer.detect_anomaly
        and not find_import_paths(config.model_dump(exclude={"logger"}))
    )


def _replace_hooks(module: BaseModule, stack: ExitStack) -> None:
    """Route the training steps of `module` through graphs, until `stack` closes."""
    trainer, recorder = module.trainer, GraphRecorder(module.device)
    graphed_loss = GraphedLoss(module, recorder)
    graphed_step = GraphedOptimizerStep(module, recorder)
    training_step, transfer_batch = module.training_step, module.transfer_batch_to_device

    def run_training_step(batch: MicroBatch, batch_idx: int) -> Tensor:
        graphed_loss.gradient_scale.fill_(batch.loss_scale / trainer.accumulate_grad_batches)
        return training_step(batch, batch_idx)

    def transfer_evaluation_batch(batch: Any, *arguments: Any) -> Any:
        return batch if trainer.training else transfer_batch(batch, *arguments)

    def skip_hook(*_: Any, **__: Any) -> None:
        """The graphs do this hook's work."""

    stack.enter_context(
        patch.multiple(
            module,
            training_step=run_training_step,
            transfer_batch_to_device=transfer_evaluation_batch,
            compute_loss=graphed_loss,
            backward=skip_hook,
            configure_gradient_clipping=skip_hook,
            optimizer_zero_grad=skip_hook,
        )
    )
    # `wraps` keeps the mark that a scheduler has put on the optimizer's `step`.
    step = wraps(graphed_step.step_optimizer)(partial(graphed_step))
    stack.enter_context(patch.object(graphed_step.optimizer, "step", step))
    module.zero_grad()


@contextmanager
def replay_cuda_graphs(module: LightningModule, config: Config) -> Iterator[None]:
    """Train `module` through CUDA graphs inside the context, where that is possible."""
    with ExitStack() as stack:
        if can_use_cuda_graphs(module, config):
            assert isinstance(module, BaseModule)
            on_train_start = module.on_train_start

            def start_training() -> None:  # the module is on the GPU, and has its optimizer
                on_train_start()
                _replace_hooks(module, stack)

            stack.enter_context(patch.object(module, "on_train_start", start_training))
        yield
