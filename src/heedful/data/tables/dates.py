"""Parse a column of cells as dates. One format must match the whole column."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from heedful.data.tables.calendars import DAY, HOUR, WEEK
from heedful.data.tables.cells import ERA_OFFSETS, ERA_YEAR, MONTH, WEEKDAY, normalize_cells
from heedful.errors import UserError

# Substitutions, applied in order, that reduce the many notations to the few in DATE_FORMATS.
TIMESTAMP_SUBSTITUTIONS = [
    (r" ?\([a-z]{3,4}\)| [a-z]{1,2}[eds]t$", ""),  # a time zone abbreviation, such as CEST
    (r"^([^:]+) - (\d\d?:[\d:]+)$", r"\1 \2"),
    (r"^(.*\d{4}.*?)(?: [-–] | to | ?[~至] ?)\S.*$", r"\1"),  # an interval becomes its start
    (r"^(\d{4}-[^/]+)/\d{4}-.*$", r"\1"),
    (rf"^'|^{WEEKDAY},? |\(?(?:星期|周)[一二三四五六日天]\)?", ""),
    (r"(上午|下午) ?([\d:]+)$", r" \2 \1"),
    ("上午", "am"),
    ("下午", "pm"),
    (r"[时点]$", ":00"),
    (r"[时点分](\d)", r":\1"),
    (r"[日号일分秒]", " "),
    (r"(\d)t(\d)", r"\1 \2"),
    (r"^(\d{8}) ?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8}) ?(\d\d)(\d\d)", r"\1 \2:\3"),
    (r"^(\d{8}) ?(\d\d)$", r"\1 \2:00"),
    (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    (r" (\d\d?) ?([ap]m)$", r" \1:00 \2"),
    (r"^(\d+)\.0$", r"\1"),
]
DATE_SUBSTITUTIONS = [
    (f"^{ERA_YEAR}", lambda match: str(ERA_OFFSETS[match[1]] + int(match[2].replace("元", "1")))),
    (r"(\d)(?:st|nd|rd|th)", r"\1"),
    (rf"({MONTH})", lambda match: f"-{match[1][:3]}-"),
    (r"第?([1-4一二三四])季度?", lambda match: f"q{'1234一二三四'.index(match[1]) % 4 + 1}"),
    (r"第?(\d\d?)周", r"w\1"),
    (r"^(q[1-4]|w\d\d?)\W*(\d{4})$", r"\2\1"),
    (r"^(\d{4})[\W年]*q([1-4])$", lambda match: f"{match[1]}-{3 * int(match[2]) - 2}"),
    (r"^(\d{4})\W*m?(\d\d)$", r"\1-\2"),
    (r"^(\d{4})m(\d)$", r"\1-\2"),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"[-/., 年月년월]+", "-"),
    (r"^-|-$", ""),
]
DATE_FORMATS = ["%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"]
DATE_FORMATS += ["%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y"]
DATE_FORMATS += ["%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b", "%b-%y", "%y-%b", "%Y"]
# The groups are the date, the time of day, am or pm, and the UTC offset.
TIMESTAMP = (
    r"^(.*?)(?:[ ,]+(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(z|utc|gmt|[-+][\d:]{2,5})?)?$"
)
MAX_TWO_DIGIT_YEAR = 2045  # "49" is 1949


def parse_times(column: pd.Series, date_format: str | None, notes: list[str]) -> pd.DatetimeIndex:
    """Return a timestamp for each cell, or NaT where the column's format does not match."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column).as_unit("us")
    codes, distinct = pd.factorize(column, use_na_sentinel=False)  # long tables repeat their dates
    cells = pd.Series(distinct, name=column.name)
    times = None if date_format is None else parse_with_format(cells, str(date_format))
    if times is None:
        times = parse_iso(cells)
    if times is None:
        times = parse_serial_numbers(cells, notes)
    if times is None:
        times = parse_timestamps(normalize_cells(cells), notes)
    return times.as_unit("us")[codes]


