"""Features that come from the dates: time of day, weekday, time of year and public holidays."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from heedful.data.tables.calendars import DAY, WEEK, YEAR, Calendar
from heedful.data.tables.holidays import find_holidays

HOLIDAY_OFFSETS = np.arange(-14, 11)  # the days around a holiday's first day that get a category
HOLIDAY_SLOTS = 4  # the most holidays that can be near one day
LEAD_UP_DAYS = 10  # for steps of a week or more
YEAR_HARMONICS = 2
MIN_YEARS = 1.9  # with fewer, the time of year would identify each training row


class CalendarFeatures(BaseModel):
    """The features that a model computes from dates."""

    has_hour: bool = False
    has_weekday: bool = False
    has_time_of_year: bool = False
    country: str | None = None
    holiday_names: list[str] = []
    step_days: int = 1  # if above 1, a holiday's features are its shares of the step's days
    is_end_labelled: bool = False  # whether the date of such a step is its last day

    @classmethod
    def choose(
        cls,
        calendar: Calendar,
        times: pd.DatetimeIndex,
        horizon: int,
        has_cycles: bool,
        country: str | None,
    ) -> CalendarFeatures:
        """Return the features for a table's sorted `times`. `has_cycles` is `data.calendar`."""
        step, year_count = calendar.step, (times[-1] - times[0]) / YEAR
        features = cls(
            has_hour=has_cycles and step < DAY and times[-1] - times[0] > WEEK,
            has_weekday=has_cycles and step <= DAY and times[-1] - times[0] > 4 * WEEK,
            has_time_of_year=has_cycles
            and step < WEEK <= horizon * step
            and year_count >= MIN_YEARS,
            country=country,
            step_days=max(round(step / DAY), 1),
            is_end_labelled=calendar.is_end_labelled,
        )
        if country:
            # A name that occurs in one year only is a special day, not an annual holiday.
            years = times[0].year - 2, times[-1].year
            features.holiday_names = [
                name
                for name, dates in find_holidays(country, *years).dates_by_name.items()
                if dates.year.nunique() > 1
            ]
        return features

    @property
    def names(self) -> list[str]:
        """The features in words."""
        flags = {"hour": self.has_hour, "weekday": self.has_weekday}
        flags |= {"time of year": self.has_time_of_year, "holidays": bool(self.country)}
        return [name for name, is_used in flags.items() if is_used]

    @property
    def numeric_count(self) -> int:
        holiday_count = 2 * len(self.holiday_names) if self.step_days > 1 else 0
        return 2 * YEAR_HARMONICS * self.has_time_of_year + holiday_count

    @property
    def category_count(self) -> int:
        holiday_count = 2 + len(self.holiday_names) * len(HOLIDAY_OFFSETS)
        has_daily_holidays = bool(self.country) and self.step_days == 1
        return 24 * self.has_hour + 7 * self.has_weekday + holiday_count * has_daily_holidays

    def encode(self, times: pd.DatetimeIndex) -> tuple[np.ndarray, np.ndarray]:
        """Return `[len(times), columns]` numbers, and category indices from 1, with 0 for none."""
        times = times.tz_localize(None)
        numeric, categorical, first_index = [np.empty((len(times), 0))], [], 1
        if self.has_time_of_year:
            angles = np.outer(times.day_of_year / 365.25, np.arange(1, YEAR_HARMONICS + 1))
            numeric += [np.sin(2 * np.pi * angles), np.cos(2 * np.pi * angles)]
        if self.has_hour:
            categorical.append(first_index + times.hour.to_numpy())
            first_index += 24
        if self.has_weekday:
            categorical.append(first_index + times.day_of_week.to_numpy())
            first_index += 7
        if self.country and self.step_days > 1:
            numeric += self._compute_holiday_shares(times.normalize())
        elif self.country:
            indices = self._index_holidays(times.normalize())
            categorical.append(np.where(indices < 0, 0, first_index + indices))
        categories = np.column_stack([np.empty((len(times), 0), int), *categorical])
        return np.column_stack(numeric).astype(np.float32), categories.astype(np.int32)

    def _get_holiday_days(self, days: pd.DatetimeIndex) -> list[np.ndarray]:
        """Return the day numbers of each holiday in the years of `days` and the adjacent ones."""
        assert self.country
        holidays = find_holidays(self.country, days.min().year - 1, days.max().year + 1)
        return [
            _to_day_numbers(holidays.dates_by_name.get(name, days[:0]))
            for name in self.holiday_names
        ]

    def _index_holidays(self, days: pd.DatetimeIndex) -> np.ndarray:
        """Return each day's type, then its (holiday, offset) pairs, as indices; -1 for none."""
        assert self.country
        holidays = find_holidays(self.country, days.min().year - 1, days.max().year + 1)
        day_types = np.select(
            [days.isin(holidays.days_off), days.isin(holidays.extra_workdays)], [0, 1], -1
        )
        numbers = _to_day_numbers(days)
        pairs = np.full((len(days), HOLIDAY_SLOTS + len(self.holiday_names)), -1)
        for column, dates in enumerate(self._get_holiday_days(days)):
            first_days = _get_first_days(dates)
            # The first holiday whose last offset is not before the day.
            position = np.searchsorted(first_days + HOLIDAY_OFFSETS[-1], numbers)
            offsets = numbers - np.append(first_days, np.iinfo(np.int32).max)[position]
            indices = 2 + column * len(HOLIDAY_OFFSETS) + offsets - HOLIDAY_OFFSETS[0]
            pairs[:, column] = np.where(offsets >= HOLIDAY_OFFSETS[0], indices, -1)
        return np.column_stack([day_types, np.sort(pairs)[:, -HOLIDAY_SLOTS:]])

    def _compute_holiday_shares(self, days: pd.DatetimeIndex) -> list[np.ndarray]:
        """Return, for each holiday, the share of its days and of its lead-up in each step."""
        starts = _to_day_numbers(days) - (self.step_days - 1) * self.is_end_labelled
        shares = []
        for dates in self._get_holiday_days(days):
            first_days = _get_first_days(dates)
            lead_up = np.add.outer(first_days, np.arange(-LEAD_UP_DAYS, 0)).ravel()
            for numbers in (dates, np.sort(lead_up)):
                counts = np.diff(
                    np.searchsorted(numbers, [starts, starts + self.step_days]), axis=0
                )
                shares.append(counts[0] * len(first_days) / max(len(numbers), 1))
        return shares


def _to_day_numbers(days: pd.DatetimeIndex) -> np.ndarray:
    return days.to_numpy().astype("datetime64[D]").astype(np.int64)


def _get_first_days(day_numbers: np.ndarray) -> np.ndarray:
    """Return the first day of each run of consecutive days."""
    return day_numbers[np.diff(day_numbers, prepend=-np.inf) > 1]
