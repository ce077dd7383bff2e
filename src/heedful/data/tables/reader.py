"""Read a table: load its cells, select and parse its columns, and align the rows to a grid."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from heedful.data.tables import columns
from heedful.data.tables.aggregation import Rows, check_absent_rows, check_rows, merge_repeated_hour
from heedful.data.tables.calendars import Calendar
from heedful.data.tables.cells import normalize_name, quote_cells, to_list
from heedful.data.tables.covariates import (
    COVARIATE_OPTIONS,
    find_future_rows,
    infer_covariates,
    read_covariate,
    select_covariates,
)
from heedful.data.tables.files import Sheet, load_sheet
from heedful.data.tables.grid import Grid, align_numbers, align_to_grid
from heedful.data.tables.numbers import find_sentinel, read_numbers
from heedful.data.tables.rows import drop_non_data_rows, read_times
from heedful.data.tables.series import build_series
from heedful.data.tables.table import Series, Table, TableOptions
from heedful.errors import UserError

DECIMAL_MARKS = {"point": ".", "comma": ",", "dot": ".", ".": ".", ",": ","}
CHOICES = {
    "aggregate": ["sum", "mean", "count"],
    "absent": ["zero", "missing"],
    "decimal": list(DECIMAL_MARKS),
}


@dataclass
class ColumnRoles:
    """The names of the columns that are used, by role."""

    targets: list[str]
    time: list[str]
    keys: list[str]
    covariates: list[str]

    @property
    def used(self) -> list[str]:
        return self.targets + self.time + self.keys + self.covariates

    def get_unused(self, sheet: Sheet) -> list[str]:
        return list(sheet.cells.columns.difference(self.used, sort=False))


def read_table(
    source: str | Path | pd.DataFrame, options: TableOptions, calendar: Calendar | None = None
) -> Table:
    """Read the series in a delimited text, Excel, Parquet or JSON file, or in a data frame.

    `calendar` is that of the earlier data, for a table with too few dates to infer its own.
    """
    options = validate_options(options)
    notes: list[str] = []
    sheet = columns.melt_time_columns(load_sheet(source, options, notes), options, notes)
    if sheet.cells.empty:
        raise UserError("The table has no data rows. Check data.file.")
    roles, times = assign_columns(sheet, options, notes)
    rows, series_keys = parse_rows(sheet, roles, times, options, notes)
    value_summary = summarize_values(sheet, rows, notes)
    row_count, ignored_columns = len(sheet.cells), roles.get_unused(sheet)
    resolved_options = resolve_options(options, sheet, roles, rows)
    absent = options.absent or infer_absent(sheet, options)
    del sheet, times  # a large table's text takes more memory than all that follows
    pyarrow.default_memory_pool().release_unused()

    order = np.arange(row_count) if rows.times is None else rows.times.argsort(kind="stable")
    rows.select(order[np.argsort(rows.series_indices[order], kind="stable")])
    del order
    grid = build_grid(rows, options, absent != "zero", notes, calendar)
    if options.aggregate != "count":
        merge_repeated_hour(rows, grid, notes)
    check_rows(rows, grid, options, notes)
    series, gap_count = build_series(
        rows, grid, series_keys, replace(options, absent=absent), notes
    )
    if absent is None and grid.calendar is not None:
        check_absent_rows(rows, gap_count)
    if absent == "zero" and gap_count:
        notes.append("A step without a row is zero; if it is unknown, set data.absent=missing.")

    frequency = grid.calendar.frequency if grid.calendar else None
    optional_entries = {
        "series_columns": roles.keys,
        **group_covariate_names(rows),
        "ignored_columns": ignored_columns,
    }
    reading = {
        "rows": row_count,
        "series": len(series),
        **summarize_times(series),
        "missing": value_summary.pop("missing"),
        "mean": value_summary.pop("mean"),
        "target": unwrap_single(list(rows.targets)),
        "time": unwrap_single(roles.time),
        **{key: list(names) for key, names in optional_entries.items() if names},
        "frequency": frequency,
        **value_summary,
        "gaps": gap_count,
        "notes": list(dict.fromkeys(notes))[:20],
    }
    season = grid.calendar.season if grid.calendar else 1
    covariates = list(rows.covariates)
    return Table(series, frequency, season, resolved_options, reading, grid.calendar, covariates)


def validate_options(options: TableOptions) -> TableOptions:
    """Reject an unknown choice, and convert data.decimal to its character."""
    for key, choices in CHOICES.items():
        if (value := getattr(options, key)) not in (None, *choices):
            raise UserError(f"data.{key}={value} is not known. Use {' or '.join(choices[:3])}.")
    return replace(options, decimal=DECIMAL_MARKS.get(options.decimal or ""))


def assign_columns(
    sheet: Sheet, options: TableOptions, notes: list[str]
) -> tuple[ColumnRoles, pd.Index | None]:
    """Return the roles of the columns and each row's time. Rows that are not data are dropped."""
    roles = ColumnRoles(
        targets=columns.resolve_columns(
            sheet.cells, sheet.value_column or options.target, "target"
        ),
        time=[],
        keys=columns.resolve_columns(sheet.cells, options.series, "series"),
        covariates=[covariate.name for covariate in select_covariates(sheet.cells, options)],
    )
    roles.time = select_time_columns(sheet, roles.get_unused(sheet), options, notes)
    # A key, or a part of the date, can also be a covariate.
    for names in (roles.targets + roles.time + roles.keys, roles.targets + roles.covariates):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(
                f"{quote_cells(repeated)} has two roles. data.target, data.time, data.series and "
                "the lists of covariates must name different columns."
            )
    times = read_times(sheet, roles.time, options, notes)
    times = drop_non_data_rows(sheet, roles.time, times, roles.targets, notes)
    pyarrow.default_memory_pool().release_unused()
    if options.series is None:
        # With data.aggregate, rows with the same time are combined instead of split into series.
        static_names = columns.resolve_columns(
            sheet.cells, options.static_covariates, "static_covariates"
        )
        candidates = roles.get_unused(sheet) + static_names
        roles.keys = columns.infer_key_columns(
            sheet.cells, candidates, None if options.aggregate else times
        )
    if not roles.targets and options.aggregate != "count":
        is_summed = options.aggregate == "sum"
        roles.targets = [
            columns.infer_target_column(sheet.cells, roles.get_unused(sheet), is_summed)
        ]
    return roles, times


