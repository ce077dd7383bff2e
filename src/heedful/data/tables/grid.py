"""Infer the calendar of a table's dates, and assign each row to a step."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from heedful.data.tables.calendars import (
    DAY,
    HOUR,
    WEEK,
    YEAR,
    Calendar,
    localize_times,
    parse_frequency,
)
from heedful.data.tables.holidays import find_workday_holidays
from heedful.errors import UserError

MAX_HOLIDAY_LENGTH = 21 * DAY
MIN_DATES_TO_INFER = 5
COMMON_STEPS = pd.to_timedelta(
    [f"{n}{unit}" for unit in ("s", "min") for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [f"{n}h" for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)]
)
MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]


@dataclass
class Grid:
    """The steps that all series of a table share."""

    step_indices: np.ndarray  # for each row
    times: pd.DatetimeIndex | None = None  # for each step
    calendar: Calendar | None = None
    numbering: tuple[float, float] | None = None  # of a numeric time column: start and increment
    phases: np.ndarray | None = None  # with data.frequency: each row's offset in its period, 0 to 1


def align_to_grid(
    row_times: pd.DatetimeIndex,
    series_indices: np.ndarray,
    frequency: str | None,
    skip_holidays: bool,
    notes: list[str],
    known_calendar: Calendar | None = None,
    country: str | None = None,
) -> Grid:
    """Assign rows, which are sorted by series and then by time, to the steps of one calendar.

    `known_calendar` is used if there are too few dates to infer one, and they are near its steps.
    A business calendar is closed on the holidays of `country` that usually have no rows.
    """
    codes, distinct = pd.factorize(row_times, sort=True)
    distinct = pd.DatetimeIndex(distinct)
    local_times = distinct.tz_localize(None)
    utc_times = distinct.tz_convert(None) if distinct.tz else local_times
    if frequency is None:
        # Across a daylight saving change, days are even in local time and hours are even in UTC.
        is_daily = local_times.normalize().is_unique or len(set(local_times[:200].time)) == 1
        gaps = np.diff((local_times if is_daily else utc_times).to_numpy()[codes])
        gaps = gaps[(np.diff(series_indices) == 0) & (gaps > np.timedelta64(0, "us"))]
        is_short = len(distinct) < MIN_DATES_TO_INFER or not len(gaps)
        if known_calendar and is_short and has_plausible_gaps(known_calendar, gaps):
            calendar = known_calendar
        else:
            calendar = infer_calendar(local_times, pd.Series(gaps))
    elif str(frequency).lower() in ("w", "weekly") and local_times.day_of_week.nunique() == 1:
        calendar = Calendar(format_frequency(WEEK, local_times))
    else:
        calendar = parse_frequency(frequency)

    times, phases = utc_times if calendar.uses_elapsed_time else local_times, None
    if frequency is None:
        steps = round_to_steps(times, calendar)
        if moved_count := int((steps != times).sum()):
            notes.append(f"Moved {moved_count} dates to the nearest step of {calendar.frequency}.")
    else:
        steps, phases = assign_periods(times, local_times, calendar)
        phases = phases.astype(np.float32)[codes] if steps.has_duplicates else None
        if calendar.frequency == "B":
            calendar = replace(calendar, open_times=pd.to_timedelta(range(5), unit="D"))
    step_times = calendar.get_steps_between(steps.min(), steps.max())
    if calendar.open_times is not None:
        observed = steps.unique().sort_values()
        step_times = step_times.union(observed)
        # With six or seven open days, keeping the weekly period intact matters more than holidays.
        if skip_holidays and calendar.open_times.days.nunique() <= 5:
            step_times, holidays = remove_holidays(step_times, observed)
            calendar = replace(calendar, holidays=holidays)
            if country and calendar.country is None:
                open_holidays = find_workday_holidays(country, observed)
                calendar = replace(calendar, country=country, open_holidays=open_holidays)
    step_indices = step_times.get_indexer(steps)[codes]
    if distinct.tz and calendar.uses_elapsed_time:
        step_times = step_times.tz_localize("UTC").tz_convert(distinct.tz)
    elif distinct.tz:
        step_times = localize_times(step_times, distinct.tz)
    return Grid(step_indices, step_times, calendar, phases=phases)


def has_plausible_gaps(calendar: Calendar, gaps: np.ndarray) -> bool:
    """Return whether the shortest of `gaps` is one step of `calendar`, or a long weekend."""
    return not len(gaps) or 0.8 < gaps.min() / calendar.step.to_numpy() < 5


def infer_calendar(times: pd.DatetimeIndex, gaps: pd.Series) -> Calendar:
    """Infer a calendar from the sorted, distinct `times`, and the `gaps` within each series."""
    if gaps.empty:
        raise UserError("No series has two different dates. Check data.time and data.series.")
    return (
        infer_fiscal_calendar(times)
        or infer_monthly_calendar(times, gaps)
        or infer_business_calendar(times, gaps)
        or infer_fixed_calendar(times, gaps)
    )


def infer_fiscal_calendar(times: pd.DatetimeIndex) -> Calendar | None:
    """Detect months, quarters or years that consist of whole weeks, as in a 4-5-4 calendar."""
    lengths = np.diff(times) / WEEK.to_numpy()
    is_whole_weeks = len(lengths) > 2 and lengths.min() >= 4 and not (lengths % 1).any()
    if not is_whole_weeks or not 1 < lengths.max() / lengths.min() <= 1.5:
        return None
    frequency = {13: "4W", 12: "ME", 11: "ME", 4: "QE", 1: "YE"}.get(
        round(YEAR / WEEK / lengths.mean())
    )
    return Calendar(frequency, fiscal_dates=times) if frequency else None


def infer_monthly_calendar(times: pd.DatetimeIndex, gaps: pd.Series) -> Calendar | None:
    """Detect half months, months, quarters or years, and the day on which their dates lie."""
    is_15th = times.day == 15
    if 13 * DAY <= get_median(gaps) <= 17 * DAY and 0 < is_15th.sum() < len(times):
        for frequency, is_boundary in (("SMS", times.is_month_start), ("SME", times.is_month_end)):
            if (is_15th | is_boundary).all():
                return Calendar(frequency)
    is_fixed_length = len(gaps) > 3 and gaps.min() < 360 * DAY and not (gaps % gaps.min()).any()
    if get_median(gaps) < 27 * DAY or (is_fixed_length and times.day.nunique() > 2):
        return None
    months = np.unique(times.year * 12 + times.month)
    month_count = max(1, int(np.gcd.reduce(np.diff(months))))
    at_end = bool(times.day.min() > 24 and (times.day.nunique() > 1 or times.day[0] > 27))
    near_start = times.day.max() < 10 and times.day.nunique() > 1
    near_end = at_end and not times.is_month_end.all()
    is_business = bool(times.day_of_week.max() < 5 and (near_start or near_end))
    unit, size = next((u, n) for u, n in (("Y", 12), ("Q", 3), ("M", 1)) if month_count % n == 0)
    frequency = f"{month_count // size}{'B' * is_business}{unit}{'E' if at_end else 'S'}"
    if size > 1:
        frequency += "-" + MONTHS[(times[0].month - 1) % size + (12 - size if at_end else 0)]
    day = 1 if at_end or is_business else min(28, int(np.bincount(times.day).argmax()))
    return Calendar(to_offset(frequency).freqstr, day_offset=(day - 1) * DAY)


def infer_business_calendar(times: pd.DatetimeIndex, gaps: pd.Series) -> Calendar | None:
    """Detect a week with closed days or hours, such as trading days or a shop's opening hours."""
    midnights = times.normalize()
    days, times_of_day = midnights.unique(), (times - midnights).unique().sort_values()
    # Sparse or jittered dates also skip steps, but not the same ones on each day.
    if get_median(gaps) > DAY or len(days) < 3 or len(times) < 0.7 * len(days) * len(times_of_day):
        return None
    week_count = (days[-1] - days[0]) / WEEK
    counts = np.bincount(days.day_of_week, minlength=7)
    if week_count >= 3 and counts.max() >= 0.6 * week_count:
        weekdays = np.flatnonzero(counts > 0.2 * counts.max())  # ignores a rare working Sunday
    else:
        skips_weekend = days.isocalendar().week.nunique() > 1 and not counts[5:].any()
        weekdays = np.arange(5 if skips_weekend else 7)
    offsets = np.add.outer(weekdays * DAY.to_numpy(), times_of_day.to_numpy())
    open_times, is_intraday = pd.TimedeltaIndex(offsets.ravel()), len(times_of_day) > 1
    if week_count >= 3 and is_intraday:  # some weekdays close early
        observed = times - midnights + pd.to_timedelta(times.day_of_week, unit="D")
        open_times = open_times[open_times.isin(observed)]
    step = gaps.mode()[0] if is_intraday else DAY
    if len(open_times) * step >= WEEK:
        return None
    daily_frequency = "B" if list(weekdays) == [*range(5)] else "C"
    return Calendar(format_frequency(step, times) if is_intraday else daily_frequency, open_times)


