"""Append the rows of a newer table to a run's context."""

from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.tables import Covariate, Series, Table
from heedful.data.tables.table import fit_length


def join_tables(context: Table, table: Table, max_gap: int) -> Table:
    """Return the series of `table`, each preceded by the earlier rows that `context` has of it.

    A series is joined if it starts inside its context, or at most `max_gap` steps after it.
    """
    if context.calendar is None or table.calendar is None:
        return _join_numbered_tables(context, table)
    is_zero = table.options.absent == "zero" or (
        table.options.absent is None and table.options.aggregate in ("sum", "count")
    )
    covariates = _merge_categories(context.covariates, table.covariates)
    earlier = {x.name: _relabel(x, context.covariates, covariates) for x in context.series}
    result, timezone = [], table.series[0].steps[0].tz
    for series in table.series:
        series = _relabel(series, table.covariates, covariates)
        if (before := earlier.pop(series.name, None)) and before.steps[0].tz is not None:
            before = _convert_timezone(before, timezone) if timezone else None
        elif timezone:
            before = None
        if before and before.steps[0] < series.steps[0]:
            gap = _get_gap(context, before, series.steps[0], max_gap)
            if gap is not None:
                series = _concatenate(before.extend(gap, 0 if is_zero else np.nan), series)
        result.append(series)

    # In a log of new events, a series without a row had no event.
    first_time = min(series.steps[0] for series in table.series)
    last_time = max(series.steps[-1] for series in table.series)
    for series in earlier.values() if is_zero else ():
        if (series.steps[0].tz is None) == (timezone is None) and series.steps[-1] < first_time:
            gap = _get_gap(context, series, last_time + pd.Timedelta(1, "us"), 100 * max_gap)
            result += [] if gap is None else [series.extend(gap, 0)]
    is_joined = sum(len(x.values) for x in result) > sum(len(x.values) for x in table.series)
    calendar = context.calendar if is_joined else table.calendar
    return replace(table, series=result, calendar=calendar, covariates=covariates)


def _join_numbered_tables(context: Table, table: Table) -> Table:
    """Join the series whose step numbers start inside their context, or directly after it."""
    covariates = _merge_categories(context.covariates, table.covariates)
    earlier, result = {series.name: series for series in context.series}, []
    for series in table.series:
        series, before = _relabel(series, table.covariates, covariates), earlier.get(series.name)
        if before and before.times is None and series.times is None:
            length = (series.first_number - before.first_number) / before.number_increment
            if 0 < round(length) <= len(before.values) and np.isclose(length, round(length)):
                series = _concatenate(_relabel(before, context.covariates, covariates), series)
        result.append(series)
    return replace(table, series=result, covariates=covariates)


def _convert_timezone(series: Series, timezone: str) -> Series:
    times, future_times = (
        None if x is None else x.tz_convert(timezone) for x in (series.times, series.future_times)
    )
    return replace(series, times=times, future_times=future_times)


def _get_gap(
    context: Table, series: Series, time: pd.Timestamp, max_gap: int
) -> pd.DatetimeIndex | None:
    """Return the steps between the end of `series` and `time`, or None if over `max_gap`."""
    for step_count in (1, max_gap + 1):  # the first is faster, and usually enough
        steps = pd.DatetimeIndex(context.get_future_steps(series, step_count))
        if steps[-1] >= time:
            return steps[steps < time]
    return None


def _concatenate(earlier: Series, later: Series) -> Series:
    """Return `later`, preceded by the steps of `earlier` that lie before it."""
    count = int((earlier.steps < later.steps[0]).sum())
    times, future_times = later.times, later.future_times
    if earlier.times is not None and later.times is not None:
        times = pd.DatetimeIndex(earlier.times[:count].append(later.times))
    covariates = {}
    for name, values in later.covariates.items():
        known = earlier.covariates.get(name, values[:0])
        # The context's plan still holds for the steps that `later` does not reach.
        covariates[name] = np.concatenate(
            [fit_length(known, count), values, known[count + len(values) :]]
        )
    return replace(
        later,
        values=np.concatenate([earlier.values[:count], later.values]),
        times=times,
        future_times=future_times,
        first_number=earlier.first_number,
        number_increment=earlier.number_increment,
        covariates=covariates,
        had_negative_value=earlier.had_negative_value,
    )


def _merge_categories(earlier: list[Covariate], later: list[Covariate]) -> list[Covariate]:
    """Return the covariates of `later`, with the categories of `earlier` added."""
    known = {covariate.name: covariate.categories or () for covariate in earlier}
    return [
        replace(x, categories=tuple(sorted({*x.categories, *known.get(x.name, ())})))
        if x.categories
        else x
        for x in later
    ]


def _relabel(series: Series, source: list[Covariate], target: list[Covariate]) -> Series:
    """Convert the category indices in `series` from those of `source` to those of `target`."""
    old_categories = {covariate.name: covariate.categories for covariate in source}
    covariates, static = dict(series.covariates), dict(series.static_covariates)
    for covariate in target:
        name, labels = covariate.name, old_categories.get(covariate.name)
        if labels and covariate.categories and labels != covariate.categories:
            indices = np.append(np.searchsorted(covariate.categories, labels), np.nan)
            values = static if covariate.role == "static" else covariates
            values[name] = indices.astype(np.float32)[
                np.nan_to_num(values[name], nan=-1).astype(int)
            ]
    return replace(series, covariates=covariates, static_covariates=static)
