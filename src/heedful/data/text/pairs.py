"""Read sentence pairs from two aligned files, or from one file in any supported format."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import mode

from heedful.data.text.columns import Columns, find_header, select_columns
from heedful.data.text.delimited import SAMPLE_SIZE, read_delimited_rows
from heedful.data.text.lines import open_bytes, read_lines, wrap_gzip_errors
from heedful.data.text.records import (
    Record,
    read_frame_records,
    read_json_lines,
    read_json_records,
    read_po_records,
)
from heedful.errors import UserError
lazy from heedful.data.frames import load_parquet, load_workbook
lazy from heedful.data.text.markup import read_segments, read_xml_records

Pair = tuple[str, str]

# The first format whose pattern matches the file's first bytes, or whose suffix it has, is used.
_FORMATS = (
    ("parquet", rb"PAR1\x15", ()),
    ("excel", rb"PK\x03\x04|\xd0\xcf\x11\xe0", ()),
    (
        "xml",
        rb"\s*<(\?xml|!DOCTYPE|tmx|xliff|dataset|mteval|(src|ref|tst)set)\b",
        ("tmx", "xlf", "xliff"),
    ),
    ("json_lines", rb'\s*\{\s*".*\}[ \t\r]*\n\s*\{', ("jsonl", "ndjson")),
    ("json", rb'\s*(\[\s*)?\{\s*"', ("json",)),
    ("po", rb'(\s*+#.*\n)*+\s*msgid "', ("po", "pot")),
)
# IWSLT's training files have such lines between the sentences of two talks.
_IWSLT_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b.*>\s*"
)
_MISSING_COLUMN = "a column is missing"


def read_pairs(
    files: Sequence[str],
    dropped: Counter[str],
    columns: Columns = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Iterator[Pair]:
    """Yield the (source, target) pairs of a corpus, without normalising them.

    Args:
        files: One file with both languages, or a source file and a target file.
        dropped: Receives the number of rows that hold no pair, by cause.
        columns: The source and target columns, by index or name. None infers them.
        header: Whether a table has a header row. None infers it.
        encoding: The encoding of a text file. XML and PO files declare their own.
    """
    if len(files) == 2:
        if "xml" in map(_detect_format, files):
            return _align_segments(files[0], files[1], encoding)
        return _drop_iwslt_metadata(_align_lines(files[0], files[1], encoding))
    (path,) = files
    match _detect_format(path):
        case "text":
            rows = read_delimited_rows(path, encoding)
            return _select_from_rows(path, rows, columns, header, dropped)
        case "excel":
            rows = _read_workbook_rows(path, columns, header, dropped)
            return _select_from_rows(path, rows, columns, header, dropped)
        case "parquet":
            records = read_frame_records(load_parquet(Path(path)))
        case "json":
            records = read_json_records(path, encoding)
        case "json_lines":
            records = read_json_lines(path, encoding)
        case "po":
            records = read_po_records(path, dropped)
        case _:
            records = read_xml_records(path)
    return _select_from_records(path, records, columns, dropped)


def _detect_format(path: str) -> str:
    with open_bytes(path) as stream, wrap_gzip_errors(path):
        head = stream.read(1 << 13).removeprefix(codecs.BOM_UTF8)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head[2:].replace(b"\0", b"")  # the patterns of text formats are ASCII
    suffix = path.lower().removesuffix(".gz").rpartition(".")[2]
    for name, pattern, suffixes in _FORMATS:
        if suffix in suffixes or re.match(pattern, head):
            return name
    return "text"


def _align_lines(source_path: str, target_path: str, encoding: str) -> Iterator[Pair]:
    source_count = target_count = 0
    has_unmatched_text = False
    sources, targets = read_lines(source_path, encoding), read_lines(target_path, encoding)
    for source, target in zip_longest(sources, targets):
        source_count += source is not None
        target_count += target is not None
        if source is not None and target is not None:
            yield source, target
        elif (source or target or "").strip():  # trailing blank lines do not affect alignment
            has_unmatched_text = True
    if has_unmatched_text:
        raise UserError(
            f"{source_path} has {source_count} lines but {target_path} has {target_count}. "
            "Each line of one must translate the same line of the other."
        )


def _drop_iwslt_metadata(pairs: Iterator[Pair]) -> Iterator[Pair]:
    head = list(islice(pairs, 1))
    if head and head[0][0].lstrip().startswith(("<url>", "<doc ")):
        return (pair for pair in chain(head, pairs) if not _IWSLT_METADATA.fullmatch(pair[0]))
    return chain(head, pairs)


def _align_segments(source_path: str, target_path: str, encoding: str) -> Iterator[Pair]:
    """Pair segments by their ids, or by order if the ids do not identify them."""
    sources, targets = read_segments(source_path, encoding), read_segments(target_path, encoding)
    source_by_id = dict(sources)
    if len(source_by_id) == len(sources) and source_by_id.keys() == dict(targets).keys():
        return ((source_by_id[segment_id], text) for segment_id, text in targets)
    if len(sources) != len(targets):
        raise UserError(
            f"{source_path} has {len(sources)} segments but {target_path} has {len(targets)}. "
            "Each segment of one must have a translation in the other."
        )
    return ((source[1], target[1]) for source, target in zip(sources, targets, strict=True))


def _read_workbook_rows(
    path: str, columns: Columns, header: bool | None, dropped: Counter[str]
) -> Iterator[list[str]]:
    """Yield the rows of the largest sheet, and of the sheets that have the same columns."""
    sheets = [
        [[str(cell) for cell in row] for row in frame.fillna("").to_numpy().tolist()]
        for frame in load_workbook(Path(path)).values()
    ]
    sheets = [rows for rows in sheets if rows]
    layouts = []
    for rows in sheets:
        header_index = find_header(rows[:SAMPLE_SIZE], columns, header)
        names = None if header_index is None else rows[header_index]
        del rows[: header_index or 0]
        layouts.append((len(rows), names or len(rows[0])))
    _, main_layout = max(layouts, key=lambda layout: layout[0], default=(0, None))
    for rows, (_, layout) in zip(sheets, layouts, strict=True):
        if layout == main_layout:
            yield from rows
        else:
            dropped["the sheet has other columns than the largest sheet"] += len(rows)


def _select_from_rows(
    path: str,
    rows: Iterator[list[str]],
    columns: Columns,
    header: bool | None,
    dropped: Counter[str],
) -> Iterator[Pair]:
    sample = list(islice(rows, SAMPLE_SIZE))
    row_lengths = [len(row) for row in sample if sum(bool(cell.strip()) for cell in row) >= 2]
    if not row_lengths:
        raise UserError(f"{path} has no row with two sentences in it.")
    column_count = mode(row_lengths)
    names: list[str] = []
    if (header_index := find_header(sample, columns, header)) is not None:
        names, sample = sample[header_index], sample[header_index + 1 :]
    complete_rows = [row for row in sample if len(row) == column_count and any(row)]
    source, target = select_columns(path, columns, names, complete_rows)
    for row in chain(sample, rows):
        if row == names:  # concatenated files repeat their header
            continue
        if len(row) > column_count and any(cell.strip() for cell in row[column_count:]):
            dropped["more cells than the other rows"] += 1
        elif len(row) > max(source, target) and (row[source] or row[target]):
            yield row[source], row[target]
        elif any(cell.strip() for cell in row):
            dropped[_MISSING_COLUMN] += 1


def _select_from_records(
    path: str, records: Iterator[Record], columns: Columns, dropped: Counter[str]
) -> Iterator[Pair]:
    sample = list(islice(records, SAMPLE_SIZE))
    # Any record can lack a field, so the most complete one defines the order of the fields.
    longest_record: Record = max(sample, key=len, default={})
    names = list(dict.fromkeys(chain(longest_record, *sample)))
    if not names:
        return
    rows = [[record.get(name, "") for name in names] for record in sample]
    source, target = (names[index] for index in select_columns(path, columns, names, rows))
    for record in chain(sample, records):
        if source in record and target in record:
            yield record[source], record[target]
        else:
            dropped[_MISSING_COLUMN] += 1
