"""A parallel corpus: normalised, split and cached on disk, so that it need not fit in memory."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, islice
from pathlib import Path

import numpy as np

from heedful.data.cache import get_or_build_cache
from heedful.data.downloads import hash_file
from heedful.data.text.pairs import Pair, read_pairs
from heedful.data.text.tokenizer import SPACE, Tokenizer, normalize_text
from heedful.errors import UserError
from heedful.files import read_json
from heedful.storage.runs import Run
from heedful.tasks.translation.data.config import (
    GeneratedTextConfig,
    Iwslt14Config,
    Multi30kConfig,
    TextConfig,
    TextFilesConfig,
    TokensConfig,
)
from heedful.tasks.translation.data.generated import generate_splits, list_symbols
from heedful.tasks.translation.data.iwslt14 import fetch_iwslt14_files
from heedful.tasks.translation.data.multi30k import fetch_multi30k_files
from heedful.tasks.translation.data.splits import (
    ALPHABET_FILE,
    SPLITS,
    STATISTICS_FILE,
    read_split,
    write_splits,
)

MAX_VOCABULARY_SIZE = 32_000  # of the default
LARGE_VOCABULARY_SIZE = 8192
TOKENIZER_SAMPLE_SIZE = 25_000_000  # characters
# These keys do not affect the stored pairs, so they are not part of the cache key.
_TRAINING_KEYS = {
    "vocabulary",
    "min_token_count",
    "max_length",
    "batch_size",
    "batch_tokens",
    "bleu_tokenizer",
    "protect_spans",
}


class Corpus:
    """The cache entry of a corpus. `hashes` has the SHA-256 of each file that it was read from."""

    def __init__(self, directory: Path, hashes: dict[str, str]) -> None:
        self.directory, self.hashes = directory, hashes
        self.statistics = read_json(directory / STATISTICS_FILE)

    @classmethod
    def read(cls, config: TextConfig) -> Corpus:
        """Read or generate the corpus that `config` describes, or find it in the cache."""
        cache_key = config.model_dump(exclude=_TRAINING_KEYS)
        if not isinstance(config, TokensConfig):
            del cache_key["vocabulary_size"]
        dropped: Counter[str] = Counter()
        if isinstance(config, GeneratedTextConfig):
            directory = get_or_build_cache(
                cache_key, lambda path: write_splits(path, generate_splits(config), dropped)
            )
            hashes = {split: hash_file(directory / f"{split}.tsv") for split in SPLITS}
            return cls(directory, hashes)
        files = {split: paths for split in SPLITS if (paths := _get_split_files(config, split))}
        hashes = {}
        for split, paths in files.items():
            for path in paths:
                name = f"{split}/{Path(path).name}"
                hashes[name + "'" if name in hashes else name] = hash_file(path)
        build = partial(
            write_splits,
            splits={split: read_file_pairs(config, files[split], dropped) for split in files},
            dropped=dropped,
            seed=config.seed,
            held_out=getattr(config, "held_out", None),
        )
        return cls(get_or_build_cache([cache_key, hashes], build), hashes)

    def iterate_pairs(self, split: str) -> Iterator[Pair]:
        """Iterate over the pairs of a split."""
        return read_split(self.directory, split)

    def sample_pairs(self, count: int) -> list[Pair]:
        """Return about `count` evenly spaced training pairs, or all of them."""
        return list(
            islice(self.iterate_pairs("train"), 0, None, -(-self.statistics["train"] // count))
        )

    def read_alphabet(self) -> str:
        """Return the distinct characters of the training pairs."""
        return (self.directory / ALPHABET_FILE).read_text(encoding="utf-8")

    def is_used_by(self, run: Path) -> bool:
        """Return whether `run` recorded the hashes of all this corpus's files."""
        return set(self.hashes.values()) <= set(Run(run).environment.get("data", {}).values())

    def replace_targets(
        self, teacher_id: str, translate: Callable[[list[str]], list[str]]
    ) -> Corpus:
        """Return this corpus with `translate`'s outputs as its training targets.

        `teacher_id` identifies `translate` in the cache.
        """

        def translate_training_pairs() -> Iterator[Pair]:
            pairs = self.iterate_pairs("train")
            while sources := [source for source, _ in islice(pairs, 20_000)]:
                yield from zip(sources, translate(sources), strict=True)

        splits = {split: self.iterate_pairs(split) for split in SPLITS}
        splits["train"] = translate_training_pairs()
        build = partial(write_splits, splits=splits, dropped=Counter())
        return Corpus(get_or_build_cache([self.directory.name, teacher_id], build), self.hashes)

    def compute_vocabulary_size(self, max_size: int = MAX_VOCABULARY_SIZE) -> int:
        """Return the default size: about 8,000 for 30,000 pairs, and 15,000 for three million.

        It grows slowly above `LARGE_VOCABULARY_SIZE`, where the output layer dominates a step.
        It exceeds `max_size` only to leave room for subwords beside a large alphabet.
        """
        size = 4 * math.sqrt(self.statistics["character_count"])
        size = min(size, LARGE_VOCABULARY_SIZE * (size / LARGE_VOCABULARY_SIZE) ** 0.25, max_size)
        min_size = self.statistics["alphabet_size"] + size / 2 + 8
        return 64 * math.ceil(max(size, min_size) / 64)

    def train_tokenizer(self, config: TextConfig, targets_first: bool = False) -> Tokenizer:
        """Learn one vocabulary from both sides of the training pairs, or find it in the cache.

        With `targets_first`, the tokens that occur in targets get the lowest ids.
        """
        if isinstance(config, TokensConfig):
            return Tokenizer.from_pieces(SPACE + word for word in list_symbols(config))
        size = config.vocabulary_size or self.compute_vocabulary_size()
        options = (config.vocabulary, size, config.min_token_count)

        def build(directory: Path) -> None:
            fraction = TOKENIZER_SAMPLE_SIZE / self.statistics["character_count"]
            is_sampled = np.random.default_rng(0).random(self.statistics["train"]) < fraction
            pairs = compress(self.iterate_pairs("train"), is_sampled)
            lines = [line[:4000] for pair in pairs for line in pair]
            unsampled_characters = sorted(set(self.read_alphabet()).difference(*lines))
            documents = _group_by_source(lines[::2], lines[1::2])
            tokenizer = Tokenizer.train(lines + unsampled_characters, *options, documents)
            if targets_first:
                tokenizer = tokenizer.reorder_by_usage(lines[1::2] + unsampled_characters)
            (directory / "tokenizer.model").write_bytes(tokenizer.model)

        directory = get_or_build_cache([self.directory.name, *options, targets_first], build)
        return Tokenizer((directory / "tokenizer.model").read_bytes())


