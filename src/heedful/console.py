"""Messages and progress. They go to standard error, so standard output has only results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

lazy from rich import progress
lazy from rich.console import Console


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, since a progress bar or a notebook may replace it.
        print(record.getMessage(), file=sys.stderr, flush=True)


stderr_handler = _StderrHandler(logging.INFO)
log = logging.getLogger("heedful")
log.addHandler(stderr_handler)
log.setLevel(logging.DEBUG)
log.propagate = False


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Also append the log's messages to `path`, with timestamps."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


def build_progress_bar(enabled: bool = True) -> progress.Progress:
    """Return a progress bar, disabled unless standard error is a terminal."""
    # A notebook sets FORCE_COLOR, from which Rich would infer a terminal.
    console = Console(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not (enabled and console.is_terminal and stderr_handler.level <= logging.INFO),
    )


def display_progress(bar: progress.Progress) -> AbstractContextManager[object]:
    return nullcontext() if bar.disable else bar
