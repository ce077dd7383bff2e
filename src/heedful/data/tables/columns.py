"""Select the columns that hold the target, the time and the series keys."""

import difflib
import re
import unicodedata
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from heedful.data.tables.cells import (
    INTERVAL_END,
    MONTH,
    classify_cell,
    classify_column,
    factorize_labels,
    format_label,
    normalize_cells,
    normalize_name,
    quote_cells,
    to_list,
)
from heedful.data.tables.dates import is_clock_change
from heedful.data.tables.files import Sheet
from heedful.data.tables.table import TableOptions
from heedful.errors import UserError

TIME_NAME = re.compile(
    r"t|ds|dt|ts|step|period|epoch|datum|fecha|ym|(year)?month|yearmon|(year|iso|epi)?week|day"
    r"|quarter|year|.*(date|timestamp|日期|时间|年月)|(unix|date)?time(\(.*\))?|年份?|月份|年?周次?"
)
KEY_NAME = re.compile(
    r"(unique|series|item|store|product|sensor|station)?id|series|symbol|ticker|sku"
    r"|store|shop|item|dept|(股票)?代码|门店"
)
DATE_PART_NAMES = {
    "year": r"year|yr|yyyy|年[份度]?|jahr",
    "quarter": r"quarter|qtr|季度",
    "month": r"month|mo|mon|月份?|monat",
    "week": r"week|wk|周次?",
    "day": r"day|dy|日|tag",
    "hour": r"hour|hr|小?时",
    "minute": r"minute|分钟?",
}


def melt_time_columns(sheet: Sheet, options: TableOptions, notes: list[str]) -> Sheet:
    """Convert a table with one column for each date, month of the year or step to long form."""
    cells = sheet.cells
    if to_list(options.target) not in ([], ["value"]):
        return sheet
    time_name = "month"
    header = [n for n in cells.columns if re.fullmatch(rf"{MONTH}|\d\d?月", normalize_name(n))]
    if len(header) != 12 or "year" not in map(get_date_part, cells.columns):
        time_name = "date"
        header = [
            n
            for n in cells.columns
            if classify_cell(n) == "date" or re.fullmatch(r"(19|20)\d\d", n)
        ]
    if len(header) < 3:
        time_name, header = "step", find_step_columns(cells)
    labels = list(cells.columns.difference(header, sort=False))
    if len(header) < 3 or len(labels) > 20 or {"value", time_name} & set(labels):
        return sheet
    if time_name != "month" and any(classify_column(cells[name]) == "date" for name in labels):
        return sheet
    notes.append(
        f"The header holds the time, so its cells became {time_name!r} and 'value' columns."
    )
    melted = cells.melt(labels, header, time_name, "value", ignore_index=False)
    if time_name == "step":
        melted["step"] = np.arange(len(header)).repeat(len(cells))
    time_column = None if time_name == "month" else time_name
    return Sheet(melted.dropna(subset="value"), sheet.separator, time_column, "value")


def find_step_columns(cells: pd.DataFrame) -> list[str]:
    """Return numbered columns, such as V2, V3, … or d_1, d_2, …, if each row is a named series."""
    first, *others = cells.columns if cells.shape[1] else [""]
    matches = [match for name in others if (match := re.fullmatch(r"(\D*)(\d+)", name))]
    if len(matches) < 10 or {match[1] for match in matches} != {matches[0][1]}:
        return []
    is_consecutive = (np.diff([int(match[2]) for match in matches]) == 1).all()
    has_row_names = classify_column(cells[first]) == "text" and not is_time_name(first)
    labels = cells.columns.difference([match[0] for match in matches])
    if not is_consecutive or not has_row_names or cells.duplicated(labels).any():
        return []
    return [match[0] for match in matches]