def select_time_columns(
    sheet: Sheet, candidates: list[str], options: TableOptions, notes: list[str]
) -> list[str]:
    # A data frame may hold in its index what the training file held in the data.time columns.
    names = set(map(normalize_name, to_list(options.time))) - {"none"}
    is_in_index = options.time is None or not names <= set(map(normalize_name, sheet.cells.columns))
    if sheet.time_column is not None and is_in_index:
        return [sheet.time_column]
    if options.time is not None:
        return columns.resolve_columns(sheet.cells, options.time, "time")
    return columns.infer_time_columns(
        sheet.cells, candidates, options.date_format is not None, notes
    )


def parse_rows(
    sheet: Sheet,
    roles: ColumnRoles,
    times: pd.Index | None,
    options: TableOptions,
    notes: list[str],
) -> tuple[Rows, list[dict[str, str]]]:
    """Return the parsed rows and the keys of each series. Inferred covariates join `roles`."""
    cells = sheet.cells
    targets: dict[str, np.ndarray]
    if options.aggregate == "count":
        counted = {name: np.asarray(cells[name].notna(), dtype=float) for name in roles.targets}
        targets = counted or {"count": np.ones(len(cells))}
    else:
        targets = {name: read_numbers(sheet, name, options, notes) for name in roles.targets}
    series_indices, series_keys = columns.index_series(cells, roles.keys, times, notes)
    covariates = dict(
        read_covariate(sheet, each, options, notes) for each in select_covariates(cells, options)
    )
    rows = Rows(cells.index, series_indices, times, targets, covariates)
    is_future_row = find_future_rows(rows.has_value, series_indices, times)
    if is_future_row.any():
        notes.append(
            f"The last {is_future_row.sum():,} rows have no target, so they lie in the future."
        )
    if options.future_covariates is None:
        candidates = roles.get_unused(sheet)
        covariates |= infer_covariates(sheet, candidates, is_future_row, series_indices, options)
        roles.covariates = [covariate.name for covariate in covariates]
    return rows, series_keys


