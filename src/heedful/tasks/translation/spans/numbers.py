"""Recognize a number in a translation, which may write it in another format."""

import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import permutations

import regex

from heedful.tasks.translation.spans.detection import DIGITS

NUMBER = regex.compile(DIGITS)
_AMOUNT = regex.compile(r"\d{1,3}(?:[., ]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)?")
_GROUP_SEPARATOR = r"[.,'’\s]"
# Chinese and Japanese count in powers of 10,000, so a translation changes the digits.
_EXPONENTS = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万亿": 12, "千万": 7}
_EXPONENTS |= {"百万": 6, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_QUANTITY = regex.compile(rf"(\d+(?:,\d{{3}})*(?:\.\d+)?) ?({'|'.join(_EXPONENTS)})?")
_AFTERNOON_TIME = regex.compile(r"(?i)(\d\d?)(:\d\d)? ?p\.?m\b")


def extract_digits(text: str) -> str:
    """Return the number in `text`, without its sign and its unit."""
    return NUMBER.search(text)[0]


def find_number(number: str, following_text: str, output: str) -> Iterator[tuple[int, int]]:
    """Yield the ranges of `output` that express `number`, which `following_text` follows."""
    number, output = _convert_to_ascii_digits(number), _convert_to_ascii_digits(output)
    patterns = [_build_pattern(number)]
    if time := _AFTERNOON_TIME.match(number + following_text):
        patterns.append(_build_pattern(f"{int(time[1]) + 12}{time[2] or ''}") + "(?:[:.]00)?")
    for match in regex.finditer(rf"(?<!\d[.,]?)(?:{'|'.join(patterns)})(?![.,]?\d)", output):
        yield match.span()
    quantity = _QUANTITY.match(number + following_text)
    for match in _QUANTITY.finditer(output):
        if (quantity[2] or match[2]) and _compute_value(match) == _compute_value(quantity):
            yield match.span(1)


def localize_number(text: str, separators: Mapping[str, str]) -> str:
    """Replace the decimal and group separators of an amount. A version or a date is unchanged."""
    digits = extract_digits(text)
    if not _AMOUNT.fullmatch(digits):
        return text
    return text.replace(digits, "".join(separators.get(x, x) for x in digits))


def pair_separators(number: str, translation: str) -> list[tuple[str, str]]:
    """Return each separator of the amount `number`, with the one that `translation` has there."""
    match = regex.fullmatch(r"(\D?)".join(regex.findall(r"\d+", number)), translation)
    if not (match and _AMOUNT.fullmatch(number)):
        return []
    return list(zip(regex.findall(r"\D", number), match.groups(), strict=True))


def _convert_to_ascii_digits(text: str) -> str:
    return regex.sub(r"(?![0-9])\d", lambda match: str(unicodedata.digit(match[0], 0)), text)


def _compute_value(quantity: regex.Match) -> Decimal:
    return Decimal(quantity[1].replace(",", "")).scaleb(_EXPONENTS.get(quantity[2], 0))


def _build_pattern(number: str) -> str:
    if number.isdecimal():
        return regex.sub(r"(?<=\d)(?=(?:\d{3})+$)", lambda _: f"{_GROUP_SEPARATOR}?", number)
    if _AMOUNT.fullmatch(number):
        return regex.sub(
            r"((?<!^0)[, ](?=\d{3}\b))|(\.(?=\d{3}\b))|\D",
            lambda x: f"{_GROUP_SEPARATOR}?" if x[1] else _GROUP_SEPARATOR if x[2] else "[.,]",
            number,
        )
    groups = [f"0?{group.removeprefix('0')}" for group in regex.findall(r"\d+", number)]
    is_date = len(groups) == 3 and regex.search(r"\b(?:19|20)\d\d\b", number)
    return "|".join(r"\D{1,5}".join(x) for x in (permutations(groups) if is_date else [groups]))
