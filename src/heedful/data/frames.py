"""Load Excel, Parquet and JSON files as data frames, for corpora and tables alike."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow
import pyarrow.parquet
from python_calamine import CalamineError

from heedful.data.encoding import decode_chunks
from heedful.errors import UserError

MAX_BYTES = 2**30
MAX_CELLS = 200_000_000
CORRUPT_FILE_ERRORS = (
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    CalamineError,
    pyarrow.ArrowException,
)


def detect_format(path: Path) -> Literal["excel", "parquet", "json", "text"]:
    """Return the format of `path`: from its signature if it is binary, else from its suffix."""
    with wrap_file_errors(path), path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1":
        return "parquet"
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return "excel"
    is_json = path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    return "json" if is_json else "text"


def load_workbook(path: Path) -> dict[str, pd.DataFrame]:
    """Return each sheet by name. No row is taken as a header, and only empty cells are NaN."""
    with wrap_file_errors(path), path.open("rb") as file:
        check_size(path.stat().st_size, MAX_BYTES, "bytes")
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(sum(item.file_size for item in archive.infolist()), MAX_BYTES, "bytes")
        return pd.read_excel(
            file,
            sheet_name=None,
            engine="calamine",
            header=None,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
        )


def load_parquet(path: Path) -> pd.DataFrame:
    """Return a Parquet file's table. A struct column's cells are dictionaries."""
    with wrap_file_errors(path):
        check_size(path.stat().st_size, MAX_BYTES, "bytes")
        metadata = pyarrow.parquet.read_metadata(path)
        check_size(metadata.num_rows * metadata.num_columns, MAX_CELLS, "cells")
        return pd.read_parquet(path)


def load_json(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Return the records of a JSON or JSON Lines file, with their values unconverted.

    A document is an array of objects or of arrays, an object that wraps one such array, or an
    object of columns. Nested objects become columns such as `translation.en`.
    """
    try:
        document = _parse_json(read_utf8(path, encoding))
        if isinstance(document, dict):
            if {"columns", "data"} <= document.keys():  # pandas' orient="split"
                return pd.DataFrame(document["data"], document.get("index"), document["columns"])
            arrays = [value for value in document.values() if _is_record_array(value)]
            document = arrays[0] if len(arrays) == 1 else document
        if _is_record_array(document):
            return pd.json_normalize(document)
        return pd.DataFrame(document, dtype=object)
    except json.JSONDecodeError as error:
        raise UserError(f"Line {error.lineno} of {path} is not valid JSON: {error.msg}.") from None
    except ValueError, TypeError, RecursionError:
        raise UserError(
            f"{path} does not hold a table. Save it as an array with one object for each row."
        ) from None


def _parse_json(content: bytes) -> Any:
    """Parse one JSON document, or consecutive documents as a list."""
    text, decoder, documents = content.decode(), json.JSONDecoder(), []
    index = 0
    while index < len(text):
        if text[index].isspace():
            index += 1
        else:
            document, index = decoder.raw_decode(text, index)
            documents.append(document)
    return documents[0] if len(documents) == 1 else documents


def _is_record_array(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    """Return a text file, which may be gzipped, as UTF-8. Only one copy is held in memory."""
    content = io.BytesIO()
    with wrap_file_errors(path), path.open("rb") as file:
        check_size(path.stat().st_size, MAX_BYTES, "bytes")
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        for text in decode_chunks(iter(lambda: stream.read(2**20), b""), encoding, str(path)):
            content.write(text.encode(errors="replace"))
            check_size(content.tell(), MAX_BYTES, "bytes")
    return content.getvalue()


def check_size(size: int, limit: int, unit: str) -> None:
    """Raise `UserError` if `size` exceeds `limit`."""
    if size > limit:
        raise UserError(f"The table has more than {limit:,} {unit}. Save only the part you need.")


@contextmanager
def wrap_file_errors(path: Path) -> Iterator[None]:
    """Convert the errors of an unreadable or corrupt file to `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror or error}. Check data.file."
        ) from None
    except CORRUPT_FILE_ERRORS as error:
        raise UserError(
            f"{path} is damaged, or is not a text, Excel or Parquet file ({error}). "
            "Unpack it or save it again."
        ) from None
