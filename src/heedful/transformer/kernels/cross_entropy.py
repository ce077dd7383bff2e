"""The output projection and its cross-entropy loss, fused."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from heedful.transformer.kernels.dispatch import is_tracing
from heedful.transformer.kernels.matmul import compute_weight_gradient, linear, matmul
from heedful.transformer.kernels.tiled_output import (
    LossGradients,
    allocate_gradients,
    compute_tiled_loss,
    should_tile,
)

GPU_BLOCK_ROWS = 8192


def _compute_plain_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    smoothing: float,
    consistency: float,
    threshold: float = 0,
) -> Tensor:
    log_p = F.linear(hidden, weight, bias).to(weight.dtype).log_softmax(2)
    label_log_p = log_p.take_along_dim(labels[None, :, None], 2)[..., 0]
    losses = -(1 - smoothing) * label_log_p - smoothing * log_p.mean(2)
    if threshold:  # the gradient gets the truncated distribution in place of `log_p.exp()`
        is_dropped = log_p < log_p.amax(2, keepdim=True) + math.log(threshold)
        log_normalizer = log_p.masked_fill(is_dropped, -torch.inf).logsumexp(2)
        losses = losses + (log_normalizer - log_normalizer.detach())
        log_p = log_p - log_normalizer[..., None]
        mean_p = log_p.exp().masked_fill(is_dropped, 0).mean(0)
    else:
        mean_p = log_p.exp().mean(0)
    if consistency:
        divergence = -(mean_p.detach() * log_p).sum(2)
        losses = losses + consistency * (divergence - divergence.detach())
    return (losses.mean(0) * (labels != 0)).sum()


def _truncate(p: Tensor, min_p: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Set the probabilities below each row's `min_p` to zero, and normalize the rows again.

    Returns:
        The columns of `p` that hold a label or a nonzero value, their token ids, and each label's
        index among them. A GPU keeps all columns, so that no shape depends on the values.
    """
    tokens = torch.arange(p.size(1), device=p.device)
    if p.is_cpu:
        tokens = tokens[(p.amax(0) >= min_p.amin()).index_fill_(0, labels, True)]
        p, labels = p.index_select(1, tokens), torch.searchsorted(tokens, labels)
    p = p.masked_fill_(p < min_p, 0)
    return p.div_(p.sum(1, keepdim=True)), tokens, labels


