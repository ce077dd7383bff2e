"""Load a file or a data frame as named columns of unparsed cells."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from heedful.data import frames
from heedful.data.tables.cells import (
    NUMBER,
    classify_cell,
    classify_column,
    format_label,
    normalize_name,
    quote_cells,
    to_list,
)
from heedful.data.tables.header import SAMPLE_ROWS, find_header, name_columns
from heedful.data.tables.table import TableOptions
from heedful.errors import UserError
from heedful.files import write_atomically

MAX_COLUMNS = 20_000
CHUNK_ROWS, CHUNK_CELLS = 2000, 500_000  # these bound the number of live Python strings
# Leading lines that start with "#", except spreadsheet errors such as #N/A and #DIV/0!.
COMMENT_BLOCK = re.compile(rb"(?:\s*#(?!N/A|[A-Z/0]+[!?])[^\r\n]*(?:\r\n?|\n))*")


@dataclass
class Sheet:
    """A table's unparsed cells, and what its source says about them."""

    cells: pd.DataFrame  # indexed by the row numbers that the user sees
    separator: str | None = None  # of delimited text; evidence for the decimal mark
    time_column: str | None = None  # made from a frame's DatetimeIndex, or from a melted header
    value_column: str | None = None  # made from the cells of a melted table


def load_sheet(source: str | Path | pd.DataFrame, options: TableOptions, notes: list[str]) -> Sheet:
    """Load `source`, and append to `notes` what the user should know about it."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return convert_frame(pd.DataFrame(source))
    path = Path(source).expanduser()
    match frames.detect_format(path):
        case "parquet":
            return convert_frame(frames.load_parquet(path))
        case "json":
            return convert_frame(frames.load_json(path, options.encoding).astype("str"))
        case "excel":
            grid = select_worksheet(frames.load_workbook(path), options, notes)
            return Sheet(apply_header(grid, options, notes))
        case _:
            return parse_delimited(frames.read_utf8(path, options.encoding), options, notes)


def convert_frame(frame: pd.DataFrame) -> Sheet:
    """Flatten the column names of `frame`, and make columns of its dated or named index levels."""
    frames.check_size(frame.shape[1], MAX_COLUMNS, "columns")
    names = [" ".join(map(format_label, n)) if isinstance(n, tuple) else n for n in frame.columns]
    cells = frame.reset_index(drop=True).set_axis(range(len(names)), axis=1)
    time_index = None
    # Index levels are appended, so that the other columns keep their positions.
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        column = pd.Series(level)
        is_dated = classify_column(column) == "date"
        if is_dated or (level.name is not None and level.name not in names):
            time_index = len(names) if is_dated else time_index
            cells[len(names)] = column
            names.append("" if level.name in names else format_label(level.name))
    cells.columns = pd.Index(name_columns(names))
    return Sheet(cells, time_column=None if time_index is None else cells.columns[time_index])


def save_frame(frame: pd.DataFrame | pd.Series, path: Path) -> None:
    """Save `frame` as Parquet, which requires unique names and one type in each column."""
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise UserError(f"frame must be a pandas DataFrame or Series, not {type(frame).__name__}.")
    sheet = convert_frame(pd.DataFrame(frame))
    object_columns = [name for name, dtype in sheet.cells.dtypes.items() if dtype == "object"]
    cells = sheet.cells.astype(dict.fromkeys(object_columns, "str"))
    if sheet.time_column is not None:
        cells = cells.set_index(sheet.time_column)
    with write_atomically(path) as temporary_path:
        cells.to_parquet(temporary_path)


def select_worksheet(
    grids: dict[str, pd.DataFrame], options: TableOptions, notes: list[str]
) -> pd.DataFrame:
    """Return the sheet that data.sheet names, or else the only one with numbers and the target."""
    names = list(grids)
    if options.sheet is not None:
        matches = [name for name in names if normalize_name(name) == normalize_name(options.sheet)]
        matches += [name for index, name in enumerate(names) if str(index) == str(options.sheet)]
        if not matches:
            raise UserError(f"data.sheet={options.sheet} is not among {quote_cells(names, 20)}.")
        return grids[matches[0]]
    candidates = [name for name in names if has_numeric_column(grids[name])] or names[:1]
    targets = set(map(normalize_name, to_list(options.target)))
    candidates = [
        name
        for name in candidates
        if targets <= set(map(normalize_name, grids[name][:SAMPLE_ROWS].values.flat))
    ] or candidates
    if len(candidates) > 1:
        raise UserError(
            f"Several sheets hold a table: {quote_cells(candidates, 20)}. Set data.sheet=NAME."
        )
    if len(names) > 1:
        notes.append(f"Read the sheet {candidates[0]!r}; data.sheet selects another.")
    return grids[candidates[0]]


def has_numeric_column(grid: pd.DataFrame) -> bool:
    return len(grid) > 2 and any(classify_column(column) == "number" for _, column in grid.items())


def split_rows(sample: str, separator: str) -> Iterator[list[str]]:
    lines = io.StringIO(sample, newline="")
    return islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), SAMPLE_ROWS)


def detect_separator(sample: str, decimal: str | None) -> str:
    """Return the separator that splits most lines and leaves the lowest share of text cells."""
    first, *rest = [
        line.strip() for line in sample.strip().splitlines()[:SAMPLE_ROWS] if line.strip()
    ]
    is_one_column = all(re.fullmatch(r"-?\d{1,3}( \d{3})*([.,]\d+)?", line) for line in rest)
    is_one_column |= all(NUMBER.fullmatch(line) and " " not in line for line in rest)
    if is_one_column and ("," not in first or decimal == ","):
        return "\t"  # the commas and spaces are inside the numbers
    text_shares: dict[str, float] = {}
    for separator in "\t;|, ":
        if separator in sample and not (separator == " " and text_shares):
            rows = [row for row in split_rows(sample, separator) if row]
            types = [classify_cell(cell) for row in rows for cell in row[:50]]
            nonblank_count = max(1, len(types) - types.count("blank"))
            if sum(len(row) > 1 for row in rows) > len(rows) / 3:
                text_shares[separator] = types.count("text") / nonblank_count
    return min(text_shares, key=text_shares.__getitem__, default="\t")


def parse_delimited(content: bytes, options: TableOptions, notes: list[str]) -> Sheet:
    """Split UTF-8 `content` into cells."""
    if content.count(b"\0", 0, 1000) > len(content[:1000]) / 4:
        raise UserError(
            "The file contains NUL characters. If it is text, set data.encoding=utf-16."
        )
    content = content.replace(b"\0", b" ")  # pandas ends a cell at a NUL
    comment_block = match[0] if (match := COMMENT_BLOCK.match(content)) else b""
    comments, content = comment_block.splitlines(), content[len(comment_block) :]
    sample = content[: 2**21].decode(errors="ignore")
    if not sample.strip():
        raise UserError("The file is empty. Check data.file.")
    try:
        separator = detect_separator(sample, options.decimal)
        widths = [len(row) for row in split_rows(sample, separator)]
        width = max(widths)
        frames.check_size(width, MAX_COLUMNS, "columns")
        line_count = max(content.count(b"\n"), content.count(b"\r"))
        frames.check_size(width * line_count, frames.MAX_CELLS, "cells")
        # The last comment is the header if it has one name for each column.
        last_comment = comments[-1].lstrip(b"# ") if comments else b""
        if len(next(split_rows(last_comment.decode(), separator), [])) == width:
            comments, content = comments[:-1], last_comment + b"\n" + content
            widths.insert(0, width)
        if width == 1:  # pandas writes a missing value as "", to distinguish it from a blank line
            content = re.sub(rb'(?m)^""(?=\r?$)', b"NaN", content)
        # The extra column reveals rows that are too long, which pandas may otherwise truncate.
        chunks = pd.read_csv(
            io.BytesIO(b"\n" * len(comments) + content),  # errors keep their line numbers
            skiprows=len(comments),
            sep=separator,
            header=None,
            names=range(width + 1),
            dtype="str",
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=max(CHUNK_ROWS, CHUNK_CELLS // width),
        )
        grid = pd.concat(chunks)
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        cause = re.sub(r"Expected \d+ fields in line (\d+).*", r"row \1 has too many cells", cause)
        raise UserError(
            f"The file is not a regular table ({cause}). Look for an unmatched quote or an extra "
            "separator."
        ) from None
    return Sheet(apply_header(grid, options, notes, widths, len(comments)), separator)


def apply_header(
    grid: pd.DataFrame,
    options: TableOptions,
    notes: list[str],
    widths: list[int] | None = None,
    row_offset: int = 0,
) -> pd.DataFrame:
    """Return the data rows of `grid`, with column names and without empty rows and columns.

    `widths` has the cell counts of a text file's first rows. `row_offset` lines precede `grid`.
    """
    frames.check_size(grid.shape[1], MAX_COLUMNS + 1, "columns")
    option_names = to_list(options.target) + to_list(options.time) + to_list(options.series)
    header, start = find_header(grid.iloc[:SAMPLE_ROWS, :50].to_numpy().tolist(), option_names)
    body = grid.iloc[start:].set_axis(pd.RangeIndex(start, len(grid)) + row_offset + 1)
    if start + row_offset > (header is not None):
        notes.append(
            f"The data starts in row {start + row_offset + 1}, below a title or other text."
        )
    is_filled = body.notna().to_numpy(dtype=bool)
    if widths:
        width = max(widths) if header is None else widths[header]
        # An extra cell, as from an unquoted 1,234, shifts the others. A footer may contain commas.
        for row, cells in body[is_filled[:, width:].any(axis=1)].head(SAMPLE_ROWS).iterrows():
            if any(classify_cell(cell) in ("number", "date") for cell in cells.iloc[:width]):
                raise UserError(
                    f"Row {row} has more cells than the header: {quote_cells(cells.dropna(), 8)}. "
                    "Name every column, and quote the cells that contain the separator."
                )
    names = [""] * grid.shape[1] if header is None else list(map(format_label, grid.iloc[header]))
    columns = [
        i for i, count in enumerate(np.count_nonzero(is_filled, axis=0)) if count or names[i]
    ]
    body = body.iloc[:, columns].set_axis(name_columns([names[i] for i in columns]), axis=1)
    rows = np.flatnonzero(is_filled.any(axis=1))
    return body if len(rows) == len(body) else body.iloc[rows]
