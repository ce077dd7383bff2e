"""A record of the sources that a model was trained on, which holds hashes and no text.

Any such record lets its holder test a guessed sentence. So the run directory, which is private,
has an exact index, and `model/`, which is shared, has a coarse one: it also matches one in
`SHARED_PRECISION` of all other sentences, so a search over many guesses finds false matches.
Neither misses a training source.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from heedful.files import write_atomically
from heedful.storage.hub import is_pretrained
from heedful.storage.models import find_model, wrap_read_errors

FILE_NAME = "training_sources.safetensors"
EXACT_PRECISION = 1 << 24
SHARED_PRECISION = 1000


def hash_source(source: str, seed: int = 0) -> bytes:
    """Return an 8-byte hash of a normalised source, which ignores letter case."""
    return hashlib.blake2s(f"{seed} {source.casefold()}".encode(), digest_size=8).digest()


def hash_sources(sources: Iterable[str]) -> np.ndarray:
    """Return the hash of each source, as unsigned integers."""
    return np.fromiter(map(hash_source, sources), "V8").view("<u8")


@dataclass
class SourceIndex:
    """Sets of `hash % modulus`, sorted, by modulus. Fine-tuning adds a set to the earlier ones."""

    residues: dict[int, np.ndarray]
    is_complete: bool = True  # False if an earlier model in the chain had no index

    @classmethod
    def build(cls, hashes: np.ndarray, precision: int) -> SourceIndex:
        """Index `hashes`, with a false positive rate of at most 1 / `precision`."""
        modulus = len(np.unique(hashes)) * precision
        return cls({modulus: np.unique(hashes % np.uint64(modulus))})

    @classmethod
    def load(cls, run: str | Path, shared_only: bool = False) -> SourceIndex:
        """Load the exact index of a run, else its model's, else an empty and incomplete one.

        The index of a published model is empty: its training data is not the user's.
        """
        if is_pretrained(run):
            return cls({})
        model_directory = find_model(run)
        paths = [model_directory / FILE_NAME]
        if not shared_only and model_directory != Path(run).expanduser():
            paths.insert(0, model_directory.parent / FILE_NAME)
        for path in filter(Path.is_file, paths):
            with wrap_read_errors(path):
                arrays = load_file(path)
                is_complete = bool(arrays.pop("is_complete").item())
                residues = {int(key): gaps.cumsum(dtype=np.uint64) for key, gaps in arrays.items()}
                return cls(residues, is_complete)
        return cls({}, is_complete=False)

    def save(self, directory: Path) -> None:
        """Store the gaps between residues, which take 2 bytes each in the shared index."""
        arrays = {"is_complete": np.array([self.is_complete])}
        for modulus, residues in self.residues.items():
            gaps = np.diff(residues, prepend=np.uint64(0))
            arrays[str(modulus)] = gaps.astype(np.min_scalar_type(gaps.max()))
        with write_atomically(directory / FILE_NAME) as temporary_path:
            temporary_path.write_bytes(save(arrays))

    def merge(self, other: SourceIndex) -> SourceIndex:
        """Return an index of the sources of both."""
        residues = dict(self.residues)
        for modulus, values in other.residues.items():
            residues[modulus] = np.union1d(residues.get(modulus, values), values)
        return SourceIndex(residues, self.is_complete and other.is_complete)

    def contains(self, sources: Iterable[str]) -> np.ndarray:
        """Return a boolean for each normalised source."""
        hashes = hash_sources(sources)
        matches = np.zeros(len(hashes), dtype=bool)
        for modulus, residues in self.residues.items():
            matches |= np.isin(hashes % np.uint64(modulus), residues)
        return matches


def build_source_indices(
    sources: Iterable[str], earlier_runs: Iterable[str]
) -> tuple[SourceIndex, SourceIndex]:
    """Return the exact and shared indices of `sources` and of the sources of `earlier_runs`."""
    hashes = hash_sources(sources)
    exact = SourceIndex.build(hashes, EXACT_PRECISION)
    shared = SourceIndex.build(hashes, SHARED_PRECISION)
    for run in earlier_runs:
        exact = exact.merge(SourceIndex.load(run))
        shared = shared.merge(SourceIndex.load(run, shared_only=True))
    return exact, shared