def parse_with_format(cells: pd.Series, date_format: str) -> pd.DatetimeIndex | None:
    """Parse with data.date_format. Return None for ISO dates, as in a file that was saved again."""
    if "%" not in date_format:
        raise UserError("data.date_format takes strftime codes, as in data.date_format=%d/%m/%Y.")
    try:
        times = apply_format(cells.astype("str").str.strip(), date_format)
    except (ValueError, re.error) as error:
        raise UserError(f"Cannot use data.date_format={date_format}: {error}.") from None
    if count_valid(times) < len(cells) / 2:  # the format may omit the time of day
        times = max(
            times, parse_timestamps(normalize_cells(cells), [], date_format), key=count_valid
        )
    return None if times.isna().all() and parse_iso(cells) is not None else times


def parse_iso(cells: pd.Series) -> pd.DatetimeIndex | None:
    """Parse ISO 8601, which is pandas' fastest path. Return None for any other format."""
    text = cells.astype("str")
    if text.str.match(r"\d{4}[-/]\d\d?[-/]\d").mean() > 0.5:
        with suppress(ValueError):
            text = text.where(text.str.match(r"\s*\d"))  # pandas would accept "today"
            return pd.DatetimeIndex(pd.to_datetime(text, format="ISO8601"))
    return None


def parse_serial_numbers(cells: pd.Series, notes: list[str]) -> pd.DatetimeIndex | None:
    """Parse spreadsheet day numbers, Unix time in any unit, or quarters such as 20241."""
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    if numbers.notna().mean() <= 0.5:
        return None
    median = numbers.median()
    numbers = numbers.where(numbers.between(median / 10, median * 4))
    if numbers.min() > 10_000 and numbers.max() < 70_000:
        if numbers.max() < 21_000 and set(numbers.dropna() % 10) == {1, 2, 3, 4}:
            quarters = normalize_cells(cells).str.replace(r"^(\d{4})(\d).*", r"\1q\2", regex=True)
            return parse_dates(quarters, notes)
        notes.append(f"Read {cells.name!r} as a spreadsheet's day numbers.")
        return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
    for scale in (1, 1e3, 1e6, 1e9):
        if 3e8 < median / scale < 1.98e9:  # 1979 to 2032; larger numbers look like 2024013123
            notes.append(f"Read {cells.name!r} as Unix time, in UTC.")
            return pd.DatetimeIndex(pd.to_datetime((numbers * (1e6 / scale)).round(), unit="us"))
    return None


def parse_timestamps(
    text: pd.Series, notes: list[str], date_format: str | None = None
) -> pd.DatetimeIndex:
    """Parse any other notation. The date, time of day and UTC offset are parsed separately."""
    for pattern, replacement in TIMESTAMP_SUBSTITUTIONS:
        text = text.str.replace(pattern, replacement, regex=True).str.strip()
    date_text, time_text, meridiem, offset_text = (
        text.str.replace(TIMESTAMP, rf"\{group}", regex=True) for group in range(1, 5)
    )
    codes, distinct = pd.factorize(date_text)
    cells = pd.Series(distinct, name=text.name)
    dates = apply_format(cells, date_format) if date_format else parse_dates(cells, notes)
    local_times = dates[codes]

    codes, distinct = pd.factorize(time_text)
    distinct = distinct.str.replace(",", ".").str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    time_of_day = pd.to_timedelta(distinct.where(distinct != "", "0:00:00"), errors="coerce")[codes]
    afternoon = pd.to_timedelta((meridiem == "pm") * 12, unit="h")
    time_of_day = time_of_day.where(meridiem == "", time_of_day % (12 * HOUR) + afternoon)
    local_times += time_of_day
    # With a single time of day, offsets differ only by daylight saving time: keep the dates.
    if (offset_text == "").all() or time_of_day[local_times.notna()].nunique() <= 1:
        return local_times
    codes, offsets = pd.factorize(offset_text.str.replace(r"^(z|utc|gmt)$", "+00", regex=True))
    reference = "2000-01-01T00:00"
    midnights = pd.to_datetime(reference + offsets, format="ISO8601", utc=True, errors="coerce")
    to_utc = pd.DatetimeIndex(midnights.where(offsets != "")) - pd.Timestamp(reference, tz="UTC")
    times = (local_times + to_utc[codes]).tz_localize("UTC")
    if times.isna().all():
        return times
    last_offset = offsets[int(codes[times.argmax()])]
    return times.tz_convert(pd.DatetimeIndex([reference + last_offset]).tz)


