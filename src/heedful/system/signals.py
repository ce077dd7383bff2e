"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from heedful.console import log
from heedful.errors import SignalInterrupt


@contextmanager
def handle_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` with the number of each SIGINT or SIGTERM that arrives inside the context.

    Python lets only the main thread handle signals, so on any other thread this does nothing.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def report_resume_command(directory: Path) -> Iterator[None]:
    """Log the command that resumes `directory`, if a signal interrupts the context."""
    try:
        yield
    except SignalInterrupt, KeyboardInterrupt:
        if directory.exists():
            log.warning(f"Stopped. To continue: heedful resume {directory}")
        raise


def raise_interrupt(signal_number: int) -> NoReturn:
    """Raise `SignalInterrupt`. Pass this function to `handle_signals`."""
    raise SignalInterrupt(signal_number)
