"""Add the characters and the frequent subwords of a new corpus to a model's vocabulary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from sentencepiece.sentencepiece_model_pb2 import (  # type: ignore[attr-defined]
    ModelProto,
    TrainerSpec,
)
from torch import Tensor

from heedful.data.text.pairs import Pair
from heedful.data.text.tokenizer import SPACE, Tokenizer
from heedful.transformer.translator import UNKNOWN

MERGE_ROUND_COUNT = 5
MIN_MERGE_COUNT = 15  # distinct sources; a rarer token would not be learned
MAX_GROWTH = 0.25  # new subwords / the vocabulary's size


def extend_tokenizer(tokenizer: Tokenizer, alphabet: str, pairs: Sequence[Pair]) -> Tokenizer:
    """Return a tokenizer that spells all of `alphabet`. Existing tokens keep their ids.

    A BPE vocabulary also gains the merges that are frequent in `pairs`.
    """
    sources, targets = ([*side, *alphabet] for side in zip(*pairs, strict=True))
    if any(UNKNOWN in x for x in (*tokenizer.encode(sources), *tokenizer.encode_targets(targets))):
        normalized = tokenizer.processor.normalize(" ".join(alphabet))
        characters = {x for x in SPACE + normalized if not x.isspace()}
        tokenizer = _add_pieces(tokenizer, sorted(characters))
    is_bpe = ModelProto.FromString(tokenizer.model).trainer_spec.model_type == TrainerSpec.BPE
    if not is_bpe or tokenizer.target_model:
        return tokenizer
    words_by_source: dict[str, set[str]] = {}
    for source, target in pairs:
        words_by_source.setdefault(source.casefold(), set()).update(f"{source} {target}".split())
    word_counts = Counter(word for words in words_by_source.values() for word in words)
    words, round_size = sorted(word_counts), int(MAX_GROWTH * len(tokenizer) / MERGE_ROUND_COUNT)
    for _ in range(MERGE_ROUND_COUNT):
        counts: Counter[str] = Counter()
        for word, tokens in zip(words, tokenizer.encode(words), strict=True):
            for left, right in dict.fromkeys(pairwise(tokenizer.pieces(tokens))):
                if (left + right).removeprefix(SPACE).isalpha():
                    counts[left + right] += word_counts[word]
        merges = [x for x, count in counts.most_common(round_size) if count >= MIN_MERGE_COUNT]
        tokenizer = _add_pieces(tokenizer, merges)
    return tokenizer


def _add_pieces(tokenizer: Tokenizer, pieces: Iterable[str]) -> Tokenizer:
    """Append the missing `pieces` with the lowest scores, so that BPE applies them last."""
    models = [ModelProto.FromString(x) for x in (tokenizer.model, tokenizer.target_model) if x]
    for model in models:
        entries = {entry.piece: entry for entry in model.pieces}
        min_score = min(entry.score for entry in model.pieces)
        is_bpe = model.trainer_spec.model_type == TrainerSpec.BPE
        for rank, piece in enumerate(pieces, 1):
            if piece not in entries:
                model.pieces.add(piece=piece, score=min_score - rank * is_bpe)
            elif entries[piece].type == entries[piece].UNUSED:  # only the other side had it
                entries[piece].type, entries[piece].score = entries[piece].NORMAL, min_score
    return Tokenizer(*(model.SerializeToString() for model in models))


def extend_weights(
    weights: dict[str, Tensor], old_tokenizer: Tokenizer, tokenizer: Tokenizer
) -> dict[str, Tensor]:
    """Add a row for each new token: the mean of its parts, or a random one for a character."""
    if len(tokenizer) == len(old_tokenizer):
        return weights
    pieces = tokenizer.pieces(range(len(old_tokenizer), len(tokenizer)))
    model = ModelProto.FromString(old_tokenizer.model)
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    processor = Tokenizer(model.SerializeToString()).processor  # it encodes parts of words
    parts = [processor.encode(piece.replace(SPACE, " ")) for piece in pieces]
    noise = torch.randn(len(pieces), weights["embedding.weight"].size(1))
    result = dict(weights)
    for name in weights.keys() & {"embedding.weight", "output.weight", "output.bias"}:
        weight = weights[name]
        rows = weight.mean(0) + (
            0.5 * weight.std(0) * noise if weight.dim() == 2 else 0 * noise[:, 0]
        )
        for index, tokens in enumerate(parts):
            if UNKNOWN not in tokens:
                rows[index] = weight[tokens].mean(0)
        result[name] = torch.cat([weight, rows])
    return result
