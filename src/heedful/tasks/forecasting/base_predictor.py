"""What trained and pretrained forecasters share: a table in, a frame of future steps out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heedful.console import log
from heedful.data.tables import Series, Table, TableOptions, read_table
from heedful.data.tables.calendars import Calendar
from heedful.errors import UserError
from heedful.system.memory import reuse_freed_memory
from heedful.system.spin_wait import limit_spin_wait
from heedful.tasks.forecasting.context import truncate_table
from heedful.tasks.forecasting.data.alignment import Alignment
from heedful.tasks.forecasting.frames import build_forecast_frame
from heedful.tasks.forecasting.intervals import Forecast
from heedful.tasks.forecasting.metadata import Intervals
from heedful.tasks.forecasting.totals import sum_forecasts

type Source = pd.DataFrame | pd.Series | str | PathLike[str] | None
TOTAL_NAME = "total"
MAX_NAMED_SERIES = 20


def read_source(
    source: Source,
    defaults: TableOptions,
    options: Mapping[str, Any],
    calendar: Calendar | None = None,
) -> Table:
    """Read a data frame or a file with `options`, and with `defaults` for those that are None."""
    names = [field.name for field in fields(TableOptions)]
    if unknown := options.keys() - names:
        raise UserError(f"{min(unknown)} is no option. These are: {', '.join(names)}.")
    if isinstance(source, pd.Series):  # its name and its index replace the named columns
        source, defaults = source.to_frame(), replace(defaults, target=None, time=None, series=None)
    assert source is not None
    table = read_table(
        source if isinstance(source, pd.DataFrame) else Path(source),
        replace(defaults, **{key: value for key, value in options.items() if value is not None}),
        calendar,
    )
    for note in table.reading["notes"]:
        log.info(note)
    return table


class BasePredictor(ABC):
    """A subclass reads a table's context, and predicts the distribution of its next steps."""

    @property
    @abstractmethod
    def method(self) -> str:
        """The methods that make the forecast, in words."""

    @property
    def intervals(self) -> Intervals:
        """The calibration. The default assumes that the errors of all series move together."""
        return Intervals()

    @abstractmethod
    def read_context(
        self, frame: Source = None, horizon: int | None = None, **options: Any
    ) -> Table:
        """Return the last rows of the series in `frame` that have not ended."""

    @abstractmethod
    def predict_table(
        self, table: Table, horizon: int | None, levels: Sequence[float], fast: bool
    ) -> tuple[Forecast, list[np.ndarray]]:
        """Return the forecast of each series, and its `[series, horizon]` quantiles at `levels`."""

    def forecast(
        self,
        frame: Source = None,
        *,
        horizon: int | None = None,
        quantiles: Sequence[float] = (),
        total: bool = False,
        fast: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Forecast the steps after a data frame or a file; by default, after the training data.

        The columns are `time`, `series`, `forecast` (the expected value), `median`, the bounds of
        the 80% and 95% intervals, each of `quantiles`, and the series' key columns. `total` adds
        the sum over series. `fast` runs Chronos-2 in int8. `options` are the `data.*` keys that
        say how to read the table, as in `encoding="gbk"`.
        """
        table = self.read_context(frame, horizon, **options)
        return self.forecast_table(table, horizon, quantiles, total, fast)

    @reuse_freed_memory()
    def forecast_table(
        self,
        table: Table,
        horizon: int | None = None,
        quantiles: Sequence[float] = (),
        total: bool = False,
        fast: bool = False,
    ) -> pd.DataFrame:
        """Forecast the steps after `table`, which is a result of `read_context`."""
        levels = np.ravel(quantiles).tolist()
        if invalid := [level for level in levels if not 0 < level < 1]:
            raise UserError(f"A quantile must lie between 0 and 1, as 0.05 does; not {invalid[0]}.")
        if total:
            _check_total(table)
        limit_spin_wait()
        forecast, values = self.predict_table(table, horizon, levels, fast)
        steps = table.list_future_steps(forecast.mean.shape[1])
        columns = dict(zip(levels, values, strict=True))
        frame = build_forecast_frame(forecast, table.series, np.arange(len(steps)), columns)
        if total:
            forecast = sum_forecasts(forecast, self.intervals)
            series = [Series(TOTAL_NAME, np.empty(0), None)]
            columns = {level: forecast.get_quantile(level) for level in levels}
            rows = build_forecast_frame(forecast, series, np.arange(1), columns)
            frame, steps = pd.concat([frame, rows], ignore_index=True), [*steps, steps[0]]
        frame.insert(0, "time", steps[0].append(steps[1:]))
        return frame

    @staticmethod
    def check_horizon(horizon: int, max_horizon: int) -> None:
        """Raise `UserError` unless `horizon` is an integer from 1 to `max_horizon`."""
        if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= max_horizon:
            raise UserError(
                f"This model's horizon must be an integer from 1 to {max_horizon:,}, not {horizon}."
            )

    @staticmethod
    def select_context(alignment: Alignment, row_count: int) -> Table:
        """Return the last `row_count` rows of the active series, and name those that have ended."""
        if ended := list(alignment.ended_series.items()):
            names = ", ".join(f"{name!r} ({date})" for name, date in ended[:MAX_NAMED_SERIES])
            if len(ended) > MAX_NAMED_SERIES:
                names += f" and {len(ended) - MAX_NAMED_SERIES:,} more"
            log.warning(f"Left out the series that ended before the others: {names}.")
        return truncate_table(replace(alignment.table, series=alignment.active_series), row_count)


def sum_series(series: Sequence[Series]) -> Series:
    """Return the sum of `series`, which end on the same step. A missing value counts as 0."""
    longest = max(series, key=lambda each: len(each.values))
    values = np.zeros(len(longest.values))
    for each in series:
        values[-len(each.values) :] += np.nan_to_num(each.values)
    return replace(longest, name=TOTAL_NAME, values=values)


def _check_total(table: Table) -> None:
    if any(series.name == TOTAL_NAME for series in table.series):
        raise UserError(f"The table has a series named {TOTAL_NAME!r}, so no total can be added.")
    if len({series.steps[-1] for series in table.series}) > 1:
        raise UserError("A total needs series that end on the same step, and these do not.")
