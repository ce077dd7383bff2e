"""The public holidays of a country, from the `holidays` package."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy import holidays

from heedful.errors import UserError

MAX_YEARS = 300


class Holidays(NamedTuple):
    dates_by_name: dict[str, pd.DatetimeIndex]  # the holidays themselves, without substitute days
    days_off: pd.DatetimeIndex  # with the days that are observed instead
    extra_workdays: pd.DatetimeIndex  # weekend days that are worked in exchange


@lru_cache(maxsize=16)
def find_holidays(code: str, first_year: int, last_year: int) -> Holidays:
    """Return the holidays of `code`: a country such as CN, or a subdivision such as DE-BY."""
    country, _, subdivision = code.upper().partition("-")
    years = range(max(first_year, last_year - MAX_YEARS), last_year + 1)
    # The names would otherwise depend on the user's locale.
    options = {"subdiv": subdivision or None, "years": years, "language": "en_US"}
    try:
        nominal, observed = (
            holidays.country_holidays(country, observed=value, **options) for value in (False, True)
        )
    except NotImplementedError, TypeError:
        raise UserError(
            f"data.holidays={code} is not known. Use a country code such as CN or US, or a "
            "subdivision such as DE-BY."
        ) from None
    pairs = [(name, date) for date in sorted(nominal) for name in nominal.get_list(date)]
    dates_by_name = {
        name: pd.DatetimeIndex([date for other, date in pairs if other == name])
        for name in sorted({name for name, _ in pairs})
    }
    workdays = pd.DatetimeIndex(sorted(observed.weekend_workdays))
    return Holidays(dates_by_name, pd.DatetimeIndex(sorted(observed)), workdays)


def find_workday_holidays(code: str, observed_times: pd.DatetimeIndex) -> tuple[str, ...]:
    """Return the names of the holidays that usually have a row in `observed_times`."""
    days = observed_times.normalize().unique()
    names = []
    for name, dates in find_holidays(code, days[0].year, days[-1].year).dates_by_name.items():
        is_relevant = (dates >= days[0]) & (dates <= days[-1])
        dates = dates[is_relevant & dates.day_of_week.isin(days.day_of_week)]
        if len(dates) and dates.isin(days).mean() > 0.5:
            names.append(name)
    return tuple(names)


def mask_closed_days(code: str, open_names: tuple[str, ...], times: pd.DatetimeIndex) -> np.ndarray:
    """Return a mask of the `times` on days off, except for the holidays in `open_names`."""
    calendar = find_holidays(code, times[0].year, times[-1].year)
    closed = calendar.days_off
    for name in calendar.dates_by_name.keys() & set(open_names):
        closed = closed.difference(calendar.dates_by_name[name])
    return times.normalize().isin(closed)
