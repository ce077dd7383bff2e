"""Copies of a module's parameters and buffers, by name."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

type Weights = dict[str, Tensor]


def get_weights(module: nn.Module) -> Weights:
    """Return the parameters and the buffers of `module`, not copied. A tied tensor comes once."""
    return dict([*module.named_parameters(), *module.named_buffers()])


def copy_to_cpu(weights: Weights) -> Weights:
    """Return a copy of `weights` on the CPU, outside any autograd graph."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}


def assign_weights(module: nn.Module, weights: Weights) -> None:
    """Copy `weights` into `module` in place, so optimizers and CUDA graphs keep their tensors."""
    tensors = get_weights(module)
    for name, value in weights.items():
        tensors[name].detach().copy_(value)


@contextmanager
def swap_weights(module: nn.Module, weights: Weights) -> Iterator[None]:
    """Give `module` these `weights` inside the context, and its own after it."""
    tensors = get_weights(module)
    original = copy_to_cpu({name: tensors[name] for name in weights})
    assign_weights(module, weights)
    try:
        yield
    finally:
        assign_weights(module, original)
