"""Dates and calendars: past and future steps equal those that pandas generates."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from heedful.data.tables import TableOptions, read_table
from heedful.errors import UserError


def read_dates(dates, **options):
    """Read a table with these dates, whose value in each row is the row index."""
    frame = pd.DataFrame(dates if isinstance(dates, dict) else {"date": dates})
    return read_table(frame.assign(y=np.arange(len(frame))), TableOptions(target="y", **options))


def assert_steps(table, dates, future=()):
    (series,) = table.series
    assert list(series.times) == list(dates)
    assert series.values.tolist() == list(range(len(dates)))
    assert list(table.get_future_steps(series, len(future))) == list(future)


@pytest.mark.parametrize(
    ("frequency", "date_format"),
    [("D", each) for each in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%Y.%m.%d", "%d-%b-%y"]]
    + [("D", each) for each in ["%B %d, %Y", "%a, %d %b %Y", "%Y年%m月%d日", "%d%b%Y"]]
    + [("MS", each) for each in ["%Y年%m月", "%Y%m", "%b-%y", "%B %Y", "%m/%Y", "%YM%m", "%Y.%m"]]
    + [("MS", "%d/%m/%Y"), ("MS", "%m/%d/%Y"), ("YS", "%Y"), ("YS", "%Y年"), ("W-MON", "%G-W%V")]
    + [("h", each) for each in ["%m/%d/%Y %I:%M %p", "%Y%m%d%H", "%Y%m%d%H%M", "%Y-%m-%dT%H:%M"]]
    + [("h", "%Y年%m月%d日%H时"), ("min", "%Y年%m月%d日 %H时%M分"), ("s", "%d.%m.%Y %H.%M.%S")],
)
def test_date_formats(frequency, date_format):
    dates = pd.date_range("1998-01-14", periods=30, freq=frequency)
    assert_steps(read_dates([d.strftime(date_format) for d in dates]), dates)


@pytest.mark.parametrize(
    "date_format", ["{y}Q{q}", "Q{q} {y}", "{y}-q{q}", "{y}年第{q}季度", "{y}{q}"]
)
def test_quarters(date_format):
    dates = pd.date_range("2020", periods=9, freq="QS")
    table = read_dates([date_format.format(y=date.year, q=date.quarter) for date in dates[:8]])
    assert_steps(table, dates[:8], dates[8:])
    assert table.season == 4


def test_unix_time_and_serial_days():
    dates = pd.date_range("2024-01-01", periods=30, freq="h")
    for unit in ("s", "ms", "ns"):
        assert_steps(read_dates({"timestamp": dates.as_unit(unit).asi8}), dates)
    assert_steps(read_dates(45292 + np.arange(30) / 24), dates)


def test_dates_in_several_columns():
    months = pd.date_range("2020", periods=30, freq="MS")
    assert_steps(read_dates({"Year": months.year, "Month": months.month}), months)
    assert_steps(read_dates({"month": months.month_name(), "year": months.year}), months)
    assert_steps(read_dates({"年": months.year[::3], "季度": months.quarter[::3]}), months[::3])
    hours = pd.date_range("2020", periods=60, freq="h")
    assert_steps(
        read_dates({p: getattr(hours, p) for p in ("year", "month", "day", "hour")}), hours
    )
    assert_steps(read_dates({"Date": hours.date, "Time": hours.time}), hours)
    assert_steps(read_dates({"Date": hours.normalize(), "hr": hours.hour}), hours)


def test_ambiguous_format_requires_the_option():
    cells = [f"{day:02}/02/2024" for day in range(1, 11)]
    with pytest.raises(UserError, match=r"date_format=%d/%m/%Y or data\.date_format=%m/%d/%Y"):
        read_dates(cells)
    days = pd.date_range("2024-02-01", periods=10)
    assert_steps(read_dates(cells, date_format="%d/%m/%Y"), days)
    assert_steps(read_dates(days.astype(str), date_format="%d/%m/%Y"), days)
    assert read_dates(cells, date_format="%m/%d/%Y").frequency == "MS"


def test_date_format_may_omit_time_of_day_and_century():
    hours = pd.date_range("2024-02-01", periods=50, freq="h")
    assert_steps(read_dates(hours.strftime("%d/%m/%Y %H:%M"), date_format="%d/%m/%Y"), hours)
    months = pd.date_range("1968", periods=24, freq="MS")
    assert_steps(read_dates(months.strftime("%b-%y"), date_format="%b-%y"), months)


def test_dates_without_a_year_are_rejected():
    with pytest.raises(UserError, match="may lack a year"):
        read_dates(pd.date_range("2024", periods=25).strftime("%b-%d"))


def test_months_as_decimals():
    months = pd.date_range("2020", periods=24, freq="MS")
    assert_steps(read_dates({"月份": months.strftime("%Y.%m").astype(float)}), months)


def test_one_format_must_fit_every_row():
    with pytest.raises(UserError, match="01/15/2024"):
        read_dates(["13/01/2024", "14/01/2024", "01/15/2024", "16/01/2024"])


def test_time_none_ignores_invalid_dates():
    cells = [f"1-{month:02}" for month in range(1, 13)]
    with pytest.raises(UserError, match=r"data\.time=none"):
        read_dates({"Month": cells})
    assert read_dates({"Month": cells}, time="none").series[0].values.tolist() == list(range(12))


SEASONS = {"s": 60, "15min": 96, "h": 24, "6h": 4, "D": 7, "B": 5, "W-WED": 52, "2W-SUN": 26}
SEASONS |= {"28D": 13, "SMS": 24, "MS": 12, "ME": 12, "BME": 12, "BMS": 12, "QS": 4, "QE": 4}
SEASONS |= {"QE-JAN": 4, "2QS": 2, "YS": 1, "YE": 1, "YE-JUN": 1, "5YS": 1}


@pytest.mark.parametrize("frequency", SEASONS)
@settings(derandomize=True, deadline=None, max_examples=5)
@given(
    day=st.integers(0, 3000),
    rows=st.integers(24, 60),
    zone=st.sampled_from([None, "Europe/Berlin"]),
)
def test_future_steps_equal_date_range(frequency, day, rows, zone):
    start = pd.Timestamp("1996-01-01") + pd.Timedelta(days=day)
    dates = pd.date_range(start, periods=rows + 8, freq=frequency, tz=zone)
    table = read_dates(dates[:rows])
    assert_steps(table, dates[:rows], dates[rows:])
    assert table.season == SEASONS[frequency]


@pytest.mark.parametrize("frequency", ["h", "D", "W", "ME", "QS"])
def test_absent_steps_are_nan(frequency):
    dates = pd.date_range("2020-01-01", periods=12, freq=frequency)
    (series,) = read_dates(dates.delete([2, 7])).series
    assert list(series.times) == list(dates)
    assert_array_equal(series.values, [0, 1, np.nan, 2, 3, 4, 5, np.nan, 6, 7, 8, 9])


def test_mid_month_dates():
    dates = pd.date_range("2020", periods=14, freq="MS") + pd.Timedelta(days=14)
    assert_steps(read_dates(dates[:12]), dates[:12], dates[12:])


def test_holidays_are_skipped_and_fixed_ones_recur():
    days = pd.bdate_range("2018-01-02", "2023-12-27")
    days = days[~days.strftime("%m%d").isin(["0101", "1225"]) & (days != "2021-04-02")]
    table = read_dates(days[:-3])
    assert_steps(table, days[:-3], days[-3:])
    assert (table.frequency, table.season) == ("B", 5)


def test_long_closure_is_a_gap():
    assert (
        read_dates(pd.bdate_range("2020", periods=300).delete(range(100, 140))).reading["gaps"]
        == 40
    )


def test_six_day_week():
    days = pd.bdate_range("2024-01-01", periods=50, freq="C", weekmask="1111110")
    table = read_dates(days[:40])
    assert_steps(table, days[:40], days[40:])
    assert table.season == 6


@pytest.mark.parametrize("days", [4, 30])
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_closed_hours(days, zone):
    times_of_day = ["10:30", "11:30", "14:00", "15:00"]
    open_days = pd.bdate_range("2024-03-06", periods=days + 3)
    bars = pd.DatetimeIndex(
        [f"{day.date()} {time}" for day in open_days for time in times_of_day], tz=zone
    )
    table = read_dates(bars[:-11])
    assert_steps(table, bars[:-11], bars[-11:])
    assert table.season == 4


@pytest.mark.parametrize("start", ["2024-03-28", "2024-10-24"])
def test_daylight_saving_time(start):
    hours = pd.date_range(start, periods=120, freq="h", tz="Europe/Berlin")
    assert_steps(read_dates(hours[:60]), hours[:60], hours[60:])
    assert_steps(read_dates(hours[:110]), hours[:110], hours[110:])
    assert_steps(read_dates(hours[:110].astype(str)), hours[:110], hours[110:])
    days = pd.date_range(start, periods=9, tz="Europe/Berlin")
    assert_steps(read_dates(days.astype(str)), days.tz_localize(None))


@pytest.mark.parametrize(("frequency", "seconds"), [("10s", 1), ("5min", 20), ("D", 3000)])
def test_clock_jitter(frequency, seconds):
    steps = pd.date_range("2024-01-01 12:00", periods=200, freq=frequency)
    jitter = np.random.default_rng(0).integers(-seconds, seconds + 1, 200)
    assert_steps(read_dates(steps + pd.to_timedelta(jitter, unit="s")), steps)


def test_uneven_dates_need_a_frequency():
    dates = pd.Timestamp("2024") + pd.to_timedelta(np.arange(40) ** 3, unit="min")
    with pytest.raises(UserError, match=r"data\.frequency=D data\.aggregate=sum"):
        read_dates(dates)
    assert read_dates(dates, frequency="M", aggregate="sum").frequency == "ME"


@pytest.mark.parametrize("date_format", ["%G%V", "%G-%V", "W%V %G", "%G年第%V周"])
def test_week_numbers(date_format):
    weeks = pd.date_range("2020-10-05", periods=73, freq="W-MON")
    assert_steps(read_dates(weeks[:70].strftime(date_format)), weeks[:70], weeks[70:])


def test_week_53_in_a_year_of_sunday_weeks():
    table = read_dates({"year": [2014] * 3 + [2015] * 2, "week": [51, 52, 53, 1, 2]})
    assert_steps(table, pd.date_range("2014-12-14", periods=5, freq="W"))


@pytest.mark.parametrize(
    ("frequency", "date_format", "template"),
    [
        ("h", "%d.%m.%Y %H:%M", "{} - {}"),
        ("15min", "%d/%m/%Y %H:%M:%S", "{} (CET) - {} (CET)"),
        ("W", "%Y-%m-%d", "{}/{}"),
        ("W", "%Y年%m月%d日", "{}至{}"),
        ("W", "%b %d, %Y", "{} to {}"),
    ],
)
def test_interval_is_dated_by_its_start(frequency, date_format, template):
    bounds = pd.date_range("2023-02-19", periods=31, freq=frequency)
    cells = [template.format(*pair) for pair in pairwise(bounds.strftime(date_format))]
    assert_steps(read_dates(cells), bounds[:-1])


def test_interval_in_a_time_column():
    hours = pd.date_range("2023-02-19", periods=50, freq="h")
    intervals = hours.strftime("%H:%M-") + hours.shift().strftime("%H:%M")
    assert_steps(read_dates({"day": hours.date, "slot": intervals}), hours)


def test_era_years():
    days = pd.date_range("2019-04-29", periods=4)
    assert_steps(read_dates(["H31.4.29", "平成31年4月30日", "令和元年5月1日", "R1.5.2"]), days)


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Europe/London", "Asia/Shanghai", "Australia/Sydney"]
)
@pytest.mark.parametrize("keeps_zone", [False, True])
def test_trading_days_exported_in_utc(zone, keeps_zone):
    days = pd.bdate_range("2021-09-01", periods=205)
    utc_times = days[:200].tz_localize(zone).tz_convert("UTC" if keeps_zone else None)
    assert_steps(read_dates(utc_times.astype(str)), days[:200], days[200:])


@pytest.mark.parametrize("aggregate", [None, "sum"])
@pytest.mark.parametrize(
    ("zone", "start"), [("Europe/Berlin", "2023-10-28"), ("America/Chicago", "2023-11-04")]
)
@pytest.mark.parametrize("frequency", ["h", "15min"])
def test_repeated_autumn_hour_is_averaged(zone, start, frequency, aggregate):
    times = pd.date_range(start, periods=200, freq=frequency, tz=zone).tz_localize(None)
    (series,) = read_dates(
        {"date": times, "sky": ["sun", "rain"] * 100}, aggregate=aggregate
    ).series
    expected = pd.Series(range(200), times).groupby(level=0).mean()
    assert list(series.times) == list(expected.index)
    assert_array_equal(series.values, expected)


@pytest.mark.parametrize("aggregate", [None, "sum"])
@pytest.mark.parametrize(("weeks", "season"), [([4, 5, 4] * 4, 12), ([13] * 4, 4), ([4] * 13, 13)])
def test_fiscal_periods_of_whole_weeks(weeks, season, aggregate):
    lengths = np.tile(weeks, 4)
    lengths[2 * season - 1] += 1  # the second year has 53 weeks
    dates = pd.Timestamp("2019-02-02") + pd.to_timedelta(lengths.cumsum(), unit="W")
    table = read_dates(dates[:-3], aggregate=aggregate)
    assert_steps(table, dates[:-3], dates[-3:])
    assert table.season == season
