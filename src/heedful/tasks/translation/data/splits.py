"""Write the training, validation and test splits of a corpus, with their statistics."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, islice
from pathlib import Path

import numpy as np

from heedful.data.text.pairs import Pair
from heedful.data.text.segmentation import split_sentences
from heedful.errors import UserError
from heedful.files import write_json
from heedful.tasks.translation.data.source_index import hash_source

SPLITS = ("train", "validation", "test")
STATISTICS_FILE, ALPHABET_FILE = "statistics.json", "alphabet.txt"
_SENTENCE_SAMPLE_SIZE = 1000


def read_split(directory: Path, split: str) -> Iterator[Pair]:
    """Yield the pairs of a split that `write_splits` stored."""
    with (directory / f"{split}.tsv").open(encoding="utf-8", newline="\n") as file:
        for line in file:
            source, _, target = line[:-1].partition("\t")
            yield source, target


def write_splits(
    directory: Path,
    splits: Mapping[str, Iterable[Pair]],
    dropped: Counter[str],
    seed: int = 0,
    held_out: int | None = None,
) -> None:
    """Store `splits` in `directory`. A missing split is taken from the training pairs.

    Args:
        directory: An empty directory.
        splits: Normalised pairs, by split name.
        dropped: Counts of dropped rows, which iterating over `splits` fills in.
        seed: Selects the held-out sources.
        held_out: The number of distinct sources in each missing split. None selects a default.
    """
    hashes = {
        split: _write_pairs(directory / f"{split}.tsv", pairs, seed)
        for split, pairs in splits.items()
    }
    if len(hashes) < len(SPLITS):
        hashes |= _hold_out(directory, hashes, held_out)
    alphabet, character_count = _scan_characters(directory / "train.tsv")
    (directory / ALPHABET_FILE).write_text(alphabet, encoding="utf-8")
    held_out_hashes = np.concatenate([hashes["validation"], hashes["test"]])
    stride = max(len(hashes["train"]) // _SENTENCE_SAMPLE_SIZE, 1)
    sample = [source for source, _ in islice(read_split(directory, "train"), 0, None, stride)]
    multi_sentence_count = sum(len(split_sentences(source)) > 1 for source in sample)
    statistics = {split: len(hashes[split]) for split in SPLITS} | {
        "character_count": character_count,
        "alphabet_size": len(alphabet),
        "leaked_count": int(np.isin(held_out_hashes, hashes["train"]).sum()),
        "multi_sentence_sources": 2 * multi_sentence_count > len(sample),
        "dropped": dict(dropped),
    }
    write_json(directory / STATISTICS_FILE, statistics)


def _write_pairs(path: Path, pairs: Iterable[Pair], seed: int) -> np.ndarray:
    """Write `pairs`, and return the hash of each source."""
    hashes = array("Q")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for source, target in pairs:
            file.write(f"{source}\t{target}\n")
            hashes.frombytes(hash_source(source, seed))
    return np.asarray(hashes)


def _hold_out(
    directory: Path, hashes: dict[str, np.ndarray], held_out: int | None
) -> dict[str, np.ndarray]:
    """Move training pairs to the splits that `hashes` lacks, and return the new hashes.

    The sources with the lowest hashes are held out. So a source stays with all its translations,
    and the order of the rows has no effect.
    """
    missing_splits = [split for split in SPLITS if split not in hashes]
    all_hashes = hashes["train"]
    candidates = np.unique(all_hashes)
    for split in hashes.keys() - {"train"}:
        candidates = np.setdiff1d(candidates, hashes[split])
    size = held_out or min(max(len(candidates) // 20, 1), 1000)
    if len(candidates) <= size * len(missing_splits):
        raise UserError(
            f"{len(candidates)} distinct source sentences are too few to hold out {size} for "
            f"{' and '.join(missing_splits)}. Add more pairs, or lower data.held_out."
        )
    masks = {
        split: np.isin(all_hashes, candidates[index * size : (index + 1) * size])
        for index, split in enumerate(missing_splits)
    }
    masks["train"] = ~np.any(list(masks.values()), axis=0)
    unsplit_path = (directory / "train.tsv").rename(directory / "unsplit.tsv")
    for split, mask in masks.items():
        with unsplit_path.open("rb") as lines, (directory / f"{split}.tsv").open("wb") as file:
            file.writelines(compress(lines, mask.tolist()))
    unsplit_path.unlink()
    return {split: all_hashes[mask] for split, mask in masks.items()}


def _scan_characters(path: Path) -> tuple[str, int]:
    """Return the distinct characters of a split, without separators, and its length."""
    is_present, character_count = np.zeros(0x110000, dtype=bool), 0
    with path.open(encoding="utf-8", newline="\n") as file:
        while block := file.read(1 << 22):
            is_present[np.frombuffer(block.encode("utf-32-le"), dtype="<u4")] = True
            character_count += len(block)
    is_present[list(b" \t\n")] = False
    return "".join(map(chr, np.flatnonzero(is_present))), character_count
