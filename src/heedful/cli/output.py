"""Writes a command's result to standard output or to `--output`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO

from heedful.files import is_same_file, write_atomically
lazy from heedful.spreadsheets import to_csv
lazy from heedful.storage.runs import to_yaml


def print_yaml(values: Any) -> None:
    print(to_yaml(values), end="")


@contextmanager
def open_output(path: Path | None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open standard output, or a file that appears only when it is complete.

    Call `storage.protection.check_output` on `path` first, before any slow work.
    """
    if path is None or is_same_file(path, sys.stdout):
        yield sys.stdout
        return
    is_special_file = path.exists() and not path.is_file()  # a device or a named pipe
    with (
        nullcontext(path) if is_special_file else write_atomically(path.resolve()) as target,
        target.open("w", encoding=encoding, newline="") as file,
    ):
        yield file


def write_csv(frame: Any, path: Path | None) -> None:
    with open_output(path, "utf-8-sig") as file:  # Excel needs the byte-order mark to detect UTF-8
        file.write(to_csv(frame))
