"""Classify and normalize single cells, before any column is parsed."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd

CellType = Literal["blank", "date", "time", "number", "text"]

# All patterns match lower-case text.
MISSING_MARKERS = {"", "-", "--", "---", "–", "—", ".", "..", "...", "?", ":", "#n/a", "n/a", "na"}
MISSING_MARKERS |= {"<na>", "nan", "nat", "none", "null", "\\n", "无"}
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
CURRENCY = r"[a-z]{0,2}[$€£¥￥₹₩₽]|usd|eur|gbp|cny|rmb|jpy|chf|inr|rs\.?|元"
# The Gregorian year before each era's first year.
ERA_OFFSETS = {"s": 1925, "昭和": 1925, "h": 1988, "平成": 1988, "r": 2018, "令和": 2018}
ERA_OFFSETS |= {"民国": 1911, "民國": 1911}
ERA_YEAR = rf"({'|'.join(ERA_OFFSETS)})(\d{{1,3}}|元)(?=年|[./]\d\d?[./]\d\d?\b)"
NUMBER = re.compile(
    rf"[-+(−' ]*(?:{CURRENCY})?[-+( ]*[.,]?\d[\d.,'’ ]*(?:e[-+]?\d+)?[^\d:;|\t]{{0,5}}"
)
INTERVAL_END = r" ?[-–~] ?\d\d?:[\d:]+"
TIME_OF_DAY = re.compile(
    rf"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.00)(?: ?[ap]m)?(?:{INTERVAL_END})?"
)
DATE = re.compile(
    rf"""'?(?:{WEEKDAY},?\ )?(?:
        \d{{1,4}}(?:-\d\d?-|/\d\d?/|\.\ ?\d\d?\.\ ?)\d{{1,4}}(?!\d|\.\d{{3}})  # 31/01/2024
      | \d{{4}}[-/]\d\d?$ | \d\d?[-/]\d{{4}}$ | \d{{8}}[t\ ]\d\d               # 2024-01
      | \d{{2,4}}\ ?[年년] | \d{{4}}[-\ ]?[qmw]\d | q[1-4][-/\ ]?\d{{4}}       # 2024Q1
      | w\d\d?[-/\ ]\d{{4}} | {ERA_YEAR}                                       # W05 2024, R6.1.31
      | \d{{1,4}}(?:st|nd|rd|th)?[-/.\ ]*{MONTH}(?:$|[-/.,\ ]*\d)              # 31 Jan 2024
      | {MONTH}[-/.,\ ]*\d                                                     # Jan 2024
    )[^;|\t]*""",
    re.VERBOSE,
)
# Full-width forms and special spaces. NFKC converts these too, but it also turns 10² into 102.
TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
TO_ASCII |= str.maketrans("−\u00a0\u2009\u202f\u3000", "-    ")


def classify_cell(cell: Any) -> CellType:
    text = str(cell).translate(TO_ASCII).strip().lower()
    if text in MISSING_MARKERS or re.fullmatch(r"-?inf(inity)?|#[a-z/0]+[!?]|: [a-z]+", text):
        return "blank"
    if len(text) > 60:
        return "text"
    if TIME_OF_DAY.fullmatch(text):
        return "time"
    if DATE.fullmatch(text):
        return "date"
    return "number" if NUMBER.fullmatch(text) else "text"


def classify_column(column: pd.Series) -> CellType:
    """Return the most frequent non-blank type in an evenly spaced sample of `column`."""
    sample = column.iloc[:: len(column) // 5000 + 1].dropna()
    types = [classify_cell(cell) for cell in sample.iloc[:: len(sample) // 50 + 1].tolist()]
    priority: list[CellType] = ["blank", "date", "time", "number", "text"]
    return max(priority, key=lambda each: types.count(each) if each != "blank" else 0)


def normalize_cells(column: pd.Series) -> pd.Series:
    """Return the cells as stripped, lower-case text with ASCII digits and signs."""
    text = column.astype("str").fillna("")
    is_non_ascii = ~text.str.isascii()
    if is_non_ascii.any():
        text[is_non_ascii] = text[is_non_ascii].str.translate(TO_ASCII)
    return text.str.strip().str.lower()


def format_label(cell: Any) -> str:
    """Format a cell as the name of a column, a series or a category."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def factorize_labels(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return an index for each cell, and the distinct labels that the indices refer to."""
    cell_codes, cells = pd.factorize(column, use_na_sentinel=False)
    label_codes, labels = pd.factorize(np.array(list(map(format_label, cells)), dtype=object))
    return label_codes[cell_codes], labels


def normalize_name(name: Any) -> str:
    """Return `name` case-folded, without spaces, underscores, periods and hyphens."""
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def quote_cells(cells: Iterable[Any], max_count: int = 5) -> str:
    """Format the first `max_count` cells for a message."""
    quoted = [repr(str(cell)[:40]) for cell in islice(cells, max_count + 1)]
    return ", ".join(quoted[:max_count]) + (", …" if len(quoted) > max_count else "")


def to_list(option: Any) -> list[Any]:
    """Convert an option that takes one value or several to a list."""
    if option is None:
        return []
    return [option] if isinstance(option, str | int | float) else list(option)