def infer_fixed_calendar(times: pd.DatetimeIndex, gaps: pd.Series) -> Calendar:
    """Infer steps of one length, allowing for absent rows and clock jitter."""
    step = gaps.min()
    if (gaps % step).any() or (gaps == step).mean() < 0.1:
        step = get_median(gaps)
        closest = min(COMMON_STEPS, key=lambda each: abs(each / step - 1))
        if (gaps == step).mean() < 0.9 and abs(closest / step - 1) < 0.1:
            step = closest
        elif (gaps == step).mean() < 0.5:
            step = pd.Timedelta(microseconds=float(f"{step / pd.Timedelta('1us'):.2g}"))
        ratios = gaps.to_numpy() / step.to_numpy()
        if (np.abs(ratios - np.maximum(1, ratios.round())) < 0.3).mean() < 0.8:
            raise UserError(
                f"The dates are unevenly spaced, from {gaps.min()} to {gaps.max()} apart. For "
                "transactions, set a step such as data.frequency=D data.aggregate=sum (or count); "
                "for measurements, data.aggregate=mean. If each row is one period, set "
                "data.time=none."
            )
    return Calendar(format_frequency(step, times))


def get_median(gaps: pd.Series) -> pd.Timedelta:
    """Return the lower median, which is always an element of `gaps`."""
    return pd.Timedelta(gaps.quantile(0.5, interpolation="lower"))


