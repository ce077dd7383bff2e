"""Subword dropout: during training, randomly split tokens into smaller ones.

A model that has only seen `▁playing` cannot relate it to `▁play` and `ing`. Undoing some of
BPE's merges exposes it to both segmentations (after Provilkov et al., 2020).
"""

import numpy as np
import torch
from torch import Tensor

from heedful.data.text.tokenizer import SPECIAL_PIECES, Tokenizer
from heedful.transformer.translator import PAD

PASS_COUNT = 2  # so that the half of a token can be split again


def _build_split_table(tokenizer: Tokenizer, vocabulary_size: int) -> np.ndarray:
    """Return `[tokens, 2]`: two tokens below `vocabulary_size` that spell each token, or PAD."""
    pieces = tokenizer.pieces(range(len(tokenizer)))
    token_ids = {pieces[token]: token for token in range(len(SPECIAL_PIECES), vocabulary_size)}
    # An earlier BPE merge has a higher score. Single characters precede all merges.
    scores = [
        tokenizer.processor.get_score(i) if piece[1:] else 1 for i, piece in enumerate(pieces)
    ]
    table = np.full((len(pieces), 2), PAD)
    for piece, token in token_ids.items():
        splits = ((piece[:index], piece[index:]) for index in range(1, len(piece)))
        candidates = [
            (token_ids[left], token_ids[right])
            for left, right in splits
            if left in token_ids and right in token_ids
        ]
        table[token] = max(candidates, key=lambda pair: min(scores[i] for i in pair), default=PAD)
    return table


class SubwordDropout:
    """Splits a fraction `rate` of the tokens, into tokens with ids below `vocabulary_size`.

    A sentence that would exceed `max_length` tokens is left unchanged.
    """

    def __init__(
        self, tokenizer: Tokenizer, rate: float, vocabulary_size: int, max_length: int
    ) -> None:
        self.split_table = _build_split_table(tokenizer, vocabulary_size)
        self.rate, self.max_length = rate, max_length

    def __call__(self, padded: Tensor, generator: np.random.Generator) -> Tensor:
        """Return a new segmentation of `padded`. Both are `[batch, length]`."""
        tokens = padded.numpy()
        for _ in range(PASS_COUNT):
            halves, lengths = self.split_table[tokens], (tokens != PAD).sum(1)
            is_split = generator.random(tokens.shape) < self.rate / PASS_COUNT
            is_split &= halves[..., 0] != PAD
            is_split[lengths + is_split.sum(1) > self.max_length] = False
            unsplit = np.stack([tokens, np.full_like(tokens, PAD)], 2)
            expanded = np.where(is_split[..., None], halves, unsplit)
            lengths = lengths + is_split.sum(1)
            tokens = np.full((len(tokens), lengths.max()), PAD)
            tokens[np.arange(lengths.max()) < lengths[:, None]] = expanded[expanded != PAD]
        return torch.from_numpy(tokens)
