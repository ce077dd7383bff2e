"""Matrix products, through oneDNN where it is faster than torch's default."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.transformer.kernels import dispatch


def _should_use_onednn(left: Tensor, column_count: int) -> bool:
    return (
        dispatch.PREFER_ONEDNN
        and not dispatch.is_tracing()
        and left.numel() * column_count >= 1 << 20
        and left.size(0) % dispatch.ROW_BLOCK == 0
        and left.is_cpu
        and left.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right`. The oneDNN operator has no gradient, so it needs grad mode off."""
    if not torch.is_grad_enabled() and _should_use_onednn(left, right.size(1)):
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right


def compute_weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """Compute `gradient.T @ x`. oneDNN copies its left operand, so that is the narrower one."""
    if not _should_use_onednn(x, gradient.size(1)):
        return gradient.T @ x
    return matmul(gradient.T, x) if gradient.size(1) <= x.size(1) else matmul(x.T, gradient).T


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul(x, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        is_frozen = not ctx.needs_input_grad[1]
        return matmul(gradient, weight), None if is_frozen else compute_weight_gradient(gradient, x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias`."""
    if x.dim() != 2 or not _should_use_onednn(x, weight.size(0)):
        return F.linear(x, weight, bias)
    y = _OneDNNLinear.apply(x, weight) if torch.is_grad_enabled() else matmul(x, weight.T)
    return y if bias is None else y.add_(bias)


class Linear(nn.Linear):
    """`nn.Linear`, computed by `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
