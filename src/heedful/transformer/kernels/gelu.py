"""GELU without per-shape compilation."""

import torch.nn.functional as F
from torch import Tensor, nn


class GELU(nn.GELU):
    """`nn.GELU` on a transposed view, since torch sends only contiguous tensors to oneDNN.

    oneDNN compiles and caches code for each shape. With subword dropout nearly every batch has a
    new shape, and the cached allocations fragment the heap.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu:
            return F.gelu(input.mT, approximate=self.approximate).mT
        return super().forward(input)
