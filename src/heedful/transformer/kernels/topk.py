"""Top-k selection over a vocabulary."""

import math

import torch
from torch import Tensor


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(k)` for a matrix."""
    if k == 1 and (scores.numel() < 1 << 17 or not scores.is_cpu):
        return scores.max(1, keepdim=True)
    rows = torch.arange(len(scores), device=scores.device)[:, None]
    return grouped_top_k(scores, rows, scores.new_zeros(rows.shape), k)


def grouped_top_k(
    scores: Tensor, rows: Tensor, row_offsets: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Compute `(scores[rows] + row_offsets[..., None]).flatten(1).topk(k)`.

    `rows` and `row_offsets` are `[groups, group_size]`. On a CPU, `amax` is twenty times faster
    than `topk`, so `topk` runs only on the `k` blocks of columns with the largest maxima.
    """
    width = scores.size(1)
    block_size = 64 if width >= 2048 else 16
    is_small = rows.size(1) * width < 4 * k * block_size or rows.numel() * width < 1 << 14
    if is_small or not scores.is_cpu:
        return (scores[rows] + row_offsets[..., None]).flatten(1).topk(k)
    aligned_width = width - width % block_size
    maxima = scores[:, :aligned_width].unflatten(1, (width // block_size, block_size)).amax(2)
    if aligned_width < width:
        maxima = torch.cat([maxima, scores[:, aligned_width:].amax(1, keepdim=True)], 1)
    blocks = (torch.embedding(maxima, rows) + row_offsets[..., None]).flatten(1).topk(k).indices
    members, starts = blocks // maxima.size(1), blocks % maxima.size(1) * block_size  # [groups, k]
    columns = starts[..., None] + torch.arange(block_size)
    flat_indices = rows.gather(1, members)[..., None] * width + columns.clamp(max=width - 1)
    candidates = scores.take(flat_indices).add_(row_offsets.gather(1, members)[..., None])
    values, indices = candidates.masked_fill_(columns >= width, -math.inf).flatten(1).topk(k)
    top_columns = columns.flatten(1).gather(1, indices).clamp(max=width - 1)
    return values, members.gather(1, indices // block_size) * width + top_columns
