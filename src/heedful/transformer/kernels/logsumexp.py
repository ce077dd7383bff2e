"""The log of the softmax's denominator."""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)


def log_sum_exp(logits: Tensor) -> Tensor:
    """Compute `logits.logsumexp(1)` for a matrix. On a CPU, `exp2` is twice as fast as `exp`."""
    if not logits.is_cpu or logits.numel() < 1 << 16:
        return logits.logsumexp(1)
    maxima, totals = logits.amax(1, keepdim=True), []
    block_rows = max((1 << 17) // logits.size(1), 1)  # a block fits the CPU cache
    shifts = (-LOG2_E * maxima).split(block_rows)
    for block, shift in zip(logits.split(block_rows), shifts, strict=True):
        totals.append(shift.add(block, alpha=LOG2_E).exp2_().sum(1))
    return torch.cat(totals).log_().add_(maxima[:, 0])
