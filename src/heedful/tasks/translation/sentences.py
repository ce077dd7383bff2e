"""Convert between a sentence's text and the segments of tokens that a model translates."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from heedful.data.text.segmentation import join_sentences
from heedful.data.text.tokenizer import SPACE, Tokenizer


class Output(NamedTuple):
    """One translation of one text."""

    text: str
    score: float
    segments: Sequence[tuple[list[int], list[int]]] = ()  # the source and output tokens of each


def split_long_sentence(
    tokens: list[int], tokenizer: Tokenizer, max_length: int
) -> list[list[int]]:
    """Return segments of at most `max_length` tokens. An empty sentence has none.

    Each ends after a comma in the second half of its window if there is one, else between words.
    """
    segments, start = [], 0
    while len(tokens) - start > max_length:
        pieces = tokenizer.pieces(tokens[start : start + max_length + 1])
        length = max(
            range(max_length // 2 + 1, max_length + 1),
            key=lambda i: (pieces[i - 1][-1] in ",;:，；：、،", pieces[i][0] == SPACE, i),
        )
        segments.append(tokens[start : start + length])
        start += length
    return [*segments, tokens[start:]] if tokens else []


def join_n_best_lists(n_best_lists: Sequence[list[Output]]) -> list[Output]:
    """Join the outputs of equal rank for consecutive parts of a text, and average their scores.

    A part that has only one output contributes it to every rank.
    """
    if len(n_best_lists) < 2:
        return n_best_lists[0] if n_best_lists else [Output("", 0.0)]
    rank_count = min((len(outputs) for outputs in n_best_lists if len(outputs) > 1), default=1)
    results = []
    for rank in range(rank_count):
        texts, scores, segments = zip(
            *(x[min(rank, len(x) - 1)] for x in n_best_lists), strict=True
        )
        results.append(Output(join_sentences(texts), fmean(scores), list(chain(*segments))))
    return results
