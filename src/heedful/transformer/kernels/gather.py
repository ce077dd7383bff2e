"""The row gather that packs and pads a batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from heedful.transformer.kernels.dispatch import is_tracing


class GatherIndices(NamedTuple):
    source_indices: Tensor  # for each output row, the input row that it copies
    zero_indices: Tensor  # the output rows that are set to zero


def _gather(x: Tensor, indices: GatherIndices) -> Tensor:
    return x.index_select(0, indices.source_indices).index_fill_(0, indices.zero_indices, 0)


class _InvertibleGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, indices: GatherIndices, inverse: GatherIndices) -> Tensor:
        ctx.inverse = inverse
        return _gather(x, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _gather(gradient.contiguous(), ctx.inverse), None, None


def gather_rows(x: Tensor, indices: GatherIndices, inverse: GatherIndices) -> Tensor:
    """Compute `x[indices.source_indices]`, with zeros in the rows `indices.zero_indices`.

    The backward pass gathers by `inverse`, which is faster than autograd's scatter-add.
    """
    if x.requires_grad and not is_tracing():
        return _InvertibleGather.apply(x, indices, inverse)
    return _gather(x, indices)