def format_frequency(step: pd.Timedelta, times: pd.DatetimeIndex) -> str:
    """Return the pandas alias of `step`. Weeks are anchored on the modal weekday of `times`."""
    if not step % WEEK:
        weekday = int(np.bincount(times.day_of_week).argmax())
        return pd.offsets.Week(step // WEEK, weekday=weekday).freqstr
    return (to_offset(step) if step % DAY else pd.offsets.Day(step.days)).freqstr


def round_to_steps(times: pd.DatetimeIndex, calendar: Calendar) -> pd.DatetimeIndex:
    """Return the nearest step of `calendar` for each of `times`."""
    offset, step = to_offset(calendar.frequency), calendar.step
    if calendar.open_times is not None or calendar.fiscal_dates is not None:
        return times
    if not isinstance(offset, pd.offsets.Tick | pd.offsets.Day | pd.offsets.Week):
        days = times.normalize()
        if offset.rule_code.startswith("SM"):
            return days
        month_starts = days - pd.to_timedelta(days.day - 1, unit="D")
        return pd.DatetimeIndex(list(map(offset.rollforward, month_starts))) + calendar.day_offset
    # The grid has the modal phase or, if no phase has a majority, the circular mean phase.
    origin = times[0].normalize()
    shares = ((times - origin) % step).value_counts(normalize=True)
    phase = pd.Timedelta(shares.index[0])
    if shares.iloc[0] < 0.5:
        mean = np.exp(2j * np.pi * (shares.index.to_numpy() / step.to_numpy())) @ shares.to_numpy()
        resolution = DAY if step > DAY else HOUR if step == DAY else step / 4
        phase = resolution * round(np.angle(mean) / (2 * np.pi) * (step / resolution))
    if isinstance(offset, pd.offsets.Week):
        phase = offset.rollforward(origin + phase.floor("D")) - origin + phase % DAY
    origin += phase
    return origin + pd.TimedeltaIndex((times - origin + step / 2) // step * step.to_numpy())


def assign_periods(
    times: pd.DatetimeIndex, local_times: pd.DatetimeIndex, calendar: Calendar
) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """Return each time's period, labelled as `resample` labels it, and its phase from 0 to 1."""
    offset, step = to_offset(calendar.frequency), calendar.step
    if calendar.uses_elapsed_time:
        origin = times[0] - (local_times[0] - local_times[0].normalize())
        labels = origin + pd.TimedeltaIndex((times - origin) // step * step.to_numpy())
        return labels, np.asarray((times - labels) / step)
    first_day, last_day = times.min().normalize(), times.max().normalize()
    is_end_labelled = calendar.is_end_labelled
    first_label = (
        offset.rollforward(first_day) - offset if is_end_labelled else offset.rollback(first_day)
    )
    labels = calendar.get_steps_between(first_label, last_day + 2 * offset)
    edges = labels + DAY * int(is_end_labelled)
    indices = edges.searchsorted(times, side="right") - 1
    phases = (times - edges[indices]) / (edges[indices + 1] - edges[indices])
    return labels[indices + is_end_labelled], np.asarray(phases)


def remove_holidays(
    step_times: pd.DatetimeIndex, observed: pd.DatetimeIndex
) -> tuple[pd.DatetimeIndex, tuple[int, ...]]:
    """Remove short closures of all series. Also return the dates that are closed every year."""
    days, open_days = step_times.normalize(), observed.normalize().unique()
    next_open = open_days.searchsorted(days)
    closure_lengths = open_days[next_open] - open_days[np.maximum(next_open - 1, 0)]
    is_holiday = ~days.isin(open_days) & (closure_lengths <= MAX_HOLIDAY_LENGTH)
    is_first_step = ~days.duplicated()
    month_days = (days.month * 100 + days.day)[is_first_step].to_numpy()
    by_month_day = pd.Series(is_holiday[is_first_step]).groupby(month_days)
    is_annual = by_month_day.all() & (by_month_day.size() >= 3)
    return step_times[~is_holiday], tuple(is_annual.index[is_annual])


def align_numbers(numbers: np.ndarray, notes: list[str]) -> Grid:
    """Return the grid of a time column that holds step numbers or seconds instead of dates."""
    distinct, ranks = np.unique(numbers, return_inverse=True)
    if len(distinct) > 1:
        steps = (distinct - distinct[0]) / np.diff(distinct).min()
        if np.allclose(steps, steps.round(), rtol=0, atol=0.01) and steps[-1] < 10 * len(steps):
            numbering = distinct[0], (distinct[-1] - distinct[0]) / steps[-1].round()
            return Grid(steps.round().astype(np.int64)[ranks], numbering=numbering)
        notes.append("The times are unevenly spaced numbers, so they only determine the row order.")
    return Grid(ranks)
