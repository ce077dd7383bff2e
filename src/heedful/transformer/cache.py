"""The key-value cache of incremental decoding. The caller owns it, so the model has no state.

Axes: B sentences, N hypotheses per sentence, R packed rows (the active hypotheses), H heads,
G key-value heads, K source length, D head width.
"""

import torch
from torch import Tensor

from heedful.transformer.config import TransformerConfig
from heedful.transformer.kernels import IndexedAttention, round_up_rows
from heedful.transformer.packing import Layout


class KVCache:
    """The self-attention keys and values of all decoded tokens.

    Each token's are written once, to a slot of a table. A hypothesis is a list of slot indices,
    so reordering a beam or removing a sentence copies no keys or values.
    """

    # Set by `advance`, for the current step.
    self_index: IndexedAttention  # into the tables that `update` returns
    cross_index: IndexedAttention  # into the source's keys and values, [B, G, K, D]
    row_sentences: Tensor  # [R], the sentence of each row

    def __init__(self, config: TransformerConfig, source_layout: Layout, beam: int = 1) -> None:
        (batch_size, length), device = source_layout.present.shape, source_layout.present.device
        self.kv_heads, self.head_width = config.resolved_kv_heads, config.resolved_head_width
        group_size = config.heads // self.kv_heads
        self.kv_head_indices = torch.arange(config.heads, device=device)[:, None] // group_size
        source_indices = torch.arange(batch_size * self.kv_heads * length, device=device)
        self.source_indices = source_indices.view(batch_size, -1, length)[
            :, self.kv_head_indices[:, 0]
        ]  # [B, H, K]
        self.source_mask = source_layout.mask()
        self.sentence_indices = torch.arange(batch_size, device=device)  # those not yet removed
        self.slot_indices = source_indices.new_empty(batch_size, beam, 0)  # [B, N, tokens]
        self.tables: list[Tensor] = []  # [capacity, 2 * G * D] for each self-attention call
        self.capacity = round_up_rows(batch_size * beam) * length  # for outputs of K tokens
        self.new_slots, self.call_index = slice(0, 0), 0

    @property
    def position(self) -> int:
        """The position of the newest token."""
        return self.slot_indices.size(2) - 1

    def advance(self, active: Layout) -> Layout:
        """Start a step: allocate a slot for each hypothesis in `active`, a layout of `[B, N]`.

        Returns the layout for the decoder, in which each row is a sequence of one token.
        """
        row_count, start = len(active.positions), self.new_slots.stop
        self.new_slots, self.call_index = slice(start, start + row_count), 0
        if self.new_slots.stop > self.capacity:
            self.capacity *= 2
            for index, table in enumerate(self.tables):
                self.tables[index] = table.new_empty(self.capacity, table.size(1))
                self.tables[index][:start] = table[:start]
        slots = active.pad(torch.arange(start, start + row_count, device=active.present.device))
        self.slot_indices = torch.cat([self.slot_indices, slots[..., None]], 2)
        row_slots = active.pack(self.slot_indices)[:, None]  # [R, 1, tokens]
        self.self_index = IndexedAttention(
            self.kv_head_indices.add(row_slots, alpha=2 * self.kv_heads),
            active.present.new_ones(row_count, 1, 1, row_slots.size(2)),
        )
        self.row_sentences = active.pack(self.sentence_indices[:, None].expand_as(active.present))
        self.cross_index = self.select_source_rows()
        return Layout(active.present.new_ones(row_count, 1), slots.new_full((1,), self.position))

    def select_source_rows(self) -> IndexedAttention:
        """Return the index of each row into the keys and values of its source."""
        return IndexedAttention(
            self.source_indices.index_select(0, self.row_sentences),
            self.source_mask.index_select(0, self.row_sentences),
        )

    def update(self, key_value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the newest keys and values, `[R, 2 * G * D]`, and return the tables of all.

        The n-th call of each step uses the n-th table.
        """
        vectors = self.write_table(key_value).view(-1, self.head_width)
        self.call_index += 1
        # A slot's G values follow its G keys.
        return vectors[: -self.kv_heads], vectors[self.kv_heads :]

    def write_table(self, key_value: Tensor) -> Tensor:
        """Write `key_value` to the new slots of this call's table, and return the table."""
        if self.call_index == len(self.tables):
            self.tables.append(key_value.new_empty(self.capacity, key_value.size(1)))
        table = self.tables[self.call_index]
        table[self.new_slots] = key_value
        return table

    def reorder_hypotheses(self, parents: Tensor) -> None:
        """Make hypothesis `n` of sentence `b` continue hypothesis `parents[b, n]`."""
        self.slot_indices = self.slot_indices.take_along_dim(parents[..., None], 1)

    def keep_sentences(self, kept_indices: Tensor) -> None:
        """Remove all sentences but `kept_indices`, which index `sentence_indices`."""
        self.sentence_indices = self.sentence_indices[kept_indices]
        self.slot_indices = self.slot_indices.index_select(0, kept_indices)