def resolve_columns(cells: pd.DataFrame, selection: Any, option: str) -> list[str]:
    """Return the columns that `data.<option>` selects: by name, position or normalized name."""
    names = list(cells.columns)
    by_normalized_name = pd.Series(names).groupby([normalize_name(n) for n in names]).unique()
    columns = []
    for item in to_list(selection):
        if format_label(item) in cells.columns:
            columns.append(format_label(item))
        elif re.fullmatch(r"-?\d+", str(item)) and -len(names) <= int(item) < len(names):
            columns.append(names[int(item)])
        elif len(by_normalized_name.get(normalize_name(item), [])) == 1:
            columns.append(by_normalized_name[normalize_name(item)][0])
        elif option == "target" or str(item).lower() != "none":
            suggestions = difflib.get_close_matches(str(item), names, n=1)
            hint = f"Did you mean {suggestions[0]!r}? " if suggestions else ""
            raise UserError(
                f"data.{option}={item} names no column. {hint}"
                f"The columns are {quote_cells(names, 20)}."
            )
    return list(dict.fromkeys(columns))


def get_date_part(name: str) -> str | None:
    """Return "year", "month" and so on if `name` names that part of a date."""
    name = normalize_name(name)
    return next(
        (part for part, names in DATE_PART_NAMES.items() if re.fullmatch(names, name)), None
    )


def is_time_name(name: str) -> bool:
    return bool(TIME_NAME.fullmatch(normalize_name(name)))


def infer_time_columns(
    cells: pd.DataFrame, candidates: list[str], has_date_format: bool, notes: list[str]
) -> list[str]:
    """Return the time column, or the columns that compose it; none if the rows are undated."""
    named = list(filter(is_time_name, candidates))
    types = {n: classify_column(cells[n]) for n in candidates[:50] + candidates[-5:] + named}
    parts = {part: name for name in candidates if (part := get_date_part(name))}
    dated = [name for name in types if types[name] == "date" or has_numeric_dates(cells, name)]
    if "year" in parts and set(dated) <= {parts["year"]} and has_years(cells[parts["year"]]):
        subdivisions = ["month", "day", "hour", "minute"] if "month" in parts else ["quarter"]
        subdivisions = subdivisions if subdivisions[0] in parts else ["week"]
        return [parts[part] for part in ["year", *takewhile(parts.__contains__, subdivisions)]]
    if dated:
        # A month column or an export date beside the dates has fewer distinct values.
        counts = {name: cells[name].nunique() for name in dated}
        date = next(name for name in dated if counts[name] >= 0.5 * max(counts.values()))
        if len(dated) > 1:
            notes.append(f"Of {quote_cells(dated)}, used {date!r} as the time; data.time selects.")
        if normalize_cells(cells[date].head(200)).str.contains(r"[1-9]\d?:|:0?[1-9]").any():
            return [date]
        time_of_day = [name for name in types if types[name] == "time"][:1]
        hours = [parts[part] for part in takewhile(parts.__contains__, ["hour", "minute"])]
        return [date, *(time_of_day or hours)] if counts[date] < len(cells) / 1.5 else [date]
    if unnamed_parts := find_unnamed_date_parts(cells, candidates):
        return unnamed_parts
    has_key = any(KEY_NAME.fullmatch(normalize_name(name)) for name in candidates)
    for name in named if len(cells.columns) > 1 else []:
        has_digits = normalize_cells(cells[name][:9]).str.contains(r"\d").all()
        if has_date_format or (types[name] == "text" and has_digits):
            return [name]  # the user gives the format, or the error asks for it
        if types[name] == "number":
            steps = pd.to_numeric(cells[name], errors="coerce").dropna()
            is_sorted = steps.is_monotonic_increasing or steps.is_monotonic_decreasing
            if (len(steps) and (is_sorted or has_key)) or normalize_name(name) in ("date", "日期"):
                return [name]
    return candidates[:1] if has_date_format else []


def find_unnamed_date_parts(cells: pd.DataFrame, candidates: list[str]) -> list[str]:
    """Return the year, month (or week), day and hour columns that start a headerless table."""
    if candidates[:2] != ["0", "1"] or not has_years(cells["0"]):
        return []
    columns = ["0"]
    for name, max_value in zip(candidates[1:], (53, 31, 24, 59), strict=False):
        values = pd.to_numeric(cells[name], errors="coerce").dropna()
        # A column of 1 to 4 holds quarters, which must not be read as months.
        in_range = values.isin(range(max_value + 1)).all() and set(values) != {1, 2, 3, 4}
        if not in_range or not cells.duplicated(columns).any():
            break
        columns.append(name)
    return columns if len(columns) > 1 and cells.duplicated(columns).mean() < 0.01 else []


