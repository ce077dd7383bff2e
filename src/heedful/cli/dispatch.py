"""Selects the subcommand, and converts errors and signals to a message and an exit status."""

import argparse
import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence

from heedful.cli import comparison, forecasting, inspection, training, translation
from heedful.errors import SignalInterrupt, UserError
from heedful.system.signals import handle_signals, raise_interrupt


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "heedful", description="Train, sweep, compare and use a Transformer written from scratch."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (training, comparison, translation, forecasting, inspection):
        group.add_commands(commands)
    return parser


def _run_command(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "train":  # Hydra parses these arguments
        return training.train(arguments[1:])
    args, _ = _build_parser().parse_known_args(arguments or ["--help"])
    args = args.parser.parse_intermixed_args(arguments[1:])  # FILE may follow an option
    return args.function(args) or 0


def _get_memory_error_types() -> tuple[type[Exception], ...]:
    """Include torch's error only if torch is loaded, since importing it takes seconds."""
    return MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)


def run(arguments: Sequence[str]) -> int:
    """Run a command. Return its exit status: 2 for invalid input, 1 for a failed job."""
    try:
        with handle_signals(raise_interrupt):
            status = _run_command(arguments)
            sys.stdout.flush()
            return status
    except SignalInterrupt as interrupt:
        return 128 + interrupt.signal
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has closed the pipe, as `| head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename or 'Cannot read or write'}: {error.strerror or error}."
        if error.errno == errno.ENOSPC:
            message += " Free some space: the files that were saved earlier are intact."
    except _get_memory_error_types():
        message = "Out of memory. Try a smaller model, or raise trainer.accumulate_grad_batches."
    print(f"heedful: {message}", file=sys.stderr)
    return 2


def main() -> None:
    """Run the command in `sys.argv`, and exit the process."""
    for stream in (sys.stdout, sys.stderr):  # Windows would use a code page for a pipe or a file
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(200_000)  # importing torch creates a million objects, and none is garbage
    status: int | None = None

    @atexit.register  # registered before any library's handler, so it runs last
    def exit_immediately() -> None:
        """Skip interpreter shutdown: all files are closed, and unloading torch takes a second."""
        if status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    status = run(sys.argv[1:])
    sys.exit(status)
