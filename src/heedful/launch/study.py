"""The Optuna study in a sweep's directory, which the search and its jobs share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage

STUDY_FILE, STUDY_NAME = "study.journal", "heedful"


def open_storage(sweep_directory: Path) -> JournalStorage:
    """Open the journal, which unlike SQLite can be shared over a cluster's file system."""
    # Optuna's own lock is a symbolic link, which outlives a killed process.
    lock: Any = FileLock(sweep_directory / f".{STUDY_FILE}.lock")
    return JournalStorage(JournalFileBackend(str(sweep_directory / STUDY_FILE), lock))


def load_trial(study: optuna.Study, number: int) -> optuna.Trial:
    """Return the running trial `number`, to which values can be suggested and reported."""
    return optuna.Trial(study, number)  # in a journal with one study, a trial's id is its number


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Hide Optuna's informational messages inside the context."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
