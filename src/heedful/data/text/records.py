"""Read corpora whose rows have named fields: JSON, JSON Lines, Parquet and gettext PO."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from translate.storage import pypo

from heedful.data.text.lines import open_bytes, read_lines, wrap_gzip_errors
from heedful.errors import UserError
lazy from heedful.data.frames import load_json, read_utf8

Record = dict[str, str]  # field name to text


def read_json_lines(path: str, encoding: str) -> Iterator[Record]:
    """Yield one record for each line, without loading the whole file."""
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            yield dict(_flatten(json.loads(line)))
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Line {line_number} of {path} is not JSON. JSON Lines has one object per line."
            ) from error


def read_json_records(path: str, encoding: str) -> Iterator[Record]:
    """Yield the records of a JSON document. Those of an array keep their own field order."""
    with suppress(ValueError, RecursionError):  # `load_json` reports the cause
        if isinstance(document := json.loads(read_utf8(Path(path), encoding)), list):
            return (dict(_flatten(record)) for record in document)
    return read_frame_records(load_json(Path(path), encoding))


def read_frame_records(frame: pd.DataFrame) -> Iterator[Record]:
    """Yield one record for each row of `frame`."""
    names = list(frame.columns)
    for row in frame.itertuples(index=False, name=None):
        yield dict(_flatten(dict(zip(names, row, strict=True))))


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the fields of a nested value. `{"a": {"en": "Hi"}}` has the field `a.en`."""
    value = value.tolist() if hasattr(value, "tolist") else value  # Parquet's lists are arrays
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(child, f"{name}.{key}" if name else str(key))
    elif isinstance(value, str):
        yield name, value.encode(errors="replace").decode()  # JSON allows lone surrogates
    elif isinstance(value, int) or (value is not None and not pd.isna(value)):
        yield name, str(value)


def read_po_records(path: str, dropped: Counter[str]) -> Iterator[Record]:
    """Yield the messages of a PO file. A plural message gives its first and last forms."""
    with open_bytes(path) as stream, wrap_gzip_errors(path):
        content = stream.read().replace(b"\r\n", b"\n")  # the parser allows only one kind
    try:
        units = pypo.pofile.parsestring(content).units
    except (ValueError, LookupError) as error:
        raise UserError(f"{path} is not a valid PO file: {error}") from error
    for unit in units:
        if unit.isheader() or unit.isobsolete():
            continue
        if unit.isfuzzy():
            dropped["the translation is marked fuzzy"] += 1
            continue
        for index in (0, -1) if unit.hasplural() else (0,):
            source, target = (getattr(x, "strings", [x])[index] for x in (unit.source, unit.target))
            yield {"source": str(source), "target": str(target)}
