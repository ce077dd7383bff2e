"""Atomic writes: a kill or a full disk never leaves a partial file under the final name."""

import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

PARTIAL_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path, for a file or a directory that replaces `path` on success.

    An existing file keeps its permissions. A symbolic link at `path` is replaced, not followed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is truncated so that the result fits the file system's limit of 255 bytes.
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    mode = stat.S_IMODE(path.stat().st_mode) if path.is_file(follow_symlinks=False) else None
    try:
        if mode is not None:  # a private file stays private while it is written
            partial.touch(0o600, exist_ok=False)
        yield partial
        if partial.is_dir():
            remove_path(path)
        else:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if mode is not None:
                with suppress(PermissionError):  # some file systems have no permission bits
                    partial.chmod(mode)
        partial.replace(path)
    finally:
        remove_path(partial)


def remove_path(path: Path) -> None:
    """Delete a file, a directory tree or a symbolic link, if it exists."""
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_same_file(path: Path, other: str | os.PathLike[str] | IO[Any]) -> bool:
    """Return whether `other`, a path or an open stream, is the existing file at `path`."""
    with suppress(OSError, ValueError):  # a file is missing, or the stream has no descriptor
        if isinstance(other, str | os.PathLike):
            return path.samefile(os.path.expanduser(other))  # noqa: PTH111 (never raises)
        return os.path.samestat(path.stat(), os.fstat(other.fileno()))
    return False


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
