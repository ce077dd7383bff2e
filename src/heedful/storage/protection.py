"""Checks that an output path would not replace an input, training data or a run's own file."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import IO, Any

from heedful.config.names import flatten
from heedful.errors import UserError
from heedful.files import is_same_file
from heedful.storage.links import check_inside
from heedful.storage.runs import CONFIG, SWEEP, Run, is_run_directory

# What training writes, relative to a run, sweep or model directory. Other names are the user's.
_RESERVED_PATTERNS = """
    *.json *.yaml *.parquet *.safetensors *.model *.log *.db *.journal .lock
    failure.txt test_*.txt backtest.csv backtest_scores.csv covariate_importance.csv
    plots/loss.png plots/data.png plots/test.png search.png
    model model/** backtest/** checkpoints checkpoints/** tensorboard tensorboard/** wandb/**
""".split()


def _find_owners(path: Path) -> Iterator[Path]:
    """Yield each run, sweep or model directory that contains `path`."""
    for directory in path.parents:
        is_model = all((directory / x).exists() for x in ("model.json", "weights.safetensors"))
        if is_model or (directory / SWEEP).is_file() or is_run_directory(directory):
            yield directory


def _is_training_data(path: Path, runs: Iterable[str | PathLike[str]]) -> bool:
    """Match `path` against each run's data by identity, and by hash in case the data has moved."""
    data_paths: set[str] = set()
    hashes: set[str] = set()
    for location in runs:
        directory = Path(location).expanduser().resolve()
        if directory.name == "model" and not (directory / CONFIG).is_file():
            directory = directory.parent
        with suppress(UserError):  # a copy of a model has no config, and a run may be damaged
            run = Run(directory)
            values = (value for _, value in flatten(run.config))
            data_paths |= {x for x in values if isinstance(x, str) and Path(x).is_absolute()}
            hashes |= set(map(str, run.environment.get("data", {}).values()))
    if any(is_same_file(path, data_path) for data_path in data_paths):
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in hashes


def check_output(
    path: Path | None,
    inputs: Iterable[str | PathLike[str] | IO[Any] | None] = (),
    runs: Iterable[str | PathLike[str]] = (),
    option: str = "--output",
) -> None:
    """Raise `UserError` if writing the file `path` would destroy data.

    `inputs` are the paths and streams that the command reads. The training data of `runs` is
    protected, and so are the files of any run, sweep or model. `option` is named in the message.
    """
    if path is None:
        return
    if path.resolve().is_dir():
        raise UserError(f"{option} {path} is a directory. Name a file.")
    for directory in _find_owners(Path(os.path.abspath(path))):  # noqa: PTH100 (keeps links)
        check_inside(directory, path)
    target = path.resolve()
    for directory in _find_owners(target):
        relative_path = target.relative_to(directory)
        if any(relative_path.full_match(x, case_sensitive=False) for x in _RESERVED_PATTERNS):
            raise UserError(f"{option} {path} is reserved for {directory}. Name another file.")
    if not target.is_file():
        return
    if any(source is not None and is_same_file(target, source) for source in inputs):
        raise UserError(f"{option} {path} is also the input. Name another file.")
    if _is_training_data(target, runs):
        raise UserError(f"{option} {path} is data that a run was trained on. Name another file.")
    if not os.access(target, os.W_OK):
        raise UserError(f"{option} {path} is read-only. Name another file.")
