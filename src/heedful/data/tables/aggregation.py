"""Combine the rows that share a step, and decide what a step without a row means."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from heedful.data.tables.calendars import HOUR
from heedful.data.tables.dates import is_clock_change
from heedful.data.tables.grid import Grid
from heedful.data.tables.table import Covariate, TableOptions
from heedful.errors import UserError


@dataclass
class Rows:
    """A table's parsed rows. The functions here need them sorted by series, then by time."""

    numbers: pd.Index  # the row numbers that the user sees
    series_indices: np.ndarray
    times: pd.Index | None
    targets: dict[str, np.ndarray]
    covariates: dict[Covariate, np.ndarray]

    def select(self, indices: np.ndarray) -> None:
        """Keep only the rows at `indices`, in that order. Columns are copied one at a time."""
        self.numbers, self.series_indices = self.numbers[indices], self.series_indices[indices]
        self.times = None if self.times is None else self.times[indices]
        for name, values in self.targets.items():
            self.targets[name] = values[indices]
        for covariate, values in self.covariates.items():
            self.covariates[covariate] = values[indices]

    @property
    def has_value(self) -> np.ndarray:
        """A mask of the rows in which any target has a value."""
        return reduce(np.logical_or, (~np.isnan(values) for values in self.targets.values()))


def check_rows(rows: Rows, grid: Grid, options: TableOptions, notes: list[str]) -> None:
    """Reject rows that share a step without data.aggregate, and a row far from all others."""
    jumps = np.where(np.diff(rows.series_indices) == 0, np.diff(grid.step_indices), 1)
    if not len(jumps):
        return

    def describe_pair(index: int) -> str:
        pair = f"Rows {rows.numbers[index]} and {rows.numbers[index + 1]}"
        if rows.times is None:
            return pair
        return f"{pair} ({' and '.join(map(str, rows.times[index : index + 2].unique()))})"

    index = int(jumps.argmax())
    is_isolated = index in (0, len(jumps) - 1)
    max_jump = max(100, len(rows.numbers) * (1 if is_isolated else 10))
    if jumps[index] > max_jump and options.frequency is None:
        raise UserError(
            f"{describe_pair(index)} are {jumps[index]:,} steps apart, with no row between. "
            "Correct the date or, if it is right, confirm the step with data.frequency."
        )
    duplicates = np.flatnonzero(jumps == 0)
    if not len(duplicates) or rows.times is None:
        return
    is_moved = rows.times[duplicates] != rows.times[duplicates + 1]
    if is_moved.any() and options.frequency is None and options.aggregate != "mean":
        index = int(duplicates[is_moved][0])
        raise UserError(
            f"{describe_pair(index)} fall on the same step, because the times "
            "are unevenly spaced. If each row is one period, set data.time=none. For "
            "measurements, set data.aggregate=mean; for transactions, data.frequency and "
            "data.aggregate=sum."
        )
    if options.aggregate is not None:
        notes.append(f"Took the {options.aggregate} of the rows on each step.")
        return
    values = next(iter(rows.targets.values()))
    # Summing would double a row that was exported twice, or one that was revised.
    is_log = (
        len(duplicates) > len(jumps) / 50 and (values[duplicates] != values[duplicates + 1]).any()
    )
    advice = (
        "If a column identifies the series, set data.series=NAME. Otherwise set data.aggregate=sum "
        "for transactions, count for their number, or mean for repeated measurements."
        if is_log
        else "Delete the incorrect row, or set data.aggregate=mean to average them. If a column "
        "identifies the series, set data.series=NAME."
    )
    raise UserError(f"{describe_pair(int(duplicates[0]))} fall on the same step. {advice}")


def merge_repeated_hour(rows: Rows, grid: Grid, notes: list[str]) -> None:
    """Replace the two rows for each time in the hour that repeats in autumn by their mean.

    A step of an hour or less then has its usual length, and the daily period stays in local time.
    """
    if rows.times is None or grid.calendar is None or grid.calendar.step > HOUR:
        return
    is_repeated = (rows.times[1:] == rows.times[:-1]) & (np.diff(rows.series_indices) == 0)
    first = np.flatnonzero(is_repeated)
    if not len(first) or (np.diff(first) == 1).any() or not is_clock_change(rows.times[first]):
        return
    notes.append(
        f"Averaged the hour that repeats when clocks go back, at {rows.times[int(first[0])]}."
    )
    for values in rows.targets.values():
        pair = values[first], values[first + 1]
        values[first] = (np.fmin(*pair) + np.fmax(*pair)) / 2  # fmin and fmax skip NaN
    is_kept = np.append(True, ~is_repeated)
    rows.select(is_kept)
    grid.step_indices = grid.step_indices[is_kept]
    grid.phases = None if grid.phases is None else grid.phases[is_kept]


def check_absent_rows(rows: Rows, gap_count: int) -> None:
    """Ask for data.absent if the targets look like counts whose zero rows were left out."""
    for name, column in rows.targets.items() if gap_count else ():
        values = column[~np.isnan(column)]
        if not len(values) or values.min() <= 0 or (values % 1).any():
            continue
        # A few gaps among values far above zero are missing measurements.
        if values.min() <= max(5, np.median(values) / 10) or gap_count > len(values) / 20:
            raise UserError(
                f"{name!r} holds counts and no zeros, and steps with no row ({gap_count:,}). Set "
                "data.absent=zero if nothing happened on those steps, or data.absent=missing if "
                "their values are unknown."
            )


def find_partial_periods(
    group_indices: np.ndarray, step_indices: np.ndarray, phases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows in each group's first and last period, if that period is partial.

    A first period is partial if its rows start later in the period than those of the other
    periods do, and a last period if its rows end earlier.
    """
    grouped = pd.Series(phases).groupby([group_indices, step_indices])
    period_indices = grouped.ngroup().to_numpy()
    start_margins, end_margins = grouped.min(), 1 - grouped.max()
    groups = start_margins.index.get_level_values(0)

    def find_outliers(margins: np.ndarray, is_boundary: np.ndarray) -> np.ndarray:
        if is_boundary.all():
            return np.zeros(len(phases), dtype=bool)
        median, upper, maximum = np.quantile(margins[~is_boundary], [0.5, 0.9, 1])
        # The tolerance of 0.02 covers the different lengths of months.
        limit = min(maximum, upper + 2 * (upper - median)) + 0.02
        return (is_boundary & (margins > limit))[period_indices]

    return (
        find_outliers(start_margins.to_numpy(), ~groups.duplicated(keep="first")),
        find_outliers(end_margins.to_numpy(), ~groups.duplicated(keep="last")),
    )


def aggregate_values(slots: np.ndarray, values: np.ndarray, size: int, method: str) -> np.ndarray:
    """Return the "sum", "mean" or "mode" of `values` in each of `size` slots; NaN for no value."""
    is_known = ~np.isnan(values)
    slots, values = slots[is_known], values[is_known]
    result = np.full(size, np.nan, dtype=values.dtype)
    if (slots[1:] != slots[:-1]).all():
        result[slots] = values
    elif method == "mode":
        counts = pd.DataFrame({"slot": slots, "value": values}).value_counts()
        modes = counts.reset_index().drop_duplicates("slot")
        result[modes["slot"]] = modes["value"]
    else:
        combined = pd.Series(values).groupby(slots).agg(method)
        result[combined.index] = combined
    return result