def parse_dates(cells: pd.Series, notes: list[str]) -> pd.DatetimeIndex:
    """Parse dates with the format that matches most cells. Raise `UserError` if it is ambiguous."""
    text = cells.astype(object).str.strip()
    if text.str.fullmatch(r"\d{4}\.0\d").any():  # stored as a number, 2024.10 became 2024.1
        text = text.str.replace(r"^(\d{4}\.\d)$", r"\g<1>0", regex=True)
    for pattern, replacement in DATE_SUBSTITUTIONS:
        text = text.str.replace(re.compile(pattern), replacement, regex=True)
    if (weeks := parse_weeks(text, notes)) is not None:
        return weeks
    parsed = {date_format: apply_format(text, date_format) for date_format in DATE_FORMATS}
    max_count = max(map(count_valid, parsed.values()))
    candidates = {key: dates for key, dates in parsed.items() if count_valid(dates) == max_count}
    first_format, dates = next(iter(candidates.items()))
    if not max_count or (len(cells) > 10 and max_count < len(cells) / 2):
        return dates  # the caller reports the first invalid cell
    example = cells[dates.notna()].iloc[-1]
    is_monthly = compute_gap_ratio(dates) < 1.3 and dates.month.nunique() > 3
    if first_format in ("%b-%y", "%y-%b") and not is_monthly:
        raise UserError(
            f"Dates like {example!r} in {cells.name!r} may lack a year. Add it, set "
            "data.date_format, or set data.time=none to keep the rows in their order."
        )
    if all(dates.equals(other) for other in candidates.values()):
        return dates
    # Swapping day and month gives clusters of 12 dates, which are far from evenly spaced.
    separator = next(iter(re.findall(r"[-/. ]", example)), "-")
    ratios = {key: compute_gap_ratio(dates) for key, dates in candidates.items()}
    best, second, *_ = sorted(ratios, key=ratios.__getitem__)
    if ratios[best] < 2 and ratios[second] > 2.5 * ratios[best]:
        notes.append(
            f"Read dates like {example!r} as {best.replace('-', separator)}, which spaces them "
            "evenly; data.date_format overrides that."
        )
        return candidates[best]
    choices = " or ".join(f"data.date_format={key.replace('-', separator)}" for key in candidates)
    raise UserError(
        f"Dates like {example!r} in {cells.name!r} can be read in more than one way. Set {choices}."
    )


