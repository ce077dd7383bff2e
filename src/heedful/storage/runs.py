"""The run directory: its config, results, status and lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
lazy from filelock import FileLock, Timeout

from heedful.errors import UserError
from heedful.files import PARTIAL_SUFFIX, is_same_file, read_json, remove_path, write_text
from heedful.imports import check_trust
from heedful.storage.links import check_inside, check_links, walk_entries
from heedful.storage.migrations import FORMAT, check_format, migrate_config
from heedful.storage.models import wrap_read_errors
lazy from heedful.config.schema import Config, validate

CONFIG, SWEEP, METRICS, FAILURE = "config.yaml", "sweep.yaml", "metrics.json", "failure.txt"
FRAME = "data.parquet"  # a data frame that was given in place of a file
PRUNED = "pruned.json"  # the `step` and `metrics` at which a search stopped the run
_LOCK = ".lock"


def read_yaml(path: Path) -> Any:
    if path.name == SWEEP:  # every command that opens a sweep reads this file first
        check_inside(path.parent, path)
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def to_yaml(values: Any) -> str:
    return yaml.safe_dump(values, allow_unicode=True, sort_keys=False, width=1000)


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` has a run's config, and not another program's `config.yaml`."""
    with suppress(OSError):
        if (directory / CONFIG).is_file():
            with (directory / CONFIG).open("rb") as file:
                return file.read(7) == b"format:"
    return False


def find_enclosing_sweep(directory: Path) -> Path | None:
    """Return the nearest sweep directory above `directory`, without resolving links."""
    parents = Path(os.path.abspath(directory)).parents  # noqa: PTH100 (`resolve` follows links)
    return next((parent for parent in parents if (parent / SWEEP).is_file()), None)


def _check_inside_sweep(directory: Path) -> None:
    """Refuse a job directory that is a symbolic link out of its sweep."""
    if sweep_directory := find_enclosing_sweep(directory):
        check_inside(sweep_directory, directory)


def _rebase_frame_path(values: dict[str, Any], directory: Path) -> None:
    """Point `data.file` at the saved data frame of the run or its sweep, which may have moved."""
    file = values.get("data", {}).get("file")
    if not isinstance(file, str) or PureWindowsPath(file).name != FRAME:  # splits at / and \\
        return
    directory = directory.resolve()
    # A lone config file may lie beside an unrelated data.parquet.
    is_run = (directory / "environment.json").is_file() or not Path(file).exists()
    for owner in (directory if is_run else None, find_enclosing_sweep(directory)):
        if owner and (owner / FRAME).is_file():
            check_inside(owner, owner / FRAME)
            if not is_same_file(owner / FRAME, file):
                values["data"]["file"] = str(owner / FRAME)
            return


def read_config_values(path: Path) -> dict[str, Any]:
    """Read a saved config as plain values, in the current format."""
    with wrap_read_errors(path):
        values = dict(read_yaml(path))
        stored_format = values.pop("format", FORMAT)
        check_format(stored_format, path)
        _rebase_frame_path(values, path.parent)
        return migrate_config(values, stored_format)


def read_config(path: Path, trust: bool) -> Config:
    config = validate(read_config_values(path))
    check_trust(config.model_dump(), path, trust)
    return config


def write_config(config: Config, directory: Path) -> None:
    write_text(directory / CONFIG, to_yaml({"format": FORMAT, **config.model_dump()}))


@dataclass(frozen=True)
class Run(PathLike[str]):
    """A run directory. It is accepted wherever a path is, and `run / "plots"` is a `Path`."""

    path: Path

    def __post_init__(self) -> None:
        _check_inside_sweep(self.path)

    @classmethod
    def at(cls, path: str | PathLike[str]) -> Run:
        """Open the run at `path`. Raise `UserError` if it is not one, or links to outside."""
        directory = Path(path).expanduser().absolute()
        if not (directory / CONFIG).is_file():
            if (directory / SWEEP).is_file():
                raise UserError(
                    f"{path} is a sweep. Name one of its runs, such as {directory / '0'}."
                )
            problem = (
                f"is not a run directory: it has no {CONFIG}"
                if directory.exists()
                else "does not exist"
            )
            raise UserError(f"{path} {problem}. Name a directory that `heedful train` made.")
        check_links(directory)
        return cls(directory)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Path:
        path = self.path / name
        if path.is_symlink() or path.parent != self.path:
            check_inside(self.path, path)
        return path

    def _read_json(self, name: str) -> Any:
        with wrap_read_errors(self / name):
            return {**read_json(self / name)} if (self / name).is_file() else {}

    @property
    def config(self) -> dict[str, Any]:
        """The whole config, as nested dictionaries."""
        return read_config_values(self / CONFIG)

    @property
    def metrics(self) -> dict[str, Any]:
        """The final metrics, by name. It is empty until the run has finished."""
        return self._read_json(METRICS)

    @property
    def environment(self) -> dict[str, Any]:
        """The library versions, the hardware and the hashes of the data."""
        return self._read_json("environment.json")

    @property
    def curves(self) -> dict[str, list[dict[str, float]]]:
        """The logged `training` and `validations`, each row with its `step` and `epoch`."""
        return self._read_json("curves.json")

    @property
    def status(self) -> str:
        """One of "finished", "pruned", "failed" and "unfinished"."""
        markers = {METRICS: "finished", PRUNED: "pruned", FAILURE: "failed"}
        return next(
            (x for name, x in markers.items() if (self.path / name).is_file()), "unfinished"
        )

    @property
    def pruning(self) -> dict[str, Any]:
        """The `step` and `metrics` at which the run was pruned. Empty for any other run."""
        return self._read_json(PRUNED)


def _remove_partial_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in a run."""
    for entry in walk_entries(directory):
        if entry.name.startswith(".") and entry.name.endswith(PARTIAL_SUFFIX):
            remove_path(Path(entry))


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Hold the write lock of a run or a sweep. The system releases it if the process dies."""
    _check_inside_sweep(directory)
    check_links(directory)
    lock = FileLock(directory / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another process is writing {directory}. Stop it, or wait for it."
        ) from None
    try:
        if (directory / CONFIG).is_file():
            _remove_partial_files(directory)
        yield
    finally:
        lock.release()


def check_directory_unused(directory: Path) -> None:
    """Raise `UserError` unless `directory` is missing or empty, apart from hidden files."""
    _check_inside_sweep(directory)
    if directory.is_file():
        raise UserError(f"{directory} is a file. Name a new directory for the run.")
    if directory.is_dir() and any(not path.name.startswith(".") for path in directory.iterdir()):
        is_resumable = (directory / CONFIG).exists() or (directory / SWEEP).exists()
        advice = f", or continue this one: heedful resume {directory}" if is_resumable else "."
        raise UserError(
            f"{directory} already exists and is not empty. Nothing is overwritten: "
            f"name a new directory{advice}"
        )


def create_run(config: Config, directory: Path) -> Run:
    """Create a run directory with its config, which is all that `resume` needs."""
    check_directory_unused(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_run_directory(directory):
        check_directory_unused(directory)
        write_config(config, directory)
    return Run(directory)


def discard_if_unstarted(directory: Path) -> None:
    """Delete a run that failed before training began, so that its path can be used again."""
    names = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
    if CONFIG in names and names <= {CONFIG, FAILURE, _LOCK, "train.log"}:
        for name in names:
            (directory / name).unlink()
        if directory != Path.cwd():
            directory.rmdir()