def has_years(column: pd.Series) -> bool:
    text = normalize_cells(column.dropna().head(200))
    return text.str.fullmatch(r"[12]\d{3}(\.0|年)?").mean() > 0.5


def has_numeric_dates(cells: pd.DataFrame, name: str) -> bool:
    """Whether numbers such as 20240131 are dates. The column must be first or named as a time."""
    if len(cells.columns) == 1 or not (is_time_name(name) or name == cells.columns[0]):
        return False
    text = normalize_cells(cells[name].dropna().head(200))
    compact_date = r"(19|20)\d\d((0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}|[0-4]\d|5[0-3]|[1-4])(\.0)?"
    if text.str.fullmatch(compact_date).mean() > 0.9:
        return True
    numbers = pd.to_numeric(text, errors="coerce").dropna()
    if text.str.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d+)?").mean() > 0.9:  # Unix time
        return is_time_name(name) or numbers.diff().nunique() == 1
    return bool(numbers.between(1700, 2100).all() and (numbers.diff().abs() == 1).mean() > 0.8)


def join_time_columns(cells: pd.DataFrame, names: list[str]) -> pd.Series:
    """Join a date and a time of day, or a year, a month and so on, into one text column."""
    if len(names) == 1:
        return cells[names[0]]
    joined, *parts = (
        normalize_cells(cells[name]).str.replace(r"\.0$|^第|[年月日周]$", "", regex=True)
        for name in names
    )
    if has_years(cells[names[0]]):
        second_part = get_date_part(names[1]) or ""
        separators = {"quarter": ["q"], "week": ["w"]}.get(second_part, ["-", "-", " "])
    else:
        joined, separators = joined.str.removesuffix(" 00:00:00"), [" "]
    for index, part in enumerate(parts):
        separator = separators[index] if index < len(separators) else ":"
        if separator == " " and index == len(parts) - 1:
            part = part.str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
            part = part.str.replace(f"^([^-–~ ]+){INTERVAL_END}$", r"\1", regex=True)
        joined += separator + (part.str.zfill(2) if separator == ":" else part.str.lstrip("qw"))
    return joined.rename(" + ".join(names))


def infer_key_columns(
    cells: pd.DataFrame, candidates: list[str], times: pd.Index | None
) -> list[str]:
    """Return the columns that identify the series of a long table."""
    if unique_ids := [name for name in candidates if normalize_name(name) == "uniqueid"]:
        return unique_ids[:1]
    duplicates = pd.Index([]) if times is None else times[times.duplicated()]
    has_duplicates = len(duplicates) > 0 and not is_clock_change(duplicates)
    keys = [
        name
        for name in candidates[:50]
        if (
            KEY_NAME.fullmatch(normalize_name(name))
            or (has_duplicates and classify_column(cells[name]) == "text")
        )
        and 1 < cells[name].nunique() <= len(cells) / 2
    ]
    if times is None or not has_duplicates:
        # Series that cover different dates each have their rows in one contiguous block.
        return [n for n in keys if (cells[n] != cells[n].shift()).sum() == cells[n].nunique()][:1]
    codes = {name: pd.factorize(cells[name])[0].astype(np.int32) + 1 for name in keys}

    def count_collisions(names: list[str]) -> int:
        """Count the rows that share their time and their `names` with an earlier row."""
        row_codes = pd.factorize(times)[0]
        for name in names:
            row_codes *= codes[name].max() + 1
            row_codes += codes[name]
        row_codes.sort()
        return int((row_codes[1:] == row_codes[:-1]).sum())

    min_collisions = count_collisions(keys)
    if min_collisions > min(len(cells) / 100, len(duplicates) / 2):
        return []
    # Remove redundant keys, starting with those that have the most distinct values.
    for name in sorted(keys, key=lambda name: (-codes[name].max(), -keys.index(name))):
        remaining = [key for key in keys if key != name]
        if remaining and count_collisions(remaining) == min_collisions:
            keys = remaining
    return keys


