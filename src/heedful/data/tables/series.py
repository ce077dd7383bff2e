"""Build the series of a table from its rows and their steps."""

import numpy as np
import pandas as pd

from heedful.data.tables.aggregation import Rows, aggregate_values, find_partial_periods
from heedful.data.tables.calendars import MAX_STEPS
from heedful.data.tables.cells import quote_cells
from heedful.data.tables.grid import Grid
from heedful.data.tables.table import Series, TableOptions
from heedful.errors import UserError


def build_series(
    rows: Rows,
    grid: Grid,
    series_keys: list[dict[str, str]],
    options: TableOptions,
    notes: list[str],
) -> tuple[list[Series], int]:
    """Return a series for each of `series_keys` and target, and the count of steps with no row."""
    steps = grid.step_indices
    row_bounds = np.searchsorted(rows.series_indices, np.arange(len(series_keys) + 1))
    first_steps, last_row_steps = steps[row_bounds[:-1]], steps[row_bounds[1:] - 1]
    pads_with_zeros = options.absent == "zero" and has_common_end(rows, steps, row_bounds)
    skipped_counts = np.zeros(len(series_keys), dtype=int)
    if grid.phases is not None and options.aggregate is not None:
        is_leading = mask_partial_periods(rows, steps, grid.phases, pads_with_zeros, notes)
        skipped_counts = is_leading[row_bounds[:-1]].astype(int)
    table_end = steps[rows.has_value].max(initial=-1)
    last_steps = np.maximum(last_row_steps, table_end) if pads_with_zeros else last_row_steps

    # All series are stored consecutively in one array for each column. A slot is an index in it.
    offsets = np.append(0, np.cumsum(last_steps - first_steps + 1))
    size = int(offsets[-1])
    if size > max(MAX_STEPS / len(rows.targets), 2 * len(steps)):
        raise UserError(
            f"With their gaps, the series have more than {MAX_STEPS:,} steps. Look for an "
            "incorrect date, or set a longer data.frequency with data.aggregate."
        )
    slots = steps + (offsets[:-1] - first_steps)[rows.series_indices]
    is_absent = np.ones(size, dtype=bool)
    is_absent[slots] = False
    labels = ["/".join(keys.values()) for keys in series_keys]
    static_values = get_static_values(rows, labels)
    covariates = {
        covariate: aggregate_values(slots, values, size, "mode" if covariate.categories else "mean")
        for covariate, values in rows.covariates.items()
        if covariate.role != "static"
    }
    first_number, increment = grid.numbering or (0, 1)

    series, empty_names, gap_counts = [], [], np.zeros(len(labels), dtype=int)
    for target, column in rows.targets.items():
        values = aggregate_values(
            slots, column, size, "mean" if options.aggregate == "mean" else "sum"
        )
        for index, label in enumerate(labels):
            name = target if not label else label if len(rows.targets) == 1 else f"{label}/{target}"
            start = offsets[index] + skipped_counts[index]
            first_step = first_steps[index] + skipped_counts[index]
            known = np.flatnonzero(~np.isnan(values[start : offsets[index + 1]]))
            if not len(known):
                empty_names.append(name)
                continue
            # Empty rows extend a series only as far as the table's last value.
            reaches_end = last_steps[index] >= table_end
            length = table_end - first_step + 1 if reaches_end else known[-1] + 1
            span = slice(start, start + length)
            gap_counts[index] = max(gap_counts[index], is_absent[span].sum())
            if options.absent == "zero":
                values[span][is_absent[span]] = 0
            spans = {"past": span, "future": slice(start, offsets[index + 1])}
            future_steps = slice(first_step + length, last_steps[index] + 1)
            has_future = future_steps.start < future_steps.stop
            series.append(
                Series(
                    name,
                    values[span],
                    None if grid.times is None else grid.times[first_step : first_step + length],
                    first_number
                    + increment * (first_step if grid.numbering else skipped_counts[index]),
                    increment,
                    series_keys[index],
                    {each.name: array[spans[each.role]] for each, array in covariates.items()},
                    {key: float(array[index]) for key, array in static_values.items()},
                    grid.times[future_steps] if grid.times is not None and has_future else None,
                )
            )
    if not series:
        raise UserError(f"The table has no complete period of data.frequency={options.frequency}.")
    if empty_names:
        notes.append(f"Left out the series that have no value: {quote_cells(empty_names)}.")
    single_row_labels = [labels[index] for index in np.flatnonzero(np.diff(row_bounds) == 1)]
    if len(labels) > 1 and single_row_labels:
        notes.append(
            f"These series have one row, and may be misspelt: {quote_cells(single_row_labels)}."
        )
    return series, int(gap_counts.sum())


def has_common_end(rows: Rows, steps: np.ndarray, row_bounds: np.ndarray) -> bool:
    """Whether the series share the table's last step, as opposed to each having its own span.

    A series with gaps may have had no event on that step, so it counts as reaching it.
    """
    has_gap = np.append((np.diff(steps) > 1) & (np.diff(rows.series_indices) == 0), False)
    reaches_end = steps >= steps[rows.has_value].max()
    return bool(np.logical_or.reduceat(has_gap | reaches_end, row_bounds[:-1]).mean() >= 0.5)


def mask_partial_periods(
    rows: Rows, steps: np.ndarray, phases: np.ndarray, has_shared_end: bool, notes: list[str]
) -> np.ndarray:
    """Set the targets of partial periods to NaN. Return a mask of the rows in leading ones."""
    indices = np.flatnonzero(rows.has_value)
    series_indices, steps, phases = rows.series_indices[indices], steps[indices], phases[indices]
    is_leading, is_trailing = find_partial_periods(np.zeros_like(steps), steps, phases)
    if series_indices[-1] > 0:
        leading_in_series, trailing_in_series = find_partial_periods(series_indices, steps, phases)
        is_leading |= leading_in_series
        is_trailing |= trailing_in_series & (not has_shared_end)
    for position, is_partial in (("first", is_leading), ("last", is_trailing)):
        if is_partial.any():
            notes.append(f"Left out {is_partial.sum():,} rows of an incomplete {position} period.")
        for values in rows.targets.values():
            values[indices[is_partial]] = np.nan
    mask = np.zeros(len(rows.numbers), dtype=bool)
    mask[indices[is_leading]] = True
    return mask


def get_static_values(rows: Rows, labels: list[str]) -> dict[str, np.ndarray]:
    """Return each static covariate's value for each series. Reject one that varies in a series."""
    static_values = {}
    for covariate, values in rows.covariates.items():
        if covariate.role == "static":
            by_series = pd.Series(values).groupby(rows.series_indices)
            static_values[covariate.name] = by_series.min().to_numpy()
            if (varies := (by_series.max() > by_series.min()).to_numpy()).any():
                label = labels[varies.argmax()] or next(iter(rows.targets))
                raise UserError(
                    f"The static covariate {covariate.name!r} has several values in the series "
                    f"{label!r}. Move it to data.past_covariates or data.future_covariates."
                )
    return static_values
