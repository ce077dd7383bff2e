"""A business calendar skips a country's holidays in the future too."""

import pandas as pd
import pytest

from heedful.data.tables import TableOptions, read_table
from heedful.data.tables.calendars import Calendar
from heedful.data.tables.holidays import find_holidays
from heedful.errors import UserError


def list_next_days(days, country, count):
    table = read_table(pd.DataFrame({"date": days, "price": 1.5}), TableOptions(holidays=country))
    calendar = Calendar.from_dict(table.calendar.to_dict())
    return calendar.get_steps_after(days[-1], count).strftime("%m-%d").tolist()


def test_trading_days_skip_the_spring_festival():
    days = pd.bdate_range("2024-01-01", "2025-01-24")
    days = days.difference(find_holidays("CN", 2024, 2025).days_off)
    assert list_next_days(days, "CN", 3) == ["01-27", "02-05", "02-06"]


def test_a_holiday_that_has_rows_stays_open():
    thanksgiving = pd.to_datetime(["2023-11-23"])
    days = pd.bdate_range("2023-09-01", "2024-10-11").difference(thanksgiving)
    next_days = list_next_days(days, "US", 60)
    assert "12-25" in next_days and "11-28" not in next_days


def test_an_unknown_country_is_refused():
    with pytest.raises(UserError, match="holidays=XX is not known"):
        find_holidays("XX", 2024, 2024)
