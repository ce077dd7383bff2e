"""Tokenised pairs, and their packed batches."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from heedful.data.cache import get_or_build_cache
from heedful.data.text.pairs import Pair
from heedful.data.text.tokenizer import Tokenizer
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.data.subword_dropout import SubwordDropout
from heedful.transformer.packing import Layout
from heedful.transformer.translator import END, PAD, START


@dataclass
class Batch:
    """Packed tokens. The decoder reads `inputs` and predicts `labels`, which are shifted by one.

    inputs  START 一 百
    labels  一    百 END
    """

    source: Tensor
    source_layout: Layout
    inputs: Tensor
    labels: Tensor
    layout: Layout
    backwards: bool = False  # the labels are sources
    noise_rate: Tensor | None = None  # for a CUDA graph, which cannot read the step number

    @classmethod
    def from_padded(cls, source: Tensor, target: Tensor) -> Batch:
        """Build a batch from padded `[batch, length]` tokens. Each sentence ends with END."""
        source_layout, layout = Layout.of(source != PAD), Layout.of(target != PAD)
        shifted = F.pad(target[:, :-1], (1, 0), value=START)
        packed = source_layout.pack(source)
        return cls(packed, source_layout, layout.pack(shifted), layout.pack(target), layout)

    def swap_sides(self) -> Batch:
        """Return the batch with its sources and targets exchanged."""
        shifted = self.source.roll(1).masked_fill(self.source_layout.positions == 0, START)
        inputs = shifted.masked_fill(self.source == PAD, PAD)
        return Batch(self.labels, self.layout, inputs, self.source, self.source_layout, True)


class TokenArray:
    """One side of a split: all its tokens, in one memory-mapped array."""

    def __init__(self, stem: Path, dtype: type) -> None:
        self.tokens: np.ndarray = np.memmap(stem.with_suffix(".tokens"), dtype, mode="r")
        self.lengths = np.fromfile(stem.with_suffix(".lengths"), np.int32)  # END included
        self.starts = self.lengths.cumsum() - self.lengths

    def get_padded(self, indices: np.ndarray) -> Tensor:
        """Return the sentences at `indices` as `[batch, length]` tokens."""
        lengths = self.lengths[indices, None]
        positions = np.arange(lengths.max())
        tokens = self.tokens.take(self.starts[indices, None] + positions, mode="clip")
        return torch.from_numpy(np.where(positions < lengths, tokens, PAD).astype(np.int64))


class TokenPairs:
    """One split, as `Examples`. Pairs with a side longer than `max_length` are excluded."""

    def __init__(
        self,
        corpus: Corpus,
        split: str,
        tokenizer: Tokenizer,
        max_length: int,
        prefix: Sequence[int] = (),
    ) -> None:
        dtype = np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32
        tokenizer_hash = hashlib.sha256(tokenizer.model + (tokenizer.target_model or b""))
        self.directory = get_or_build_cache(
            [corpus.directory.name, split, tokenizer_hash.hexdigest(), *prefix],
            lambda path: _write_tokens(path, corpus.iterate_pairs(split), tokenizer, prefix, dtype),
        )
        self.source = TokenArray(self.directory / "source", dtype)
        self.target = TokenArray(self.directory / "target", dtype)
        lengths = np.maximum(self.source.lengths, self.target.lengths)
        self.max_tokens = max_length + 1  # END included
        self.kept_indices = np.flatnonzero(lengths <= self.max_tokens)
        self.too_long_count = len(lengths) - len(self.kept_indices)
        self.batch_size: int | None = None  # randomly sampled sentences; if None, batch_tokens
        self.batch_tokens = 2048  # target tokens, from sentences of similar length
        self.subword_dropouts: list[
            SubwordDropout
        ] = []  # for the source and, optionally, the target

    def _sort_by_length(self, indices: np.ndarray) -> np.ndarray:
        key = self.target.lengths[indices] * 16384 + self.source.lengths[indices]
        return indices[key.argsort(kind="stable")]

    @cached_property
    def _batch_boundaries(self) -> list[int]:
        """Indices that split the sorted pairs. Shuffling keeps them, as it only reorders ties."""
        order = self._sort_by_length(self.kept_indices)
        # A source much longer than its target counts too, to bound the batch's memory.
        token_totals = np.maximum(
            self.target.lengths[order], self.source.lengths[order] // 2
        ).cumsum()
        boundaries = [0]
        while boundaries[-1] < len(order):
            offset = token_totals[boundaries[-1] - 1] if boundaries[-1] else 0
            boundaries.append(
                max(
                    int(token_totals.searchsorted(offset + self.batch_tokens, "right")),
                    boundaries[-1] + 1,
                )
            )
        return boundaries[1:-1]

    def make_batches(self, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return the pair indices of each batch of an epoch, shuffled if `random` is given."""
        order = random.permutation(self.kept_indices) if random else self.kept_indices
        if self.batch_size:
            return np.split(order, range(self.batch_size, len(order), self.batch_size))
        batches = np.split(self._sort_by_length(order), self._batch_boundaries)
        return [batches[i] for i in random.permutation(len(batches))] if random else batches

    def count_targets(self, indices: np.ndarray) -> float:
        """Return the number of target tokens, by which a batch's loss is normalised."""
        return float(self.target.lengths[indices].sum())

    def collate(self, indices: np.ndarray, seed: Sequence[int] = ()) -> Batch:
        """Build the batch of `indices`. With a `seed`, subword dropout is applied."""
        return Batch.from_padded(*self.get_padded_sides(indices, seed))

    def get_padded_sides(self, indices: np.ndarray, seed: Sequence[int] = ()) -> list[Tensor]:
        """Return the sources and the targets that `collate` packs."""
        sides = [self.source.get_padded(indices), self.target.get_padded(indices)]
        if seed and self.subword_dropouts:
            generator = np.random.default_rng(seed)
            for side, dropout in enumerate(self.subword_dropouts):
                sides[side] = dropout(sides[side], generator)
        return sides


def _write_tokens(
    directory: Path, pairs: Iterator[Pair], tokenizer: Tokenizer, prefix: Sequence[int], dtype: type
) -> None:
    while block := list(islice(pairs, 50_000)):
        sources, targets = zip(*block, strict=True)
        for side in ("source", "target"):
            if side == "target":
                sentences = tokenizer.encode_targets(targets)
            else:
                sentences = tokenizer.encode(sources)
                sentences = [[*prefix, *x] for x in sentences] if prefix else sentences
            lengths = np.fromiter(map(len, sentences), np.int32)
            tokens: np.ndarray = np.fromiter(chain.from_iterable(sentences), dtype)
            with (directory / f"{side}.tokens").open("ab") as file:
                file.write(np.insert(tokens, lengths.cumsum(), END).tobytes())
            with (directory / f"{side}.lengths").open("ab") as file:
                file.write((lengths + 1).tobytes())