def _compute_blocked_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_mass: float,
    consistency: float,
    needs_weight_gradient: bool,
    threshold: float,
) -> LossGradients:
    """Compute the result of `compute_tiled_loss` on any device and in any precision."""
    device, (view_count, _, width) = hidden.device.type, hidden.shape
    full_dtype = compute_dtype = weight.dtype
    if torch.is_autocast_enabled(device):
        compute_dtype = torch.get_autocast_dtype(device)
    loss, d_hidden, d_weight, d_bias = allocate_gradients(
        hidden, weight, bias, needs_weight_gradient
    )
    cpu_block_rows = 256 * min(max(24_000 // len(weight), 1), 4)
    block_rows = (cpu_block_rows if hidden.is_cpu else GPU_BLOCK_ROWS) // view_count
    with torch.autocast(device, enabled=False):
        cast_weight = weight.to(compute_dtype)
        for start in range(0, len(labels), block_rows):
            rows = slice(start, start + block_rows)
            x = hidden[:, rows].flatten(0, 1).to(compute_dtype)
            row_mask = (labels[rows] != 0).repeat(view_count)
            label_index = torch.arange(len(x), device=x.device), labels[rows].repeat(view_count)
            logits = linear(x, cast_weight, None if bias is None else bias.to(compute_dtype))
            label_logits = logits[label_index].to(full_dtype)
            max_logits = logits.amax(1).to(full_dtype)
            p = torch.softmax(logits, 1, out=logits)
            max_p = p.amax(1)
            log_normalizer = max_logits - max_p.to(full_dtype).log()
            loss += ((log_normalizer - label_mass * label_logits) * row_mask).sum()
            tokens: Tensor | slice = slice(None)
            if threshold:
                p, tokens, columns = _truncate(p, threshold * max_p[:, None], label_index[1])
                label_index = label_index[0], columns
            # The gradient of the logits is p minus the target distribution.
            if consistency:
                first_view, second_view = p.chunk(2)
                difference = first_view - second_view
                first_view.add_(difference, alpha=consistency / 2)
                second_view.sub_(difference, alpha=consistency / 2)
            p[label_index] -= label_mass
            d_hidden[:, rows] = matmul(p, cast_weight[tokens]).view(view_count, -1, width)
            if d_weight is not None:
                gradient = compute_weight_gradient(p, x)
                if start or threshold:
                    d_weight[tokens] += gradient
                else:  # the first gradient sets the sum's memory layout
                    d_weight = gradient.to(full_dtype)
            if d_bias is not None:
                d_bias[tokens] += row_mask.to(compute_dtype) @ p
    return LossGradients(loss, d_hidden, d_weight, d_bias)


class _FusedLoss(torch.autograd.Function):
    """Computes the gradient with the loss, in blocks of rows, so that few logits exist at a time.

    The gradient stays unscaled and in fp32 until `backward`, since it would underflow in fp16.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        consistency: float,
        threshold: float,
    ) -> Tensor:
        ctx.save_for_backward(hidden, weight, bias)
        ctx.loss_arguments = labels, smoothing, consistency, threshold
        view_count, label_mask = len(hidden), (labels != 0)[:, None]
        hidden = hidden.to(weight.dtype) * label_mask
        inputs = hidden, weight, bias, labels, 1 - smoothing, consistency, ctx.needs_input_grad[1]
        result = None
        if should_tile(hidden, weight) and not threshold:
            result = compute_tiled_loss(*inputs)
        loss, d_hidden, d_weight, d_bias = result or _compute_blocked_loss(*inputs, threshold)
        with torch.autocast(hidden.device.type, enabled=False):
            if smoothing:  # it needs only the mean logit, which is linear in `hidden` and `weight`
                hidden_sum, mean_weight = hidden.sum((0, 1)), weight.mean(0)
                uniform_mass = smoothing / len(weight)
                loss -= smoothing * (hidden_sum @ mean_weight)
                d_hidden.sub_(smoothing * mean_weight)
                if d_weight is not None:
                    d_weight -= uniform_mass * hidden_sum
                if bias is not None and d_bias is not None:
                    loss -= uniform_mass * view_count * label_mask.sum() * bias.sum()
                    d_bias -= uniform_mass * view_count * label_mask.sum()
            d_hidden.mul_(label_mask)
        ctx.gradients, ctx.view_count = (d_hidden, d_weight, d_bias), view_count
        return loss / view_count

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        create_graph = torch.is_grad_enabled()
        if ctx.gradients and not create_graph:  # scale in place, since `d_weight` may be large
            unscaled, ctx.gradients = ctx.gradients, None
            scaled = (None if g is None else g.mul_(scale / ctx.view_count) for g in unscaled)
            return *scaled, None, None, None, None
        # A second derivative, or a repeated backward pass. With tied embeddings `hidden` depends
        # on `weight`; the views keep that path out of these partial derivatives.
        with torch.enable_grad():
            inputs: list[Any] = [x if x is None else x.view_as(x) for x in ctx.saved_tensors]
            loss = _compute_plain_loss(*inputs, *ctx.loss_arguments)
        required = [x for x, needed in zip(inputs, ctx.needs_input_grad, strict=False) if needed]
        gradients = iter(torch.autograd.grad(loss, required, scale, create_graph=create_graph))
        return tuple(next(gradients) if needed else None for needed in ctx.needs_input_grad)


def compute_output_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    smoothing: float = 0,
    consistency: float = 0,
    threshold: float = 0,
) -> Tensor:
    """Compute `cross_entropy(hidden @ weight.T + bias, labels)`, summed over nonzero labels.

    `hidden` is `[views, rows, width]`: the same tokens under one or two dropout masks, whose
    losses are averaged. `consistency` is the weight of the cross-entropy between each view's
    prediction and the mean prediction (after R-Drop). That term affects only the gradient.

    `threshold` also affects only the gradient, which ignores each token whose probability is below
    `threshold` times the largest of its row. The backward products then skip most of `weight`.
    """
    compute_loss = _compute_plain_loss if is_tracing() else _FusedLoss.apply
    return compute_loss(hidden, weight, bias, labels, smoothing, consistency, threshold)
