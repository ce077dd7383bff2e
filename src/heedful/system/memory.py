"""How glibc's allocator treats freed memory. Other systems are left as they are."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Keep large freed blocks inside the context, so that each step need not fault them in again.

    glibc cannot report its thresholds. Afterwards they have the values that it chooses by itself
    once a block of 32 MB has been freed.
    """
    if not _GLIBC:
        yield
        return
    _GLIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)
    _GLIBC.mallopt(_TRIM_THRESHOLD, 256 << 20)
    _GLIBC.mallopt(_ARENA_MAX, 1)  # so that threads can reuse each other's blocks
    try:
        yield
    finally:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 64 << 20)


def release_freed_memory() -> None:
    """Return freed blocks to the system, when what comes next needs blocks of other sizes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