def infer_absent(sheet: Sheet, options: TableOptions) -> str | None:
    """Return the default of data.absent, or None if it depends on the values."""
    if options.aggregate is not None:
        return "missing" if options.aggregate == "mean" else "zero"
    return "missing" if sheet.value_column else None  # in a melted table, gaps are empty cells


def build_grid(
    rows: Rows,
    options: TableOptions,
    skip_holidays: bool,
    notes: list[str],
    calendar: Calendar | None,
) -> Grid:
    frequency, country = options.frequency, options.holidays
    if isinstance(rows.times, pd.DatetimeIndex):
        return align_to_grid(
            rows.times, rows.series_indices, frequency, skip_holidays, notes, calendar, country
        )
    if frequency is not None or country is not None:
        key = "holidays" if frequency is None else "frequency"
        raise UserError(f"data.{key} needs dates, and none were found. Set data.time=NAME.")
    notes.append("Found no dates, so steps are numbered; data.time names a column of dates.")
    if rows.times is None:
        return Grid(np.arange(len(rows.numbers)))
    return align_numbers(rows.times.to_numpy(), notes)


def resolve_options(
    options: TableOptions, sheet: Sheet, roles: ColumnRoles, rows: Rows
) -> TableOptions:
    """Return `options` with the names of the inferred columns."""
    is_unnamed_index = roles.time == [sheet.time_column] and roles.time[0].isdigit()
    return replace(
        options,
        target=unwrap_single(roles.targets),
        time=options.time if is_unnamed_index else unwrap_single(roles.time) or options.time,
        series=unwrap_single(roles.keys) or options.series,
        **group_covariate_names(rows),
    )


def group_covariate_names(rows: Rows) -> dict[str, Any]:
    """Return the names of the covariates, by the option that selects them."""
    return {
        key: [covariate.name for covariate in rows.covariates if covariate.role == role]
        for key, role in COVARIATE_OPTIONS.items()
    }


def unwrap_single(names: list[str]) -> Any:
    """Return the only element of `names`, a copy if it has several, or None if it is empty."""
    return names[0] if len(names) == 1 else list(names) or None


def summarize_values(sheet: Sheet, rows: Rows, notes: list[str]) -> dict[str, Any]:
    """Return the targets' count of missing values, their mean, and examples of unparsed cells."""
    missing_count, total = 0, 0.0
    missing_cells: dict[str, None] = {}
    for name, values in rows.targets.items():
        is_missing = np.isnan(values)
        if is_missing.all():
            raise UserError(f"{name!r} holds no numbers. Set another data.target.")
        missing_count += int(is_missing.sum())
        total += float(values[~is_missing].sum())
        if is_missing.any() and len(missing_cells) < 10:
            cells = sheet.cells[name][is_missing].dropna().unique()[:10]
            missing_cells |= dict.fromkeys(filter(None, (str(cell).strip()[:40] for cell in cells)))
        if (sentinel := find_sentinel(values)) is not None:
            notes.append(
                f"{name!r} is {sentinel:.10g} in {(values == sentinel).sum()} rows, far from its "
                f"other values. If that means a missing value, set data.missing={sentinel:.10g}."
            )
    mean = total / (len(sheet.cells) * len(rows.targets) - missing_count)
    return {
        "missing": missing_count,
        "mean": float(f"{mean:.10g}"),
        "missing_cells": list(missing_cells)[:10],
    }


def summarize_times(series: list[Series]) -> dict[str, str | None]:
    """Return the first and the last step of all series, as dates if no step has a time of day."""
    spans = [each.times for each in series if each.times is not None]
    if not spans:
        return {"first_time": None, "last_time": None}
    bounds = pd.DatetimeIndex([min(span[0] for span in spans), max(span[-1] for span in spans)])
    is_date = bounds.is_normalized and max(spans, key=len).is_normalized
    first, last = (str(time.date() if is_date else time) for time in bounds)
    return {"first_time": first, "last_time": last}
