"""Remove the loops that a decoder can fall into."""

import re

MIN_REPEAT_COUNT = 4
MAX_PERIOD = 12  # tokens
_LOOP = re.compile(rf"(.{{1,{MAX_PERIOD}}}?)\1{{{MIN_REPEAT_COUNT - 1},}}", re.DOTALL)


def has_repetition(tokens: list[int]) -> bool:
    """Return whether a sequence occurs `MIN_REPEAT_COUNT` or more times in a row."""
    has_duplicates = len(tokens) - len(set(tokens)) >= MIN_REPEAT_COUNT - 1
    return has_duplicates and bool(_LOOP.search("".join(map(chr, tokens))))


def collapse_repetitions(tokens: list[int], exempt_tokens: frozenset[int]) -> list[int]:
    """Reduce each sequence that occurs `MIN_REPEAT_COUNT` or more times in a row to one copy.

    A sequence of only `exempt_tokens`, such as digits, is kept.
    """

    def collapse_loop(match: re.Match[str]) -> str:
        return match[0] if exempt_tokens.issuperset(map(ord, match[1])) else match[1]

    return list(map(ord, _LOOP.sub(collapse_loop, "".join(map(chr, tokens)))))
