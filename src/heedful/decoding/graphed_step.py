"""The decoder's step as a CUDA graph, for batches so small that the GPU would wait for Python.

The search and its `KVCache` change shape at each step. Their indices are copied into tensors of
the largest shape, with the newest token always in the last column:

    slots of a hypothesis    step 0   . . . a      `.` is masked
                             step 2   . a b c

Axes: R rows (hypotheses), H heads, K the largest number of steps.
"""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from heedful.transformer.attention import KeyValue
from heedful.transformer.cache import KVCache
from heedful.transformer.config import CLASS_FIELDS
from heedful.transformer.graphs import GraphRecorder
from heedful.transformer.kernels import IndexedAttention, round_up_rows
from heedful.transformer.packing import Layout
from heedful.transformer.translator import Translator

MAX_SLOTS = 32_768  # R * K; above it, the masked slots cost more than the graph saves


@cache
def get_recorder(device: torch.device) -> GraphRecorder:
    """Return the recorder of all batches, so that each reuses the memory of the previous one."""
    return GraphRecorder(device)


def should_use_graph(model: Translator, row_count: int, step_count: int) -> bool:
    """Return whether a graph is faster, and skips no Python code of the user's."""
    return (
        model.embedding.weight.is_cuda
        and row_count * step_count <= MAX_SLOTS
        and not (model.training or torch.is_grad_enabled())
        and threading.current_thread() is threading.main_thread()  # one recording at a time
        and not any(getattr(model.config, name) for name in CLASS_FIELDS)
        and not any(x._forward_hooks or x._forward_pre_hooks for x in model.modules())
    )


class StaticKVCache(KVCache):
    """A `KVCache` of `row_count` rows and `step_count` steps, which mirrors `source`."""

    def __init__(self, source: KVCache, row_count: int, step_count: int) -> None:
        vars(self).update(vars(source), tables=[], capacity=row_count * step_count)
        new_zeros = source.source_indices.new_zeros
        self.indices = new_zeros(row_count, len(source.kv_head_indices), step_count)  # [R, H, K]
        self.row_sentences = new_zeros(row_count)
        self.token_position, self.first_slot = new_zeros(1), new_zeros(1)

    @property
    def position(self) -> int:
        """The last column. A position bias depends only on the distance to it."""
        return self.indices.size(2) - 1

    def copy_indices(self, source: KVCache) -> None:
        """Copy the step that `source.advance` has started. Further rows keep earlier indices."""
        row_count = len(source.row_sentences)
        self.indices[:row_count, :, -1 - source.position :] = source.self_index.indices
        self.row_sentences[:row_count] = source.row_sentences
        self.token_position.fill_(source.position)
        self.first_slot.fill_(source.new_slots.start)

    def start_step(self) -> Layout:
        """Do the work of `advance` with tensors only, and return the decoder's layout."""
        (row_count, _, step_count), device = self.indices.shape, self.indices.device
        self.call_index = 0
        self.slots = self.first_slot + torch.arange(row_count, device=device)
        mask = torch.arange(step_count, device=device) >= self.position - self.token_position
        self.self_index = IndexedAttention(self.indices, mask.expand(row_count, 1, 1, -1))
        self.cross_index = self.select_source_rows()
        return Layout(mask.new_ones(row_count, 1), self.token_position)

    def write_table(self, key_value: Tensor) -> Tensor:
        if self.call_index == len(self.tables):  # zeros, since a masked NaN would still spread
            self.tables.append(key_value.new_zeros(self.capacity, key_value.size(1)))
        return self.tables[self.call_index].index_copy_(0, self.slots, key_value)


class GraphedStep:
    """Computes `model.decode(tokens, cache.advance(...), key_values, cache)` through a graph."""

    def __init__(
        self,
        model: Translator,
        key_values: list[KeyValue],
        cache: KVCache,
        row_count: int,
        step_count: int,
    ) -> None:
        self.model, self.key_values, self.cache = model, key_values, cache
        self.static_cache = StaticKVCache(cache, round_up_rows(row_count), step_count)
        self.tokens = torch.zeros_like(self.static_cache.row_sentences)
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, tokens: Tensor) -> Tensor:
        self.tokens[: len(tokens)] = tokens
        self.static_cache.copy_indices(self.cache)
        if self.replay:
            return self.replay()[: len(tokens)]
        recorder = get_recorder(tokens.device)
        hidden = recorder.warm_up(self.decode_all_rows)
        self.replay = recorder.record(self.decode_all_rows)
        return hidden[: len(tokens)]

    def decode_all_rows(self) -> Tensor:
        """Run the decoder on the static tensors: `[R, width]`."""
        layout = self.static_cache.start_step()
        return self.model.decode(self.tokens, layout, self.key_values, self.static_cache)
