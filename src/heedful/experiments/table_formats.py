"""Renders a `Document` as plain text, Markdown, LaTeX or a workbook."""

import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

lazy import pandas as pd
lazy from rich.cells import cell_len  # a Chinese character is two columns wide

from heedful.errors import UserError
from heedful.experiments.tables import Document, Table, to_one_line
from heedful.files import write_atomically, write_text
from heedful.spreadsheets import write_workbook

EXTENSIONS = (".csv", ".md", ".tex", ".xlsx")
# Each file starts with a signature, so that a command can tell its earlier output from other files.
_SIGNATURE = "Written by heedful compare"
_MARKDOWN_SIGNATURE, _LATEX_SIGNATURE = f"<!-- {_SIGNATURE} -->", f"% {_SIGNATURE}"
_CSV_HEADERS = ("run,status,group,", "metric,score_a,score_b,")

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, these would be arguments of `\\`
)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", to_one_line(text))


def _escape_latex(text: str) -> str:
    return to_one_line(text).translate(_LATEX_ESCAPES)


def _pad_cells(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the header and the rows, escaped, with the cells of each column equally wide."""
    lines = [table.header, *([cell.text for cell in row] for row in table.rows)]
    lines = [list(map(escape, line)) for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return [
        [text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        for line in lines
    ]


def _join_blocks(blocks: Sequence[Sequence[str]]) -> str:
    """Join each block's non-empty lines, and separate the blocks with blank lines."""
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in blocks)))


def render_text(document: Document) -> str:
    blocks = [[document.introduction]]
    for table in document.tables:
        lines = ["  ".join(cells).rstrip() for cells in _pad_cells(table, to_one_line)]
        blocks.append([to_one_line(table.title), *lines, to_one_line(table.note)])
    return _join_blocks([*blocks, list(map(to_one_line, document.footnotes))])


def render_markdown(document: Document) -> str:
    blocks = [[_MARKDOWN_SIGNATURE], [_escape_markdown(document.introduction)]]
    for table in document.tables:
        header, *rows = _pad_cells(table, _escape_markdown)
        rule = ["-" * max(cell_len(text), 1) for text in header]
        lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
        blocks += [[_escape_markdown(table.title)], lines, [_escape_markdown(table.note)]]
    return _join_blocks([*blocks, [f"- {_escape_markdown(x)}" for x in document.footnotes]]) + "\n"


def render_latex(document: Document) -> str:
    """Return one `tabular` for each table, to `\\input` in a paper. Other text is in comments."""

    def to_comment(text: str) -> str:
        return text and f"% {to_one_line(text)}"

    blocks = [[f"{_LATEX_SIGNATURE}. It needs the booktabs package."]]
    blocks.append([to_comment(document.introduction)])
    for table in document.tables:
        header, *rows = (" & ".join(cells) + r" \\" for cells in _pad_cells(table, _escape_latex))
        alignment = "".join(
            "l" if all(cell.number is None for cell in column) else "r"
            for column in zip(*table.rows, strict=True)
        )
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines = [rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}"]
        blocks.append([to_comment(table.title), *lines, to_comment(table.note)])
    return _join_blocks([*blocks, list(map(to_comment, document.footnotes))]) + "\n"


def _iterate_sheet_rows(document: Document) -> Iterator[Sequence[object]]:
    """Yield rows of numbers. A column with standard deviations becomes two columns."""
    if document.introduction:
        yield from ([document.introduction], [])
    for table in document.tables:
        columns: list[list[object]] = []
        for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
            columns.append([name, *(x.text if x.number is None else x.number for x in cells)])
            if any(cell.std is not None for cell in cells):
                columns.append([f"{name} std", *(cell.std for cell in cells)])
        if table.title:
            yield [table.title]
        yield from zip(*columns, strict=True)
        yield from ([table.note], [])
    yield from ([footnote] for footnote in document.footnotes)


def _has_signature(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as workbook, suppress(KeyError):
            return _SIGNATURE.encode() in workbook.read("docProps/core.xml")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(100).startswith((_MARKDOWN_SIGNATURE, _LATEX_SIGNATURE, *_CSV_HEADERS))


def check_replaceable(path: Path) -> None:
    """Raise `UserError` if `path` is a file with content that `compare` did not write."""
    if path.is_file() and path.stat().st_size and not _has_signature(path):
        raise UserError(
            f"--output {path} exists, and heedful compare did not write it. "
            "Delete it, or name another file."
        )


def write_document(path: Path, document: Document, frame: pd.DataFrame) -> None:
    """Write a .md, .tex or .xlsx file. A workbook has `frame` as a second sheet."""
    target, extension = path.resolve(), path.suffix.lower()
    if extension != ".xlsx":
        write_text(target, (render_markdown if extension == ".md" else render_latex)(document))
        return
    records = [frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()]
    sheets = {"Summary": _iterate_sheet_rows(document), "Data": records}
    with write_atomically(target) as partial:
        write_workbook(partial, sheets, creator=_SIGNATURE)