def infer_target_column(cells: pd.DataFrame, candidates: list[str], is_summed: bool) -> str:
    """Return the only numeric column that is not an identifier."""
    numeric = [name for name in candidates if classify_column(cells[name]) == "number"]
    if len(numeric) > 1 or is_summed:
        numeric = [name for name in numeric if not is_identifier(cells[name])]
    if not numeric:
        raise UserError(
            f"Found no column of quantities among {quote_cells(cells.columns, 20)}. Set "
            "data.target=NAME or, to forecast the number of rows, data.aggregate=count."
        )
    if len(numeric) > 1:
        raise UserError(
            f"Several columns could be forecast: {quote_cells(numeric, 20)}. "
            "Set data.target=NAME, or data.target=[A,B] for several."
        )
    return numeric[0]


def is_identifier(column: pd.Series) -> bool:
    """Whether `column` is a row index or a serial number, by its name and its increments."""
    name = str(column.name).lower()
    if re.search(r"[a-z][ _]id$|(order|receipt|invoice)[ _]?(id|no|number)$|[单编]号$", name):
        return True
    increments = np.diff(pd.to_numeric(column.head(200), errors="coerce").to_numpy(dtype=float))
    if re.fullmatch(r"0|0\(0\)|unnamed:0|index|id|no|row|#|序号", normalize_name(name)):
        return len(increments) > 0 and (increments == 1).mean() > 0.8
    return name.isdigit() and increments.sum() > 10 and bool(np.isin(increments, (0, 1)).all())


def merge_spellings(
    codes: np.ndarray, labels: np.ndarray, times: pd.Index | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Merge labels that differ only in case, width or a final period, and never share a time.

    Return the new `codes` and `labels`. A merged label takes its most frequent spelling.
    """
    folded = [unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels]
    groups = pd.factorize(pd.Index(folded))[0]
    if times is None or groups.max() + 1 == len(labels):
        return codes, labels
    rows = pd.DataFrame({"group": groups[codes], "time": times, "code": codes}).drop_duplicates()
    is_distinct = np.isin(groups, rows["group"][rows.duplicated(["group", "time"])])
    modal_codes = pd.Series(np.bincount(codes)).groupby(groups).transform("idxmax")
    replacements = np.where(is_distinct, np.arange(len(labels)), modal_codes)
    if (is_replaced := replacements != np.arange(len(labels))).any():
        notes.append(f"Merged {quote_cells(labels[is_replaced])} with the usual spelling.")
    merged_codes, kept = pd.factorize(replacements)
    return merged_codes[codes], labels[kept]


def index_series(
    cells: pd.DataFrame, key_columns: list[str], times: pd.Index | None, notes: list[str]
) -> tuple[np.ndarray, list[dict[str, str]]]:
    """Return each row's series index, and each series' keys, in order of first appearance."""
    series_indices = np.zeros(len(cells), dtype=np.int64)
    keys: list[dict[str, str]] = [{}]
    for name in key_columns:
        codes, labels = factorize_labels(cells[name])
        if "" in labels:
            row = cells.index[(labels == "")[codes]][0]
            raise UserError(f"Row {row} has no {name!r}. Fill it in, or set another data.series.")
        codes, labels = merge_spellings(codes, labels, times, notes)
        is_similar = pd.Index([normalize_name(label) for label in labels]).duplicated(keep=False)
        if is_similar.any():
            notes.append(
                "These names are similar but are kept as different series: "
                f"{quote_cells(labels[is_similar])}."
            )
        series_indices, pairs = pd.factorize(series_indices * len(labels) + codes)
        keys = [keys[pair // len(labels)] | {name: labels[pair % len(labels)]} for pair in pairs]
    return series_indices, keys
