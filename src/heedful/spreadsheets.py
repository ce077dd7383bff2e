"""CSV files and workbooks in which text is never evaluated as a formula."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE


def escape_formula(value: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would read as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def to_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, without its index."""
    escaped = frame.copy()
    for name in escaped.select_dtypes(["object", "str", "category"]):
        escaped[name] = escaped[name].astype(object).map(escape_formula)
    return escaped.rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")


def _to_cell_value(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    return ILLEGAL_CHARACTERS_RE.sub(" ", str(value)) or None


def write_workbook(path: Path, sheets: Mapping[str, Iterable[Iterable[Any]]], creator: str) -> None:
    """Write an .xlsx file. `sheets` maps a title to rows. Values other than numbers become text."""
    workbook = Workbook()
    workbook.remove(workbook.worksheets[0])
    workbook.properties.creator = creator
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_format.defaultColWidth = 16
        for row_number, row in enumerate(rows, 1):
            for column_number, value in enumerate(row, 1):
                cell = sheet.cell(row_number, column_number, _to_cell_value(value))
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # openpyxl takes "=1+1" for a formula
    workbook.save(path)
