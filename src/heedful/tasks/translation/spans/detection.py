"""Split text into plain text and the spans that a translation must keep."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import regex

MAX_TAG_DEPTH = 50
MAX_SMALL_NUMBER = 12  # many style guides write these as words


class Kind(StrEnum):
    TEXT = auto()  # not protected
    TAG = auto()
    SYMBOL = auto()  # an emoji, or other punctuation that the vocabulary lacks
    ADDRESS = auto()
    PLACEHOLDER = auto()
    ENTITY = auto()
    IDENTIFIER = auto()
    NUMBER = auto()
    SMALL_NUMBER = auto()
    NAME = auto()
    UNKNOWN_WORD = auto()  # it has a character that the vocabulary lacks
    TERM = auto()  # from the glossary


class Span(NamedTuple):
    text: str
    kind: Kind = Kind.TEXT
    translations: tuple[str, ...] = ()  # of a term; any one is accepted, and the first is inserted

    @property
    def is_number(self) -> bool:
        return self.kind in (Kind.NUMBER, Kind.SMALL_NUMBER)


# A letter or digit of a script that has spaces between its words.
LETTER = r"[[\p{L}\p{M}\p{Nd}]--[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=SA}]]"
WORD = regex.compile(rf"(?V1){LETTER}+|[^\s\p{{M}}]\p{{M}}*|\S")
DIGITS = r"(?:\d{1,3}(?: \d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:/–T-]\d+)*)"

_URL_CHARACTER = r"[[!-~\p{Latin}\p{Cyrillic}]--[<>\"()]]"
_MARKUP_PATTERNS = {
    Kind.TAG: r"</?[A-Za-z][\w:.-]*+(?: [^<>=]*+=[^<>]*+| )?/?>|</?\d+/?>|<!--[^<>]*-->"
    r"|\{\\[^{}]*+\}|\\[nN](?![a-z])",
    Kind.ADDRESS: r"(?<![A-Za-z])(?:[a-z]{2,8}://|www\.)"
    rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))+(?<![.,;:!?'\]])"
    r"|(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]++@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)+"
    r"|(?<![A-Za-z0-9_.-])(?:[A-Za-z0-9-]++\.)+(?:com|org|net|edu|gov|io|cn)(?![A-Za-z])"
    r"(?:/[\w/-]*)?"
    r"|(?<!\S)(?:[A-Z]:\\|~?/(?=[\w.-]+/))[\w./\\-]+(?<!\.)",
    Kind.PLACEHOLDER: r"[$#%]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
    r"|(?<!\d)%(?:\(\w+\)|\d+\$)?[-+#0]?\d*(?:\.\d+)?l{0,2}[sdifuxXeEgGcpr@]"
    r"|%[A-Z_]{2,}%|(?<!\d)%(?:\d+|%)|\$[A-Za-z_][A-Za-z0-9_]+",
    Kind.ENTITY: r"&(?:lt|gt|amp|nbsp|#x?\w+);",
}
_WORD_PATTERNS = {
    Kind.IDENTIFIER: r"(?<![A-Za-z0-9_])(?=[A-Za-z]*+[0-9_]|[A-Z]++-\d)(?=_*+[A-Za-z])"
    rf"[A-Za-z0-9_]++(?:[.-]\d++)*+(?!{LETTER})",
    Kind.NUMBER: rf"(?:(?<!\S)[-−+])?\p{{Sc}}?{DIGITS}"
    rf"(?: ?(?:[%‰]|°[CF]?|\p{{Sc}}(?!\d)|(?:[mkµμ]g|m[lL]|[mck]m|[KMGT]B)(?!{LETTER})))?",
    Kind.SYMBOL: r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}♪♫])\X)+",
}
_TAG_NAME = regex.compile(r"<(/?)([\w:.-]+)[^>]*(?<!/)>")
_CAPITALIZED_WORD = regex.compile(r"(?<=[\p{L},] )\p{Lu}\p{L}*\p{Ll}\p{L}*")


def _compile_alternatives(patterns: dict[Kind, str]) -> regex.Pattern:
    return regex.compile("(?V1)" + "|".join(f"(?P<{k}>{x})" for k, x in patterns.items()))


_MARKUP, _WORDS = _compile_alternatives(_MARKUP_PATTERNS), _compile_alternatives(_WORD_PATTERNS)
# Most lines have no match of this, and skip the slower patterns.
_MARKUP_HINT = re.compile(r"[<{\\/@%$&]|\.[a-z]|www\.")  # `re` scans faster than `regex`
_WORD_HINT = regex.compile(r"[\d_\p{So}\p{Extended_Pictographic}]")

type Match = tuple[int, int, Span]  # start, end and the span


def split_spans(spans: Iterable[Span], find: Callable[[str], Iterable[Match]]) -> list[Span]:
    """Split each plain text in `spans` at the matches that `find` yields for it, in order."""
    result = []
    for span in spans:
        offset = 0
        for start, end, match in find(span.text) if span.kind == Kind.TEXT else ():
            result += [Span(span.text[offset:start]), match]
            offset = end
        result.append(span._replace(text=span.text[offset:]) if offset else span)
    return [span for span in result if span.text]


def may_have_markup_or_literals(text: str) -> bool:
    """Return False if neither `find_markup` nor `find_literals` can find a span. It is fast."""
    return bool(_MARKUP_HINT.search(text) or _WORD_HINT.search(text))


def find_markup(text: str) -> Iterator[Match]:
    """Yield the tags, addresses, placeholders and entities of `text`."""
    for match in _MARKUP.finditer(text) if _MARKUP_HINT.search(text) else ():
        yield match.start(), match.end(), Span(match[0], Kind(match.lastgroup))


def find_literals(text: str) -> Iterator[Match]:
    """Yield the identifiers, numbers and emoji of `text`. A number includes its unit."""
    for match in _WORDS.finditer(text) if _WORD_HINT.search(text) else ():
        kind = Kind(match.lastgroup)
        if len(match[0]) <= 2 and match[0].isdecimal() and int(match[0]) <= MAX_SMALL_NUMBER:
            kind = Kind.SMALL_NUMBER
        yield match.start(), match.end(), Span(match[0], kind)


def find_names(text: str, is_rare: Callable[[str], bool]) -> Iterator[Match]:
    """Yield the rare capitalized words that do not start a sentence."""
    for match in () if text[1:].islower() else _CAPITALIZED_WORD.finditer(text):
        if is_rare(match[0]):
            yield match.start(), match.end(), Span(match[0], Kind.NAME)


def find_unknown_words(text: str, is_known: Callable[[str], bool]) -> Iterator[Match]:
    """Yield the words and symbols that have a character outside the vocabulary."""
    for match in () if is_known(text) else WORD.finditer(text):
        if not is_known(match[0]):
            kind = Kind.UNKNOWN_WORD if match[0][0].isalnum() else Kind.SYMBOL
            yield match.start(), match.end(), Span(match[0], kind)


def pair_tags(tags: Sequence[str]) -> dict[int, int]:
    """Return the index of the closing tag for the index of each opening tag that has one."""
    pairs: dict[int, int] = {}
    stack: list[tuple[str, int]] = []
    for index, tag in enumerate(tags):
        if not (match := _TAG_NAME.fullmatch(tag)):
            continue
        if not match[1]:
            stack.append((match[2], index))
            continue
        for depth in reversed(range(max(len(stack) - MAX_TAG_DEPTH, 0), len(stack))):
            if stack[depth][0] == match[2]:
                pairs[stack[depth][1]] = index
                del stack[depth:]  # void elements, such as <br>, have no closing tag
                break
    return pairs
