"""The logits from which a search selects the next tokens."""

import torch
from torch import Tensor, nn

from heedful.transformer.kernels import TopLogits, compute_top_logits, log_sum_exp, should_tile
from heedful.transformer.translator import OutputProjection


def compute_candidates(
    output: nn.Module, hidden: Tensor, k: int | None, normalize: bool
) -> TopLogits:
    """Return the logits `output(hidden)`, or a subset of them if that is faster.

    A subset has the special tokens in their own columns, and the `k` best of the other tokens.
    With `k=None`, all logits are returned. `normalize` adds the log-sum-exp of all logits.
    """
    if k and isinstance(output, OutputProjection):
        weight, bias = output.get_active_parameters()
        if should_tile(hidden, weight):
            return compute_top_logits(hidden, weight, bias, k, normalize)
    logits = output(hidden)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return TopLogits(logits, None, log_sum_exp(logits) if normalize else None)
