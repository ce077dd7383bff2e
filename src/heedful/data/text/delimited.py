"""Split the lines of a TSV, CSV or similar corpus into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice, tee
from statistics import mode

from heedful.data.text.lines import MAX_LINE_LENGTH, read_lines
from heedful.errors import UserError

SAMPLE_SIZE = 200  # the lines or rows from which a file's structure is inferred
# Sentences do not contain these separators, so such files rarely quote their cells.
_UNQUOTED_SEPARATORS = ("\t", "|||")
_CSV_SEPARATORS = (",", ";", "|")
_QUOTED_TEXT = re.compile(r'"(?:[^"]|"")*"')
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t])"((?:[^"]|"")*)"(?![^\t])')
_MAX_LINES_PER_CELL = 20


def read_delimited_rows(path: str, encoding: str) -> Iterator[list[str]]:
    """Yield the rows of `path`. The separator is inferred from its first lines."""
    remaining_lines = read_lines(path, encoding)
    sample = list(islice(remaining_lines, SAMPLE_SIZE))
    if len(sample) == 1 and "\r" in sample[0]:  # Excel's "CSV (Macintosh)" ends lines with CR
        remaining_lines = iter(sample[0].split("\r"))
        sample = list(islice(remaining_lines, SAMPLE_SIZE))
    if sample and re.fullmatch(r"sep=.", sample[0]):  # Excel's separator declaration
        sample = sample[1:]
    nonblank_lines = [line for line in sample if line.strip()]
    separator = _detect_separator(path, nonblank_lines)
    lines: Iterator[str] = chain(sample, remaining_lines)
    if separator in _CSV_SEPARATORS:
        return _parse_csv(path, lines, separator)
    cells = (cell for line in nonblank_lines[1:] for cell in line.split(separator))
    all_quoted = all(_QUOTED_TEXT.fullmatch(cell) for cell in cells if cell and not cell.isdigit())
    if separator == "\t":
        tab_count = mode(line.count("\t") for line in nonblank_lines if "\t" in line)
        lines = _join_multiline_cells(lines, tab_count)
    return (_split_cells(line, separator, all_quoted) for line in lines)


def _detect_separator(path: str, lines: list[str]) -> str:
    scores = {}
    for separator in (*_UNQUOTED_SEPARATORS, *_CSV_SEPARATORS):
        if (consistency := _compute_consistency(lines, separator)) >= 0.5:
            scores[separator] = consistency + (separator in _UNQUOTED_SEPARATORS)
    if not scores:
        raise UserError(
            f"{path} has no columns of sentence pairs, separated by tabs, commas or semicolons. "
            "For two aligned files, set data.source and data.target."
        )
    return max(scores, key=scores.__getitem__)


def _compute_consistency(lines: list[str], separator: str) -> float:
    """Return the fraction of `lines` that have the most common cell count of two or more."""
    if separator in _CSV_SEPARATORS:
        lines = [_QUOTED_TEXT.sub("", line) for line in lines]
    counts = Counter(line.count(separator) for line in lines)
    del counts[0]
    return max(counts.values(), default=0) / max(len(lines), 1)


def _join_multiline_cells(lines: Iterator[str], tab_count: int) -> Iterator[str]:
    """Replace the tabs and line breaks inside quoted TSV cells with spaces.

    A sentence can have an unclosed quotation mark too, so lines with `tab_count` tabs are kept.
    """

    def replace_breaks(cell: re.Match[str]) -> str:
        text = re.sub("[\t\n]", " ", cell[1])
        return cell[0] if text == cell[1] else text if '""' not in text else f'"{text}"'

    while (line := next(lines, None)) is not None:
        if '"' in line:
            lines, lookahead = tee(lines)
            group = [line, *islice(lookahead, _MAX_LINES_PER_CELL * (line.count('"') % 2))]
            quote_counts = accumulate(member.count('"') for member in group)
            group = group[: next((i for i, n in enumerate(quote_counts, 1) if n % 2 == 0), 1)]
            if any(member.strip() and member.count("\t") != tab_count for member in group):
                joined = _QUOTED_TSV_CELL.sub(replace_breaks, "\n".join(group))
                if "\n" not in joined and joined.count("\t") == tab_count:
                    line = joined
                    list(islice(lines, len(group) - 1))
        yield line


def _split_cells(line: str, separator: str, all_quoted: bool) -> list[str]:
    """Split `line`. Quotation marks are text, unless `all_quoted` or the cell doubles them."""
    cells = line.split(separator)
    for index, cell in enumerate(cells if '"' in line else ()):
        if (all_quoted or '""' in cell) and _QUOTED_TEXT.fullmatch(cell):
            cells[index] = cell[1:-1].replace('""', '"')
    return cells


def _parse_csv(path: str, lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    terminated_lines = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        previous_limit = csv.field_size_limit(MAX_LINE_LENGTH)  # a setting of the whole process
        try:
            rows = list(islice(reader, SAMPLE_SIZE))
        except csv.Error as error:
            raise UserError(
                f"{path} has an invalid quotation mark at or before line {reader.line_num}. "
                "In CSV, a cell that contains quotation marks is quoted, and they are doubled."
            ) from error
        finally:
            csv.field_size_limit(previous_limit)
        if not rows:
            return
        yield from rows
