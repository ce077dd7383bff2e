"""Token statistics of the training pairs, which are saved with a model for its decoders."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from heedful.tasks.translation.data.batches import TokenPairs
from heedful.transformer.translator import END, PAD

FREQUENT_TOKEN_COUNT = 400  # on every shortlist
ALIGNED_TOKEN_COUNT = 16  # added to the shortlist by each source token
MAX_LINKS = 12_000_000  # the (source token, target token) pairs that the alignment samples
_BLOCK_SIZE = 1 << 22


def build_lexicon(pairs: TokenPairs, vocabulary_size: int) -> dict[str, Tensor]:
    """Return the tables of a `Shortlist`, and a mask of the tokens that occur twice in a row."""
    is_repeatable = np.zeros(vocabulary_size, bool)
    for block in _iterate_blocks(pairs.target.tokens, overlap=1):
        is_repeat = block[1:] == block[:-1]  # mypy takes 30 seconds if these lines are nested
        repeated_tokens = block[1:][is_repeat]
        is_repeatable[repeated_tokens] = True
    aligned_tokens = _align_tokens(pairs, vocabulary_size)
    # The row of a token that occurs once would list the words of that sentence's translation.
    aligned_tokens[count_tokens(pairs.source.tokens, vocabulary_size) < 2, :-1] = PAD
    by_frequency = np.argsort(-count_tokens(pairs.target.tokens, vocabulary_size), kind="stable")
    return {
        "frequent_tokens": torch.from_numpy(by_frequency[:FREQUENT_TOKEN_COUNT].copy()),
        "aligned_tokens": torch.from_numpy(aligned_tokens),
        "repeatable_tokens": torch.from_numpy(is_repeatable),
    }


def _iterate_blocks(tokens: np.ndarray, overlap: int = 0) -> Iterator[np.ndarray]:
    for start in range(0, len(tokens), _BLOCK_SIZE):
        yield tokens[start : start + _BLOCK_SIZE + overlap]


def count_tokens(tokens: np.ndarray, vocabulary_size: int) -> np.ndarray:
    """Return how often each token of the vocabulary occurs in `tokens`."""
    counts = np.zeros(vocabulary_size, np.int64)
    for block in _iterate_blocks(tokens):
        counts += np.bincount(block, minlength=vocabulary_size)
    return counts


def _align_tokens(pairs: TokenPairs, vocabulary_size: int) -> np.ndarray:
    """Return each source token's most probable translations by IBM Model 1, then itself.

    Each EM iteration distributes a target token over its sentence's source tokens, in proportion
    to p(target | source), and renormalises the expected counts.
    """
    order = np.random.default_rng(0).permutation(pairs.kept_indices)
    link_totals = (
        pairs.source.lengths[order].astype(np.int64) * pairs.target.lengths[order]
    ).cumsum()
    order = order[: max(int(link_totals.searchsorted(MAX_LINKS)), 1)]
    link_blocks, size_blocks = [], []
    for indices in np.array_split(order, -(-len(order) // 256)):
        source, target = (side.get_padded(indices).numpy() for side in (pairs.source, pairs.target))
        row, position = np.nonzero(target > END)
        sources = source[row]  # [target tokens, source length]
        link_blocks.append(
            (sources * vocabulary_size + target[row, position, None])[sources != PAD]
        )
        size_blocks.append(pairs.source.lengths[indices][row])
    group_sizes = np.concatenate(size_blocks)  # the number of links of each target token
    links = np.concatenate(link_blocks)
    del link_blocks
    entries, entry_indices = (
        x.numpy() for x in torch.from_numpy(links).unique(return_inverse=True)
    )
    del links
    source, target = np.divmod(entries, vocabulary_size)
    probabilities = np.ones(len(entries), np.float32)
    for _ in range(3):
        posteriors = probabilities[entry_indices]
        totals = np.add.reduceat(posteriors, group_sizes.cumsum() - group_sizes)
        posteriors /= totals.repeat(group_sizes)
        counts = np.bincount(entry_indices, posteriors)
        probabilities = (counts / np.bincount(source, counts)[source]).astype(np.float32)
    ranked_targets = target[np.lexsort((-probabilities, source))]
    ranks = np.arange(len(source)) - np.searchsorted(source, source)
    is_top = ranks < ALIGNED_TOKEN_COUNT
    aligned_tokens = np.full((vocabulary_size, ALIGNED_TOKEN_COUNT + 1), PAD, np.int32)
    aligned_tokens[source[is_top], ranks[is_top]] = ranked_targets[is_top]
    aligned_tokens[:, -1] = np.arange(vocabulary_size)  # names and numbers are copied
    return aligned_tokens
