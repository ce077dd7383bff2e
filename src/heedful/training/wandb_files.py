"""Reads the rows that W&B has recorded in a run's `.wandb` files. Its SDK has no reader."""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy from wandb.proto.wandb_internal_pb2 import Record

# After a file header, the format is LevelDB's log: blocks of chunks, and chunks form records.
_FILE_HEADER_SIZE, _BLOCK_SIZE = 7, 32768
_CHUNK_HEADER = struct.Struct("<IHB")  # checksum, length, type
_FULL_CHUNK, _LAST_CHUNK = 1, 4


def _read_records(content: bytes) -> Iterator[bytes]:
    """Yield each record, up to the first chunk that a killed process left incomplete."""
    offset, record = _FILE_HEADER_SIZE, b""
    while offset + _CHUNK_HEADER.size <= len(content):
        checksum, length, chunk_type = _CHUNK_HEADER.unpack_from(content, offset)
        start = offset + _CHUNK_HEADER.size
        offset = start + length
        if zlib.crc32(content[start - 1 : offset]) != checksum:  # of the type and the data
            return
        record += content[start:offset]
        if chunk_type in (_FULL_CHUNK, _LAST_CHUNK):
            yield record
            record = b""
        if (remainder := -offset % _BLOCK_SIZE) < _CHUNK_HEADER.size:
            offset += remainder  # padding


def read_wandb_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each logged row of the file at `path`. A table or an image has a placeholder value."""
    for content in _read_records(path.read_bytes()):
        if items := Record.FromString(content).history.item:
            yield {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}
