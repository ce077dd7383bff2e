"""Calendars: the dates of a table's steps, past and future."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from heedful.data.tables.holidays import mask_closed_days
from heedful.errors import UserError

MAX_STEPS = 30_000_000
MAX_SEASON = 1440  # the minutes in a day
HOUR, DAY, WEEK = pd.Timedelta(hours=1), pd.Timedelta(days=1), pd.Timedelta(days=7)
YEAR = pd.Timedelta(days=365.25)
STEPS_PER_YEAR = {"SM": 24, "M": 12, "Q": 4, "Y": 1}
ALIASES = {"m": "ME", "q": "QE", "y": "YE", "a": "YE", "t": "min", "h": "h", "s": "s", "d": "D"}
ALIASES |= {"w": "W", "b": "B", "hourly": "h", "daily": "D", "weekly": "W", "monthly": "MS"}
ALIASES |= {"quarterly": "QS", "yearly": "YS"}


@dataclass(frozen=True, eq=False)
class Calendar:
    """A pandas frequency alias, and the irregularities that an alias cannot express."""

    frequency: str
    open_times: pd.TimedeltaIndex | None = None  # business steps, as offsets from Monday 00:00
    day_offset: pd.Timedelta = DAY * 0  # added to the alias's dates: 14 days for every 15th
    holidays: tuple[int, ...] = ()  # closed every year, as 1225 for 25 December
    fiscal_dates: pd.DatetimeIndex | None = None  # the known steps, if periods are whole weeks
    country: str | None = None  # if set, its days off are closed
    open_holidays: tuple[str, ...] = ()  # the names of the country's holidays that are not

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, which `from_dict` reads."""
        return {
            "frequency": self.frequency,
            "open_times": None if self.open_times is None else list(self.open_times.astype(str)),
            "country": self.country,
            "open_holidays": list(self.open_holidays),
            "day_offset": self.day_offset.days,
            "holidays": [int(month_day) for month_day in self.holidays],
            "fiscal_dates": None
            if self.fiscal_dates is None
            else list(map(str, self.fiscal_dates)),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Calendar:
        """Build a calendar from the result of `to_dict`. Only `frequency` is required."""
        open_times, fiscal_dates = values.get("open_times"), values.get("fiscal_dates")
        return cls(
            values["frequency"],
            pd.TimedeltaIndex(open_times) if open_times else None,
            values.get("day_offset", 0) * DAY,
            tuple(values.get("holidays", ())),
            pd.DatetimeIndex(fiscal_dates) if fiscal_dates else None,
            values.get("country"),
            tuple(values.get("open_holidays", ())),
        )

    @property
    def step(self) -> pd.Timedelta:
        """The length of a step; for months, quarters and years, the mean length."""
        offset = to_offset(self.frequency)
        if isinstance(offset, pd.offsets.Tick):
            return pd.Timedelta(offset)
        if match := re.match(r"B?(SM|M|Q|Y)", offset.rule_code):
            return YEAR / STEPS_PER_YEAR[match[1]] * offset.n
        return (WEEK if offset.rule_code.startswith("W") else DAY) * offset.n

    @property
    def uses_elapsed_time(self) -> bool:
        """Whether a step is a fixed duration. Otherwise steps follow local time."""
        return self.open_times is None and self.step < DAY

    @property
    def is_end_labelled(self) -> bool:
        """Whether pandas dates a period of this frequency by its last day."""
        return bool(re.match(r"W|[A-Z]+E\b", to_offset(self.frequency).rule_code))

    @property
    def season(self) -> int:
        """The main seasonal period in steps, or 1 if there is none."""
        if self.open_times is not None:
            steps_per_day = int(np.bincount(self.open_times.days).max())
            return steps_per_day if steps_per_day > 1 else len(self.open_times)
        if self.step >= WEEK:
            return max(1, round(YEAR / self.step))
        if self.frequency == "B":
            return 5
        for period in (DAY, HOUR, pd.Timedelta(minutes=1), WEEK):
            if not period % self.step and 1 < period // self.step <= MAX_SEASON:
                return period // self.step
        return 1

    def get_steps_between(self, first: pd.Timestamp, last: pd.Timestamp) -> pd.DatetimeIndex:
        """Return the steps from `first`, which is a step, to `last`. Both are timezone-naive."""
        week_count = (last - first) // WEEK + 2
        step_count = (
            (last - first) / self.step
            if self.open_times is None
            else week_count * len(self.open_times)
        )
        if step_count > MAX_STEPS:
            raise UserError(
                f"From {first} to {last} there are more than {MAX_STEPS:,} steps of "
                f"{self.frequency}. Look for an incorrect date, or set a longer data.frequency."
            )
        if self.fiscal_dates is not None:
            steps = extend_fiscal_dates(self.fiscal_dates, self.season, last)
        elif self.open_times is not None:
            first_monday = first.normalize() - first.weekday() * DAY
            mondays = pd.date_range(first_monday, periods=week_count, freq="7D").to_numpy()
            steps = pd.DatetimeIndex(np.add.outer(mondays, self.open_times.to_numpy()).ravel())
        else:
            bounds = first - self.day_offset, last - self.day_offset
            return pd.date_range(*bounds, freq=self.frequency, unit="us") + self.day_offset
        return steps[(steps >= first) & (steps <= last)].as_unit("us")

    def get_steps_after(self, last: pd.Timestamp, step_count: int) -> pd.DatetimeIndex:
        """Return the `step_count` steps that follow the step `last`, in its time zone."""
        if self.uses_elapsed_time:
            return pd.date_range(last, periods=step_count + 1, freq=self.frequency)[1:]
        start = last.tz_localize(None)
        if self.open_times is not None:
            week_count = 2 * step_count // len(self.open_times) + 4
            dates = self.get_steps_between(start, start + WEEK * week_count)
            dates = dates[~(dates.month * 100 + dates.day).isin(self.holidays)]
            if self.country:
                dates = dates[~mask_closed_days(self.country, self.open_holidays, dates)]
        elif self.fiscal_dates is not None:
            dates = self.get_steps_between(start, start + 2 * step_count * self.step)
        else:
            first = start - self.day_offset
            dates = pd.date_range(first, periods=step_count + 1, freq=self.frequency)
            dates += self.day_offset
        return localize_times(dates[dates > start][:step_count], last.tz)


def extend_fiscal_dates(
    dates: pd.DatetimeIndex, periods_per_year: int, last: pd.Timestamp
) -> pd.DatetimeIndex:
    """Append whole years to `dates` until `last`. Taking minimum lengths omits the 53rd week."""
    lengths = pd.Series(np.diff(dates))
    year = lengths.groupby((lengths.index - len(lengths)) % periods_per_year).min().to_numpy()
    year_count = max(0, (last - dates[-1]) // year.sum() + 1)
    future_dates = dates[-1] + pd.TimedeltaIndex(np.tile(year, year_count).cumsum())
    return pd.DatetimeIndex(dates.append(future_dates))


def localize_times(local_times: pd.DatetimeIndex, timezone: object) -> pd.DatetimeIndex:
    """Attach `timezone`, taking an ambiguous time as daylight saving time."""
    is_dst = np.ones(len(local_times), dtype=bool)
    return local_times.tz_localize(timezone, ambiguous=is_dst, nonexistent="shift_forward")


def parse_frequency(frequency: str) -> Calendar:
    """Parse data.frequency. Aliases that pandas 3 removed, such as M and H, are accepted."""
    text = str(frequency).strip()
    unit = text.lstrip("0123456789")
    try:
        with warnings.catch_warnings(action="ignore"):
            offset = to_offset(text.removesuffix(unit) + ALIASES.get(unit.lower(), unit))
        if offset.n < 1 or not re.fullmatch(
            r"B?(SM|M|Q|Y)[SE].*|W-.*|[BDhs]|min|ms|us", offset.rule_code
        ):
            raise ValueError
        calendar = Calendar(offset.freqstr)
        if calendar.step > 100 * YEAR:
            raise ValueError
    except ValueError, OverflowError:
        raise UserError(
            f"data.frequency={frequency} is not known. Try 15min, h, D, B (weekdays), W, MS "
            "(months), QS or YS."
        ) from None
    return calendar
