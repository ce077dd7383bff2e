"""Assign each row its time, and drop the rows that are not data."""

import numpy as np
import pandas as pd

from heedful.data.tables.cells import classify_cell, classify_column, normalize_cells, quote_cells
from heedful.data.tables.columns import join_time_columns
from heedful.data.tables.dates import convert_utc_days, count_valid, parse_times
from heedful.data.tables.files import Sheet
from heedful.data.tables.table import TableOptions
from heedful.errors import UserError

TOTAL_LABEL = r"(grand |sub-?)?totals?\b.*|sum|mean|average|gesamt|summe|[合总小共]计.*|平均值?"


def read_times(
    sheet: Sheet, time_columns: list[str], options: TableOptions, notes: list[str]
) -> pd.Index | None:
    """Return each row's date or, if the time column holds plain numbers, its number."""
    if not time_columns:
        return None
    column = join_time_columns(sheet.cells, time_columns)
    if column.dtype.kind == "m":
        return pd.Index(column.dt.total_seconds())
    dates = parse_times(column, options.date_format, notes)
    if options.date_format is None and classify_column(column) == "number":
        text = normalize_cells(column).str.replace(",", ".")
        numbers = pd.to_numeric(text, errors="coerce").astype(float)
        # A counter from 1 to 5,000 includes valid years, but also numbers outside their range.
        if (
            count_valid(dates) < 0.9 * numbers.notna().sum()
            or numbers.min() < 1001
            or dates.max().year > 2200
        ):
            return pd.Index(numbers.where(np.isfinite(numbers)))
    return convert_utc_days(dates, notes)


def drop_non_data_rows(
    sheet: Sheet,
    time_columns: list[str],
    times: pd.Index | None,
    targets: list[str],
    notes: list[str],
) -> pd.Index | None:
    """Remove footers, totals and repeated headers from `sheet`; return the remaining times."""
    cells = sheet.cells
    if times is None:
        # Without times, only trailing rows can be recognized: by their text or a total's label.
        is_dropped = np.zeros(len(cells), dtype=bool)
        for index in range(len(cells) - 1, max(0, len(cells) - 20), -1):
            row = cells.iloc[index, :50]
            types = set(map(classify_cell, row))
            is_complete = cells.shape[1] > 1 and row.notna().all()
            if not is_total(row) and ("number" in types or "text" not in types or is_complete):
                break
            is_dropped[index] = True
    else:
        is_dropped = np.asarray(times.isna())
        last_dated = np.flatnonzero(~is_dropped).max(initial=-1)
        if is_dropped.sum() > max(10_000, len(cells) / 2) or last_dated < 0:
            raise create_date_error(cells.iloc[int(is_dropped.argmax())], time_columns)
        for index in np.flatnonzero(is_dropped).tolist():
            row = cells.iloc[index]
            values = row[targets[:50]] if targets else row.iloc[:50]
            is_footer = index > last_dated and len(cells) - last_dated < 50
            is_footer &= not {"date", "number"} & set(map(classify_cell, row[time_columns]))
            if "number" in map(classify_cell, values) and not is_footer and not is_total(row):
                raise create_date_error(row, time_columns)
    if not is_dropped.any():
        return times
    examples = cells[is_dropped].head(6).iterrows()
    texts = [", ".join(normalize_cells(row.dropna()[:3])) for _, row in examples]
    if any(texts):
        notes.append(f"Skipped the rows that are not data: {quote_cells(filter(None, texts))}.")
    sheet.cells = cells[~is_dropped]
    return None if times is None else times[~is_dropped]


def is_total(row: pd.Series) -> bool:
    return bool(normalize_cells(row.iloc[:50]).str.rstrip(":").str.fullmatch(TOTAL_LABEL).any())


def create_date_error(row: pd.Series, time_columns: list[str]) -> UserError:
    return UserError(
        f"Cannot read {quote_cells(row[time_columns].fillna(''))} in row {row.name} of "
        f"{quote_cells(time_columns)} as a date of the Gregorian calendar; one format must match "
        "the whole column. Correct it, set the format (as in data.date_format=%d/%m/%Y), or, if "
        "the rows run from oldest to newest, set data.time=none."
    )
