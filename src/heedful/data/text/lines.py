"""Read lines of text from a file or a stream of any size."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from pathlib import Path

from heedful.data.encoding import decode_chunks
from heedful.errors import UserError

MAX_LINE_LENGTH = 1_000_000  # characters
_CHUNK_SIZE = 1 << 18  # bytes; below MAX_LINE_LENGTH, so an overlong line spans several chunks


def stream_blocks(
    stream: BufferedIOBase, name: str, encoding: str = "utf-8", option: str = "data.encoding="
) -> Iterator[list[str]]:
    """Yield lists of complete lines from `stream`, as soon as they are available.

    Only LF and CRLF end a line: a lone CR or U+2028 would misalign two parallel files.
    Error messages call the stream `name`, and the setting of its encoding `option`.
    """
    chunks = iter(partial(stream.read1, _CHUNK_SIZE), b"")
    incomplete_line, line_count = "", 0
    with wrap_gzip_errors(name):
        for text in decode_chunks(chunks, encoding, name, option):
            *lines, incomplete_line = (incomplete_line + text).split("\n")
            if len(lines[0] if lines else incomplete_line) > MAX_LINE_LENGTH:
                raise UserError(
                    f"Line {line_count + 1} of {name} exceeds the limit of "
                    f"{MAX_LINE_LENGTH:,} characters."
                )
            line_count += len(lines)
            if lines:
                yield [line.removesuffix("\r") for line in lines]
    if incomplete_line:
        yield [incomplete_line.removesuffix("\r")]


@contextmanager
def wrap_gzip_errors(name: str) -> Iterator[None]:
    """Convert the errors of a corrupt gzip file to `UserError`."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name} is truncated or is not a gzip file: {error}.") from error


def open_bytes(path: str | Path) -> BufferedIOBase:
    """Open `path` for binary reading, and decompress it if its name ends in `.gz`."""
    try:
        return gzip.open(path) if str(path).lower().endswith(".gz") else Path(path).open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a text file, without their line endings."""
    with open_bytes(path) as stream:
        for block in stream_blocks(stream, str(path), encoding):
            yield from block
