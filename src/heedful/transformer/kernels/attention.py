"""Scaled dot-product attention. Axes: B batch, H heads, Q queries, K keys, D head width."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from heedful.transformer.kernels.dispatch import is_tracing
from heedful.transformer.kernels.dropout import sample_dropout_mask
from heedful.transformer.kernels.logsumexp import LOG2_E

MASK_VALUE = -1e30  # added to a masked score. It is finite, so that an empty source gives no NaN
MAX_SHORT_LENGTH = 96  # above this many keys, torch's fused kernel is faster on a CPU
# cuDNN is excluded: it builds a plan for each new shape, and nearly every batch has a new shape.
GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _compute_plain_gradients(
    gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout_mask: Tensor | int = 1
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of `q`, `k`, `v` and the scores, in operations that autograd records.

    `mask` is boolean or additive.
    """
    scale = 1 / math.sqrt(q.size(-1))
    additive_mask = torch.where(mask, 0.0, MASK_VALUE) if mask.dtype == torch.bool else mask
    weights = (q @ k.mT * scale + additive_mask).clamp(min=MASK_VALUE).softmax(-1).to(v.dtype)
    d_weights = gradient @ v.mT * dropout_mask
    d_scores = weights * (d_weights - (d_weights * weights).sum(-1, keepdim=True))
    d_value = (weights * dropout_mask).mT @ gradient
    return d_scores @ k * scale, d_scores.mT @ q * scale, d_value, d_scores


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right`, in the memory layout of `right`."""
    return torch.bmm(left, right) if right.stride(2) == 1 else torch.bmm(right.mT, left.mT).mT


class _ShortAttention(torch.autograd.Function):
    """Attention over short sequences, from inputs `[B * H, length, D]` to `[B, H, Q, D]`.

    The scores, `[B * H, K, Q]`, are the largest tensor. To save passes over them, the softmax's
    division and the sum in its gradient are applied to the outputs.
    """

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float, heads: int
    ) -> Tensor:
        scale = LOG2_E / math.sqrt(q.size(2))
        scores = torch.baddbmm(q.new_empty(()), k, q.mT, beta=0, alpha=scale)
        if not mask.all():
            scores.unflatten(0, (-1, heads)).add_(torch.where(mask, 0.0, MASK_VALUE).mT)
        powers = scores.sub_(scores.amax(1, keepdim=True)).exp2_()
        totals = powers.sum(1)[..., None]
        kept = powers * sample_dropout_mask(powers, dropout) if dropout else powers
        output = _bmm(kept.mT, v).div_(totals)
        ctx.save_for_backward(q, k, v, powers, kept, totals, output)
        ctx.mask, ctx.dropout = mask, dropout
        return output.unflatten(0, (-1, heads))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, powers, kept, totals, output = ctx.saved_tensors
        batch_shape = gradient.shape[:2]
        if torch.is_grad_enabled():  # create_graph=True
            mask = ctx.mask.expand(*batch_shape, -1, -1).flatten(0, 1)
            dropout_mask = (kept.mT != 0).to(q.dtype) / (1 - ctx.dropout)
            plain = _compute_plain_gradients(gradient.flatten(0, 1), q, k, v, mask, dropout_mask)
            return *plain[:3], None, None, None
        d_output = torch.empty_like(output)
        torch.div(
            gradient, totals.unflatten(0, batch_shape), out=d_output.unflatten(0, batch_shape)
        )
        d_value = _bmm(kept, d_output)
        mean = (d_output.div_(math.sqrt(q.size(2))) * output).sum(2)[:, None]
        d_scores = torch.bmm(v, d_output.mT)
        if ctx.dropout:
            d_scores.mul_(kept).addcmul_(powers, mean, value=-1)
        else:
            d_scores.sub_(mean).mul_(powers)
        return _bmm(d_scores.mT, k), _bmm(d_scores, q), d_value, None, None, None


class _DoubleBackward(torch.autograd.Function):
    """The identity on a fused kernel's `output`. It adds the second derivative, which they lack."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, v, mask)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return gradient, None, None, None, None
        *gradients, d_scores = _compute_plain_gradients(gradient, *ctx.saved_tensors)
        return None, *gradients, d_scores if ctx.needs_input_grad[4] else None


def _attend_fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    output = F.scaled_dot_product_attention(q, k, v, mask, dropout)
    if dropout or not output.requires_grad:  # with dropout, a CPU runs the plain formula
        return output
    return _DoubleBackward.apply(output, q, k, v, mask)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    dropout: float = 0,
    score_bias: Tensor | None = None,
) -> Tensor:
    """Compute `softmax(query @ key.T / sqrt(D) + score_bias) @ value`, where `mask` is True."""
    if query.is_cpu and torch.is_autocast_enabled("cpu") and not is_tracing():
        with torch.autocast("cpu", enabled=False):  # products this small are slower in 16 bits
            return attend(query.float(), key.float(), value.float(), mask, dropout, score_bias)
    if score_bias is not None:
        mask = torch.where(mask, score_bias.to(query.dtype), -torch.inf)
    if is_tracing():
        use_fused = torch.compiler.is_compiling() and not query.is_cpu
        with sdpa_kernel(GPU_ATTENTION if use_fused else [SDPBackend.MATH]):
            return F.scaled_dot_product_attention(query, key, value, mask, dropout)
    if not query.is_cpu:
        with sdpa_kernel(GPU_ATTENTION):
            return _attend_fused(query, key, value, mask, dropout)
    batch_size, heads, key_count, head_width = key.shape
    if key_count > MAX_SHORT_LENGTH or batch_size * heads < 16 or score_bias is not None:
        return _attend_fused(query, key, value, mask, dropout)
    if head_width <= 8:  # narrow heads fill a vector register only in column-major order
        q, k, v = (x.mT.contiguous().flatten(0, 1).mT for x in (query, key, value))
    else:
        q, k, v = (x.flatten(0, 1) for x in (query, key, value))
    return _ShortAttention.apply(q, k, v, mask, dropout, heads)