def _group_by_source(sources: list[str], targets: list[str]) -> list[str]:
    """Join each source with all its translations, so that a name copied to them counts once."""
    groups: dict[str, list[str]] = {}
    for source, target in zip(sources, targets, strict=True):
        groups.setdefault(source.casefold(), []).extend((source, target))
    return [" ".join(texts) for texts in groups.values()]


def _get_split_files(config: TextConfig, split: str) -> list[str]:
    if isinstance(config, Multi30kConfig):
        return fetch_multi30k_files(split, config.tokenised)
    if isinstance(config, Iwslt14Config):
        return fetch_iwslt14_files(split)
    assert isinstance(config, TextFilesConfig)
    return config.get_files(split)


def read_file_pairs(config: TextConfig, files: list[str], dropped: Counter[str]) -> Iterator[Pair]:
    """Yield the normalised pairs that have two sides, and count the others in `dropped`."""
    options = config.model_dump(include={"columns", "header", "encoding"})
    keep_nonbreaking_spaces = isinstance(config, TextFilesConfig) and config.nonbreaking_spaces
    has_pairs = False
    for source, target in read_pairs(files, dropped, **options):
        source, target = normalize_text(source), normalize_text(target, keep_nonbreaking_spaces)
        if source and target:
            has_pairs = True
            yield source, target
        elif source or target:
            dropped["one side is empty"] += 1
    if not has_pairs:
        raise UserError(f"There are no sentence pairs in {' and '.join(files)}.")
