"""Batches in a few static shapes, for CUDA graphs. Several pairs share each row of the grid.

source  a a a b b . | c c c c . .      A pair has the same row on both sides, and its tokens
target  A A B B B B | C C C . . .      attend only to each other, so the loss is unchanged.
"""

from bisect import bisect_right
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from heedful.tasks.translation.data.batches import Batch
from heedful.transformer.packing import Layout

MIN_ROW_LENGTH = 128


def _assign_rows(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """Return the first pair of each row, then the pair count. `lengths` is `[2 sides, pairs]`."""
    offsets = [[0, *side] for side in lengths.cumsum(1).tolist()]
    starts = [0]
    while starts[-1] < lengths.shape[1]:
        starts.append(min(bisect_right(x, x[starts[-1]] + row_length) for x in offsets) - 1)
    return np.array(starts)


def _round_up(count: int) -> int:
    """Round up to four significant bits, so that few row counts occur."""
    return count + -count % (1 << max(count.bit_length() - 4, 0))


def _fill_grid(mask: np.ndarray, values: np.ndarray) -> Tensor:
    """Return a flat grid that has `values` in order where `mask` is True, and 0 elsewhere."""
    grid = np.zeros(mask.size, np.int64)
    grid[mask.ravel()] = values[: np.count_nonzero(mask)]  # unused rows may follow the tokens
    return torch.from_numpy(grid)


def pack_pairs_into_rows(batch: Batch) -> Batch:
    """Return a batch of the same pairs, whose two sides fill grids of one static shape."""
    sides = batch.source_layout, batch.layout
    lengths = np.stack([layout.present.numpy().sum(1) for layout in sides])
    # Rows of at least two pairs waste less space at their ends.
    row_length = max(MIN_ROW_LENGTH, 1 << (2 * int(lengths.max()) - 1).bit_length())
    starts = _assign_rows(lengths, row_length)
    row_sizes = np.zeros((2, _round_up(len(starts) - 1)), np.int64)  # tokens, on each side
    row_sizes[:, : len(starts) - 1] = np.add.reduceat(lengths, starts[:-1], axis=1)
    source_mask, target_mask = np.arange(row_length) < row_sizes[..., None]
    numbers = np.arange(1, lengths.shape[1] + 1)
    source_segments = _fill_grid(source_mask, numbers.repeat(lengths[0])).view(-1, row_length)
    target_segments = _fill_grid(target_mask, numbers.repeat(lengths[1])).view(-1, row_length)
    source_positions = _fill_grid(source_mask, batch.source_layout.positions.numpy())
    target_positions = _fill_grid(target_mask, batch.layout.positions.numpy())
    return replace(
        batch,
        source=_fill_grid(source_mask, batch.source.numpy()),
        inputs=_fill_grid(target_mask, batch.inputs.numpy()),
        labels=_fill_grid(target_mask, batch.labels.numpy()),
        source_layout=Layout.from_segments(source_segments, source_positions, target_segments),
        layout=Layout.from_segments(target_segments, target_positions),
    )
