"""Parse a column of cells as floats, in any common notation."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from heedful.data.tables.cells import (
    CURRENCY,
    MISSING_MARKERS,
    normalize_cells,
    quote_cells,
    to_list,
)
from heedful.data.tables.files import Sheet
from heedful.data.tables.table import TableOptions
from heedful.errors import UserError

MAX_MAGNITUDE = 1e30  # float32 overflows at 3.4e38
MAX_OUTLIER_RATIO = 1e6
DIGITS = r"[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:e[-+]?\d+)?"
# The number pattern for each decimal mark. Indian grouping, 12,34,567, has groups of two.
NUMBER_PATTERNS = {
    mark: rf"(?:(?:[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{2,3}})*[{group}'’ ]\d{{3}}|\d+)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:e[-+]?\d+)?"
    for mark, group in (".,", ",.")
}
SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "万": 1e4, "亿": 1e8}
# Status flags and footnote marks after a value, such as p (provisional), (e), * and [1].
FLAG = r"^(.*[\d:])(?: ?[bcdefnprsuz]{1,2}| ?[*†‡]+| ?\([a-z]\)| ?\[\w{1,2}\])$"
# A template is a cell with its digits replaced by "0".
TEMPLATE = re.compile(
    rf"'?(?P<prefix_sign>[-+(]?)(?P<currency>{CURRENCY})?(?P<inner_sign>[-+(]?)0"
    r"(?P<scale>[kmb](?![a-z/²³_])|[万亿])?(?P<unit>[^-+()\d.,]{0,6})"
    r"(?P<suffix_sign>[-)]?)(?P<percent>%?)"
)


def read_numbers(sheet: Sheet, name: str, options: TableOptions, notes: list[str]) -> np.ndarray:
    """Return the values of the column `name`, with NaN for each missing or invalid cell."""
    column = sheet.cells[name]
    markers = [str(marker).strip().lower() for marker in to_list(options.missing)]
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    elif column.dtype == object:
        # A workbook's numeric cells need no parsing.
        is_number = column.map(pd.api.types.is_number).to_numpy(dtype=bool)
        values = np.full(len(column), np.nan)
        values[is_number] = column[is_number].astype(float)
        values[~is_number] = parse_numbers(
            column[~is_number], sheet, options.decimal, markers, notes
        )
    else:
        values = parse_numbers(column, sheet, options.decimal, markers, notes)
    values[np.isinf(values)] = np.nan

    invalid = normalize_cells(column[np.isnan(values)]).str.replace(FLAG, r"\1", regex=True)
    invalid = invalid[~invalid.isin([*MISSING_MARKERS, *markers])]
    if len(invalid) > max(3, len(column) / 10):
        raise UserError(
            f"{name!r} is not a column of numbers: it holds {quote_cells(invalid.unique())} (row "
            f"{invalid.index[0]} is the first). Select another column or, if these cells mean a "
            "missing value, list them in data.missing."
        )
    for marker in markers:
        with suppress(ValueError):
            values[values == float(marker.replace(",", "."))] = np.nan
    check_magnitudes(values, column)
    return values


def check_magnitudes(values: np.ndarray, column: pd.Series) -> None:
    """Reject a value that would overflow or dominate the scaling, such as a fill value."""
    limit = MAX_MAGNITUDE
    if (np.abs(values) > 1e9).any():
        largest = np.unique(np.abs(values[np.abs(values) > 0]))[-20:]
        below_jump = largest[:-1][largest[1:] / MAX_OUTLIER_RATIO > largest[:-1]]
        if len(below_jump) and (np.abs(values) > below_jump[-1]).mean() < 0.5:
            limit = min(limit, max(1e9, below_jump[0]))
    if (indices := np.flatnonzero(np.abs(values) > limit)).size:
        index = int(indices[0])
        value = str(values[index]).removesuffix(".0")
        raise UserError(
            f"{column.name!r} is {value} in row {column.index[index]}, which is above "
            f"{MAX_MAGNITUDE:g} or {MAX_OUTLIER_RATIO:,.0f} times the other values. Correct it "
            f"or, if it means a missing value, set data.missing={value}."
        )


def parse_numbers(
    column: pd.Series, sheet: Sheet, decimal: str | None, markers: list[str], notes: list[str]
) -> np.ndarray:
    if column.empty or (decimal == "." or (decimal is None and sheet.separator != ";")):
        with suppress(ValueError):  # the fast path, for plain numbers
            return to_floats(column.astype("str"))
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    cells, counts = pd.Series(distinct, name=column.name), np.bincount(codes)
    text = normalize_cells(cells)
    text = remove_flags(text.mask(text.isin(markers), ""), counts, notes)
    digits = text.str.replace(rf"^\D*?({DIGITS}).*$", r"\1", regex=True)
    mark = decimal or detect_decimal_mark(digits, sheet, notes)
    digits = digits.where(digits.str.fullmatch(NUMBER_PATTERNS[mark]))
    digits = digits.str.replace(rf"[^-+e\d{mark}]", "", regex=True).str.replace(",", ".")
    templates = text.str.replace(DIGITS, "0", regex=True).str.replace(" ", "")
    if (is_metres := templates.str.endswith("0m")).any():  # 5M is millions, but 5m is metres
        is_metres &= cells.astype("str").str.contains("m")
        templates = templates.mask(is_metres, templates + "_")
    return (to_floats(digits) * compute_multipliers(templates, counts, notes))[codes]


def remove_flags(text: pd.Series, counts: np.ndarray, notes: list[str]) -> pd.Series:
    """Remove status flags. They are the exception in a column, whereas a unit is the rule."""
    has_flag = text.str.fullmatch(FLAG)
    has_scale = text.str.contains(r"\d ?[km]$").any()
    if has_scale or not counts[text.str.contains(r"\d$")].sum():
        # Beside K or M, or in every cell, B means billions.
        has_flag &= ~text.str.contains(r"\d ?b$")
    if not has_flag.any():
        return text
    notes.append(f"Ignored the flags after values such as {quote_cells(text[has_flag], 3)}.")
    return text.mask(has_flag, text.str.replace(FLAG, r"\1", regex=True))


def to_floats(text: pd.Series) -> np.ndarray:
    return text.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan, copy=True)


def count_point_majority(digits: pd.Series) -> int:
    """Return how many more cells are valid with a decimal point than with a decimal comma."""
    point_count, comma_count = (digits.str.fullmatch(NUMBER_PATTERNS[mark]).sum() for mark in ".,")
    return int(point_count - comma_count)


def detect_decimal_mark(digits: pd.Series, sheet: Sheet, notes: list[str]) -> str:
    """Return "." or ",". If all cells match both, as 1,234 does, the other columns decide."""
    if majority := count_point_majority(digits):
        return "." if majority > 0 else ","
    ambiguous = digits[
        digits.str.contains(r"\d[.,]\d") & digits.str.fullmatch(NUMBER_PATTERNS["."])
    ]
    if ambiguous.empty:
        return "."
    sample = normalize_cells(pd.Series(sheet.cells.iloc[:200, :50].to_numpy(dtype=object).ravel()))
    if sheet.separator and (majority := count_point_majority(sample)):
        return "." if majority > 0 else ","
    cell = ambiguous.iloc[0]
    if sheet.separator != ";" and "," not in cell:
        return "."
    if sheet.separator == ",":
        notes.append(f"Read the comma in {cell!r} as thousands; if not, set data.decimal=comma.")
        return "."
    raise UserError(
        f"{cell!r} in {digits.name!r} could have decimals or thousands. Set the decimal mark: "
        "data.decimal=point or data.decimal=comma."
    )


def compute_multipliers(templates: pd.Series, counts: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return each template's sign times its scale, or NaN if it is invalid or has another unit."""
    codes, distinct = pd.factorize(templates)
    multipliers = np.full(len(distinct), np.nan)
    units = np.full(len(distinct), None)
    for index, template in enumerate(distinct):
        if match := TEMPLATE.fullmatch(template):
            signs = match["prefix_sign"] + match["inner_sign"] + match["suffix_sign"]
            sign = {"": 1, "+": 1, "-": -1, "()": -1}.get(signs, np.nan)
            multipliers[index] = sign * SCALES.get(match["scale"], 1)
            units[index] = (match["currency"] or "") + match["unit"] + match["percent"]
    # A series has one unit. A plain 0.05 among percentages is ambiguous, so it is invalid too.
    unit_counts = pd.Series(np.bincount(codes, counts)).groupby(units).sum()
    units_by_count = unit_counts.sort_values(ascending=False).index
    unit = next((str(each) for each in units_by_count if each), "")
    if unit and (units_by_count[0] == unit or re.fullmatch(CURRENCY, unit)):
        notes.append(f"The values of {templates.name!r} are in {unit.rstrip('_')}.")
    else:
        unit = ""
    multipliers[(units != unit) & ((units != "") | (unit == "%"))] = np.nan
    if (np.abs(multipliers) > 1).any():
        notes.append(f"Applied the multipliers K, M, B, 万 or 亿 in {templates.name!r}.")
    return multipliers[codes]


def find_sentinel(values: np.ndarray) -> float | None:
    """Return an extreme value that probably means "missing", as a repeated -200 or 9999 does."""
    known = values[~np.isnan(values)]
    for extreme in (known.min(), known.max()) if len(known) > 10 else ():
        others = known[known != extreme]
        if len(others) < 10 or extreme == 0 or others.min() == others.max():
            continue
        is_all_nines = bool(re.fullmatch(r"-?99+(\.9+)?", f"{extreme:.10g}"))
        is_repeated = len(known) - len(others) > 2
        is_only_negative = extreme < 0 <= others.min()
        is_outlier = np.abs(others - extreme).min() > 3 * others.std()
        if (is_all_nines or is_repeated) and (is_only_negative or is_outlier):
            return float(extreme)
    return None
