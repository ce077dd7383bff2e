"""Packed batches: tokens are stored as `[rows, width]`, and are padded only inside attention.

Every other layer processes each token independently, so padding would only add computation.

    padded  a b c      packed  a b c d e f
            d . .
            e f .
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from heedful.transformer.kernels import GatherIndices, gather_rows, is_tracing, round_up_rows


@dataclass
class Layout:
    """The mapping between packed rows and the padded `[batch, length]` grid.

    A few unused rows may follow the tokens, so that matrix products have few distinct shapes.
    """

    present: Tensor  # [batch, length], False at padding
    positions: Tensor  # [rows], each token's position in its sequence
    pad_indices: GatherIndices | None = None  # None if the rows are the flattened grid
    pack_indices: GatherIndices | None = None
    has_padding_rows: bool = False  # the rows are the flattened grid, padding included
    # Where several sequences share a row of the grid: each token's sequence number, 0 at padding.
    segments: Tensor | None = None  # [batch, length]
    query_segments: Tensor | None = None  # those of the target that attends to this source

    @classmethod
    def of(cls, present: Tensor) -> Layout:
        """Build the layout of a padded batch. It synchronizes a GPU, so data loaders call it."""
        grid_positions = (present.cumsum(1) - 1).clamp(min=0).flatten()
        if is_tracing():  # shapes in a traced graph cannot depend on tensor values
            return cls(present, grid_positions, has_padding_rows=True)
        flat = present.flatten()
        token_indices = flat.nonzero()[:, 0]
        token_count = len(token_indices)
        row_count = round_up_rows(max(token_count, 1))
        if token_count == row_count == len(flat):
            return cls(present, grid_positions)
        unused_rows = torch.arange(token_count, row_count, device=present.device)
        grid_indices = torch.cat([token_indices, torch.zeros_like(unused_rows)])
        pad_indices = GatherIndices((flat.cumsum(0) - 1).clamp(min=0), (~flat).nonzero()[:, 0])
        pack_indices = GatherIndices(grid_indices, unused_rows)
        return cls(present, grid_positions[grid_indices], pad_indices, pack_indices)

    @classmethod
    def full(cls, batch_size: int, length: int, device: torch.device | None = None) -> Layout:
        """Build the layout of `batch_size` sequences of `length` tokens, without padding."""
        present = torch.ones(batch_size, length, dtype=torch.bool, device=device)
        return cls(present, torch.arange(length, device=device).repeat(batch_size))

    @classmethod
    def from_segments(
        cls, segments: Tensor, positions: Tensor, query_segments: Tensor | None = None
    ) -> Layout:
        """Build the layout of a grid in which each row holds several sequences."""
        return cls(segments > 0, positions, segments=segments, query_segments=query_segments)

    def pad(self, packed: Tensor) -> Tensor:
        """Convert `[rows, ...]` to `[batch, length, ...]`, with zeros at padding."""
        if self.pad_indices and self.pack_indices:
            packed = gather_rows(packed, self.pad_indices, self.pack_indices)
        elif self.has_padding_rows:
            packed = packed.masked_fill(~self.present.reshape(-1, *[1] * (packed.dim() - 1)), 0)
        return packed.unflatten(0, self.present.shape)

    def pack(self, padded: Tensor) -> Tensor:
        """Convert `[batch, length, ...]` to `[rows, ...]`."""
        if self.pad_indices and self.pack_indices:
            return gather_rows(padded.flatten(0, 1), self.pack_indices, self.pad_indices)
        return padded.flatten(0, 1)

    def mask(self, causal: bool = False) -> Tensor:
        """Return `[batch, 1, queries or 1, keys]`, True where a query may attend to a key."""
        mask = self._build_key_mask(self.segments)
        if causal:  # no token attends to a later one
            length = self.present.size(1)
            return mask & mask.new_ones(length, length).tril()
        return mask

    def build_cross_mask(self) -> Tensor:
        """Return the mask with which a target attends to this source."""
        return self._build_key_mask(self.query_segments)

    def _build_key_mask(self, query_segments: Tensor | None) -> Tensor:
        if self.segments is None or query_segments is None:
            return self.present[:, None, None, :]
        queries = query_segments[:, None, :, None]
        return (queries == self.segments[:, None, None, :]) | (queries == 0)  # no row is empty
