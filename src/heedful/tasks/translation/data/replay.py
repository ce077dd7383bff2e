"""Replay: fine-tuning batches also hold pairs from the earlier model's domain."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import regex
import torch
import torch.nn.functional as F

from heedful.config.schema import validate
from heedful.data.cache import get_or_build_cache
from heedful.data.text.pairs import Pair
from heedful.data.text.tokenizer import SPACE, SPECIAL_PIECES
from heedful.errors import UserError
from heedful.storage.runs import CONFIG, read_config_values
from heedful.tasks.translation.data.batches import Batch, TokenPairs
from heedful.tasks.translation.data.config import TextConfig, TextFilesConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.data.splits import SPLITS, write_splits
from heedful.tasks.translation.finetuning import find_run_directory
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.transformer.translator import PAD

MAX_CHAIN_LENGTH = 20  # runs, each fine-tuned from the one before
MAX_GENERATED_PAIRS = 20_000
MAX_PRETRAINED_GENERATED_PAIRS = 500  # a published model decodes far more slowly
GENERATED_PAIRS_PER_STEP = 50
_WORD = regex.compile(r"\p{Han}|\w+")


def read_earlier_corpora(start_from: str) -> list[tuple[Corpus, TextConfig]]:
    """Return the corpus and `data` config of the run `start_from`, then those of its ancestors.

    The list ends at the first run whose training data is missing or has changed.
    """
    corpora: list[tuple[Corpus, TextConfig]] = []
    name: str | None = start_from
    with suppress(UserError):
        while name and len(corpora) < MAX_CHAIN_LENGTH and (run := find_run_directory(name)):
            config = validate(read_config_values(run / CONFIG))  # none of its classes is imported
            if not isinstance(config.data, TextConfig) or config.data.target_path:
                break
            corpus = Corpus.read(config.data)
            if not corpus.is_used_by(run):
                break
            corpora.append((corpus, config.data))
            if replay_file := getattr(config.model, "replay_file", None):
                corpora.append(read_replay_file(replay_file))
                if not corpora[-1][0].is_used_by(run):
                    del corpora[-1]
                break
            name = getattr(config.model, "start_from", None)
    return corpora


def read_replay_file(path: str) -> tuple[Corpus, TextConfig]:
    """Read and split the pairs of `model.replay_file`."""
    config = TextFilesConfig(file=path)
    return Corpus.read(config), config


def compute_target_overlap(corpus: Corpus, earlier: Corpus) -> float:
    """Return the share of the words in `corpus`'s targets that occur in `earlier`'s targets."""
    words, earlier_words = (
        _WORD.findall(" ".join(target for _, target in x.sample_pairs(2000)).casefold())
        for x in (corpus, earlier)
    )
    return sum(map(set(earlier_words).__contains__, words)) / max(len(words), 1)


def generate_corpus(model: TranslationPredictor, max_steps: int | None) -> Corpus:
    """Return `model`'s translations of random sequences of its source tokens.

    They stand in for training data that is not available. Tokens are drawn by Zipf's law.
    """
    is_pretrained, tokenizer = model.metadata.pretrained_model, model.tokenizer
    pair_count = MAX_PRETRAINED_GENERATED_PAIRS if is_pretrained else MAX_GENERATED_PAIRS
    if max_steps and max_steps > 0:
        pair_count = min(pair_count, max_steps * GENERATED_PAIRS_PER_STEP)
    tokens = np.arange(len(SPECIAL_PIECES), len(tokenizer))
    if model.lexicon:  # a token without a translation occurs in no source
        tokens = tokens[model.lexicon["aligned_tokens"].numpy()[tokens, 0] != PAD]
    pieces = tokenizer.pieces(tokens.tolist())
    scores = np.array([tokenizer.processor.get_score(token) for token in tokens.tolist()])
    weights = 1 / ((-scores).argsort(kind="stable").argsort() + 100.0)
    weights *= [1 if piece.startswith(SPACE) else 0.1 for piece in pieces]

    def generate_pairs(count: int) -> Iterator[Pair]:
        random = np.random.default_rng(count)
        lengths = random.integers(2, max(min(model.metadata.source_length_p99, 40) // 2, 3), count)
        samples = random.choice(tokens, lengths.sum(), p=weights / weights.sum())
        sources = [tokenizer.decode(x.tolist()) for x in np.split(samples, lengths.cumsum()[:-1])]
        outputs = model.translate(sources, beam=1, protect_spans=False)
        yield from filter(all, zip(sources, outputs, strict=True))

    splits = {split: generate_pairs(pair_count if split == "train" else 4) for split in SPLITS}
    build = partial(write_splits, splits=splits, dropped=Counter())
    return Corpus(get_or_build_cache([model.compute_fingerprint(), pair_count], build), {})


class ReplayMixture:
    """`Examples` that add random pairs of `earlier` to each batch of `examples`.

    They make up `share` of its target tokens, and each corpus in `earlier` gives an equal part.
    """

    def __init__(self, examples: TokenPairs, earlier: Sequence[TokenPairs], share: float) -> None:
        self.parts, self.share = [examples, *earlier], share
        # Pair `i` of part `p` has the index `offsets[p] + i`.
        self.offsets = np.cumsum([0, *(len(part.target.lengths) for part in self.parts)])

    def make_batches(self, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return the indices of each batch of an epoch, which is one pass over `examples`."""
        examples, *earlier = self.parts
        batches, random = examples.make_batches(random), random or np.random.default_rng(0)
        ratio = self.share / (1 - self.share) / len(earlier)
        token_counts = np.array([examples.count_targets(batch) * ratio for batch in batches])
        for part, offset in zip(earlier, self.offsets[1:], strict=False):
            counts = np.ceil(
                token_counts * len(part.kept_indices) / part.count_targets(part.kept_indices)
            ).astype(int)
            samples = random.choice(
                part.kept_indices, counts.sum(), replace=counts.sum() > len(part.kept_indices)
            )
            additions = np.split(offset + samples, counts.cumsum()[:-1])
            batches = [np.concatenate(pair) for pair in zip(batches, additions, strict=True)]
        return batches

    def _group_by_part(self, indices: np.ndarray) -> Iterator[tuple[TokenPairs, np.ndarray]]:
        part_indices = self.offsets.searchsorted(indices, "right") - 1
        for index in np.unique(part_indices):
            yield self.parts[index], indices[part_indices == index] - self.offsets[index]

    def count_targets(self, indices: np.ndarray) -> float:
        """Return the number of target tokens."""
        return sum(part.count_targets(x) for part, x in self._group_by_part(indices))

    def collate(self, indices: np.ndarray, seed: Sequence[int] = ()) -> Batch:
        """Build the batch of `indices`."""
        groups = [part.get_padded_sides(x, seed) for part, x in self._group_by_part(indices)]
        sides = []
        for tensors in zip(*groups, strict=True):
            length = max(x.size(1) for x in tensors)
            sides.append(torch.cat([F.pad(x, (0, length - x.size(1))) for x in tensors]))
        return Batch.from_padded(*sides)
