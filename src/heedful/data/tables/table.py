"""The options and the result of `read_table`."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from heedful.data.tables.calendars import Calendar

ColumnSelection = str | int | list[str | int] | None
CovariateRole = Literal["future", "past", "static"]


@dataclass(frozen=True)
class TableOptions:
    """The user's `data.<name>` keys. An option that is None is inferred from the table."""

    target: ColumnSelection = None
    time: ColumnSelection = None
    series: ColumnSelection = None
    frequency: str | None = None
    aggregate: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    missing: str | float | list[str | float] | None = None
    date_format: str | None = None
    decimal: str | None = None
    absent: str | None = None
    future_covariates: ColumnSelection = None
    past_covariates: ColumnSelection = None
    static_covariates: ColumnSelection = None
    holidays: str | None = None


@dataclass(frozen=True)
class Covariate:
    """A column that is an input of the forecast."""

    name: str
    role: CovariateRole
    categories: tuple[str, ...] | None = None  # if categorical: the sorted labels; values index it


@dataclass
class Series:
    """One time series, with one element for each step of the grid, oldest first.

    The arrays in `covariates` are float32, with NaN for a missing value, and start at the same
    step as `values`. A past covariate has the length of `values`. A future covariate continues
    to the series' last row.
    """

    name: str
    values: np.ndarray  # float64; NaN for a missing value
    times: pd.DatetimeIndex | None
    first_number: float = 0  # without dates: the number of the first step, and the increment
    number_increment: float = 1
    keys: dict[str, str] = field(default_factory=dict)  # the label in each data.series column
    covariates: dict[str, np.ndarray] = field(default_factory=dict)  # future and past, by name
    static_covariates: dict[str, float] = field(default_factory=dict)
    future_times: pd.DatetimeIndex | None = None  # the dates after `times`, where they are known
    had_negative_value: bool = False  # in earlier steps that `select_steps` has dropped

    def get_step_numbers(self, start: int, stop: int) -> pd.Index:
        """Return the numbers of the steps at indices `start` to `stop`, exclusive."""
        numbers = self.first_number + self.number_increment * np.arange(start, stop)
        is_integer = self.first_number % 1 == self.number_increment % 1 == 0
        return pd.Index(numbers.astype(np.int64) if is_integer else numbers.round(12))

    @property
    def steps(self) -> pd.Index:
        """The date of each value or, without dates, its step number."""
        return self.get_step_numbers(0, len(self.values)) if self.times is None else self.times

    def from_first_value(self) -> Series:
        """Return the series without its leading NaNs, which forward filling cannot replace."""
        return self.select_steps(int(np.isnan(self.values).argmin()), len(self.values))

    def extend(self, steps: pd.Index, values: np.ndarray | float) -> Series:
        """Return the series with `values` on the `steps` that follow it."""
        return replace(
            self,
            values=np.append(self.values, np.broadcast_to(values, len(steps))),
            times=None if self.times is None else pd.DatetimeIndex(self.times.append(steps)),
            future_times=None if self.future_times is None else self.future_times[len(steps) :],
        )

    def select_steps(self, start: int, stop: int) -> Series:
        """Return the steps from `start` to `stop`. Later dates and covariates become its future."""
        if (start, stop) == (0, len(self.values)):
            return self
        future_times = self.future_times
        if self.times is not None and stop < len(self.values):
            later = [] if future_times is None else [future_times]
            future_times = pd.DatetimeIndex(self.times[stop:].append(later))
        return replace(
            self,
            values=self.values[start:stop],
            times=None if self.times is None else self.times[start:stop],
            first_number=self.first_number + self.number_increment * start,
            covariates={name: values[start:] for name, values in self.covariates.items()},
            future_times=future_times,
            had_negative_value=self.had_negative_value or bool((self.values[:start] < 0).any()),
        )


@dataclass
class Table:
    """The series of one file, and how it was read."""

    series: list[Series]
    frequency: str | None  # a pandas alias; None without dates
    season: int  # the main seasonal period, in steps; 1 if there is none
    options: TableOptions  # with the inferred columns, to read newer data in the same way
    reading: dict[str, Any]  # the summary that `heedful inspect` prints
    calendar: Calendar | None = field(default=None, repr=False)
    covariates: list[Covariate] = field(default_factory=list)

    def get_future_steps(self, series: Series, step_count: int) -> pd.Index:
        """Return the `step_count` dates after `series` or, without dates, the step numbers."""
        if series.times is None or self.calendar is None:
            return series.get_step_numbers(len(series.values), len(series.values) + step_count)
        known = series.future_times
        if known is None or not len(known):
            return self.calendar.get_steps_after(series.times[-1], step_count)
        if len(known) >= step_count:
            return known[:step_count]
        return known.append(self.calendar.get_steps_after(known[-1], step_count - len(known)))

    def list_future_steps(self, step_count: int) -> list[pd.Index]:
        """Return `get_future_steps` of each series. Series with the same end share the result."""
        by_end: dict[object, pd.Index] = {}
        result = []
        for index, series in enumerate(self.series):
            key = index if series.times is None else series.times[-1]
            if key not in by_end:
                by_end[key] = self.get_future_steps(series, step_count)
            result.append(by_end[key])
        return result


def collect_steps(all_steps: list[pd.Index]) -> pd.Index:
    """Return the sorted union of `all_steps`. Indexes with equal ends and length count once."""
    distinct = list({(steps[0], steps[-1], len(steps)): steps for steps in all_steps}.values())
    return distinct[0].append(distinct[1:]).unique().sort_values()


def fit_length(values: np.ndarray, length: int) -> np.ndarray:
    """Truncate `values` to `length`, or pad it with NaN."""
    if len(values) >= length:
        return values[:length]
    return np.concatenate([values, np.full(length - len(values), np.nan, values.dtype)])
