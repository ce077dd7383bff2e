"""The output projection on a CPU, one tile of the vocabulary at a time.

A full matrix of logits is far larger than a core's cache, so each pass over it waits for memory.
Here the passes over a tile follow its product, while the tile is still in the cache. A tile is
`[tokens, rows]`, since a reduction over the first axis is the fastest.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from heedful.transformer.kernels.dispatch import ROW_BLOCK
from heedful.transformer.kernels.indexed import compute_selected_logits
from heedful.transformer.kernels.logsumexp import LOG2_E
from heedful.transformer.kernels.matmul import compute_weight_gradient, linear, matmul

MIN_VOCABULARY_SIZE = 2048
MIN_LOGIT_COUNT = 1 << 19
TILE_SIZE = 1 << 17  # logits for each thread
GROUP_SIZE = 16  # consecutive tokens, of which `compute_top_logits` first finds only the maximum
LOSS_BLOCK_ROWS = 512
MAX_TOTAL = 1e30  # of unnormalized probabilities, so that their products cannot overflow


class TopLogits(NamedTuple):
    """The logits of some tokens for each row."""

    logits: Tensor  # [rows, columns]
    tokens: Tensor | None  # [rows, columns]; None if each column is its token
    log_normalizer: Tensor | None  # [rows], the log-sum-exp over the whole vocabulary


class LossGradients(NamedTuple):
    """A summed loss, and its gradient for each input that needs one."""

    loss: Tensor
    hidden: Tensor
    weight: Tensor | None
    bias: Tensor | None


def allocate_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, needs_weight_gradient: bool
) -> LossGradients:
    """Return zeros to accumulate into, and an uninitialized gradient for `hidden`."""
    return LossGradients(
        weight.new_zeros(()),
        torch.empty_like(hidden),
        torch.zeros_like(weight) if needs_weight_gradient else None,
        None if bias is None else torch.zeros_like(bias),
    )


def should_tile(x: Tensor, weight: Tensor) -> bool:
    """Return whether tiles support the logits `x @ weight.T`, and are faster for them."""
    return (
        x.is_cpu
        and x.dtype == weight.dtype
        and x.itemsize >= 4
        and not torch.is_autocast_enabled("cpu")
        and len(weight) >= MIN_VOCABULARY_SIZE
        and x.shape[:-1].numel() * len(weight) >= MIN_LOGIT_COUNT
    )


def _iterate_tiles(
    x: Tensor, weight: Tensor, bias: Tensor | None, first_token: int = 0
) -> Iterator[tuple[slice, Tensor]]:
    """Yield the tokens of each tile, and their logits in base 2: `[tokens, rows]`."""
    token_count = ROW_BLOCK * math.ceil(TILE_SIZE * torch.get_num_threads() / len(x) / ROW_BLOCK)
    scaled = (x * LOG2_E).T
    for start in range(first_token, len(weight), token_count):
        tokens = slice(start, start + token_count)
        tile = matmul(weight[tokens], scaled)
        yield tokens, tile if bias is None else tile.add_(bias[tokens, None], alpha=LOG2_E)


def compute_top_logits(
    x: Tensor, weight: Tensor, bias: Tensor | None, k: int, normalize: bool
) -> TopLogits:
    """Compute a subset of `x @ weight.T + bias` for each row.

    The first `GROUP_SIZE` columns are the first tokens, so that the caller can mask special tokens.
    The subset also has the `k` largest logits of the other tokens.
    """
    head_size = GROUP_SIZE + len(weight) % GROUP_SIZE
    head = linear(x, weight[:head_size], None if bias is None else bias[:head_size])
    group_maxima, shifts, totals = [], [], []
    for _, tile in _iterate_tiles(x, weight, bias, head_size):
        group_maxima.append(tile.view(-1, GROUP_SIZE, len(x)).amax(1))
        if normalize:
            shifts.append(group_maxima[-1].amax(0))
            totals.append(tile.sub_(shifts[-1]).exp2_().sum(0))
    log_normalizer = None
    if normalize:
        tile_normalizers = torch.stack(totals).log_().add_(torch.stack(shifts), alpha=1 / LOG2_E)
        log_normalizer = torch.cat([head.T, tile_normalizers]).logsumexp(0)
    maxima = torch.cat(group_maxima).T
    groups = maxima.topk(min(k, maxima.size(1)), sorted=False).indices
    tokens = (groups[..., None] * GROUP_SIZE + torch.arange(GROUP_SIZE) + head_size).flatten(1)
    token_bias = x.new_zeros(tokens.shape) if bias is None else bias[tokens]
    return TopLogits(
        torch.cat([head, compute_selected_logits(x, weight, tokens, token_bias)], 1),
        torch.cat([torch.arange(head_size).expand(len(x), -1), tokens], 1),
        log_normalizer,
    )


def compute_tiled_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_mass: float,
    consistency: float,
    needs_weight_gradient: bool,
) -> LossGradients | None:
    """Compute the sum of `log_normalizer - label_mass * label_logit`, and its gradients.

    `hidden` is `[views, rows, width]`, and is zero where the label is 0. Probabilities are relative
    to the label's, so that no tile waits for the normalizer. The result is None if they overflow,
    which takes a loss above 69 on one token.
    """
    view_count, _, width = hidden.shape
    loss, d_hidden, d_weight, d_bias = allocate_gradients(
        hidden, weight, bias, needs_weight_gradient
    )

    def mix_views(rows: Tensor) -> Tensor:
        """The consistency loss adds `consistency * (p - mean of p)` to the logits' gradient."""
        if not consistency:
            return rows
        views = rows.view(view_count, -1, width)
        return (views + consistency * (views - views.mean(0))).flatten(0, 1)

    block_rows = LOSS_BLOCK_ROWS // view_count
    for start in range(0, len(labels), block_rows):
        rows = slice(start, start + block_rows)
        x, row_labels = hidden[:, rows].flatten(0, 1), labels[rows].repeat(view_count)
        row_mask, label_weights = (row_labels != 0).to(x), weight.index_select(0, row_labels)
        label_logits = (x * label_weights).sum(1) + (0 if bias is None else bias[row_labels])
        # A padding row has only the bias, so its largest is a safe shift.
        shifts = LOG2_E * label_logits.where(row_labels != 0, 0 if bias is None else bias.amax())
        tiles, totals, weight_sums = [], torch.zeros_like(shifts), torch.zeros_like(x)
        for tokens, tile in _iterate_tiles(x, weight, bias):
            totals += tile.sub_(shifts).exp2_().sum(0)
            weight_sums += compute_weight_gradient(tile, weight[tokens])
            tiles.append((tokens, tile))
        if not totals.amax() < MAX_TOTAL:
            return None
        loss += (totals.log() + (1 - label_mass) * label_logits) @ row_mask
        d_x = mix_views(weight_sums / totals[:, None]).sub_(label_weights, alpha=label_mass)
        d_hidden[:, rows] = d_x.view(view_count, -1, width)
        if d_weight is not None:
            scaled = mix_views(x) / totals[:, None]
            for tokens, tile in tiles:
                d_weight[tokens].add_(matmul(tile, scaled))
            d_weight.index_add_(0, row_labels, x, alpha=-label_mass)
        if d_bias is not None:
            d_bias += torch.cat([tile @ (row_mask / totals) for _, tile in tiles])
            d_bias.index_add_(0, row_labels, row_mask, alpha=-label_mass)
    return LossGradients(loss, d_hidden, d_weight, d_bias)