def parse_weeks(text: pd.Series, notes: list[str]) -> pd.DatetimeIndex | None:
    """Parse a year and a week number as the week's first day. Return None for other notations.

    Week 1 contains 4 January. Weeks start on Monday (ISO 8601), unless starting on Sunday (as
    epidemiological weeks do) agrees better with the years that have a week 53.
    """
    parts = text.str.extract(r"^([12]\d{3})(?:-|-?w)(\d\d?)$").astype(float)
    years, weeks = parts[0], parts[1]
    is_labelled = text.str.contains("w").mean() > 0.5 or re.search("(?i)week|wk|周", str(text.name))
    if weeks.notna().mean() <= 0.5 or not (is_labelled or weeks[weeks > 13].nunique() > 1):
        return None

    def get_first_days(years: pd.Series, weekday: int) -> pd.DatetimeIndex:
        year_text = years.astype("Int64").astype("string")
        january_4 = pd.DatetimeIndex(pd.to_datetime(year_text, format="%Y")) + 3 * DAY
        return january_4 - pd.to_timedelta((january_4.day_of_week - weekday) % 7, unit="D")

    candidates = {}
    for name, weekday in (("Monday", 0), ("Sunday", 6)):
        dates = get_first_days(years, weekday) + pd.TimedeltaIndex((weeks - 1) * WEEK)
        is_valid = (dates < get_first_days(years + 1, weekday)) & (weeks > 0)
        candidates[name] = pd.DatetimeIndex(dates.where(is_valid))
    name = min(
        candidates, key=lambda n: (-count_valid(candidates[n]), compute_gap_ratio(candidates[n]))
    )
    if not is_labelled and compute_gap_ratio(candidates[name]) > 1.5:
        return None
    notes.append(f"Read {text.name!r} as week numbers; each is dated by its {name}.")
    return candidates[name]


def apply_format(text: pd.Series, date_format: str) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce"))
    if "%y" in date_format:
        dates = dates.where(dates.year <= MAX_TWO_DIGIT_YEAR, dates - pd.DateOffset(years=100))
    return pd.DatetimeIndex(dates.where(dates.year >= 1000))


def count_valid(dates: pd.DatetimeIndex) -> int:
    return len(dates.dropna())


def compute_gap_ratio(dates: pd.DatetimeIndex) -> float:
    """Return the mean gap over the median gap: 1 for even steps, and 1.4 for trading days."""
    gaps = np.diff(np.unique(dates.dropna().to_numpy())).astype(float)
    return float(gaps.mean() / np.median(gaps)) if len(gaps) else 1.0


def convert_utc_days(times: pd.DatetimeIndex, notes: list[str]) -> pd.DatetimeIndex:
    """Convert daily or longer steps that were exported in UTC back to local dates.

    Two things show a UTC export: daylight saving time moves the time of day by one hour, or
    business days east of Greenwich run from Sunday afternoon to Thursday afternoon.
    """
    distinct = times.unique().dropna().sort_values().tz_localize(None)
    is_daily = len(distinct) > 4 and np.diff(distinct).min() >= 23 * HOUR
    if str(times.tz) not in ("None", "UTC") or not is_daily:
        return times
    times_of_day = (distinct - distinct.normalize()).unique()
    if len(times_of_day) == 2 and np.ptp(times_of_day) in (HOUR, 23 * HOUR):
        is_previous_day = times_of_day.max() > 20 * HOUR and set(distinct.day_of_week) != {
            *range(5)
        }
    elif len(times_of_day) == 1:
        is_previous_day = False
    else:
        return times
    is_previous_day |= times_of_day.min() > 10 * HOUR and set(distinct.day_of_week) == {
        6,
        *range(4),
    }
    if len(times_of_day) == 1 and not is_previous_day:
        return times
    notes.append("The times are days that were converted to UTC, so they were read as local dates.")
    naive_times = times.tz_localize(None)
    return naive_times.ceil("D") if is_previous_day else naive_times.floor("D")


def is_clock_change(duplicates: pd.Index) -> bool:
    """Whether `duplicates` lie in the hour that repeats when daylight saving time ends.

    That is one hour a year, between Saturday 23:00 and Sunday 04:00, in either hemisphere's autumn.
    """
    if not isinstance(duplicates, pd.DatetimeIndex) or duplicates.tz:
        return False
    shifted = pd.Series(duplicates.unique() + HOUR)
    in_window = (shifted.dt.day_of_week == 6) & (shifted.dt.hour <= 5)
    in_window &= shifted.dt.month.isin([2, 3, 4, 9, 10, 11])
    return bool(in_window.all() and (shifted.groupby(shifted.dt.year).agg(np.ptp) < HOUR).all())
