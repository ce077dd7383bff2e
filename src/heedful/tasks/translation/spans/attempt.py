"""One attempt to translate a sentence: the text that the model reads, and the spans it kept."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from itertools import accumulate, cycle

import regex

from heedful.tasks.translation.spans.detection import LETTER, Kind, Span, find_markup, pair_tags
from heedful.tasks.translation.spans.numbers import extract_digits, find_number
from heedful.tasks.translation.spans.policy import SpanPolicy
from heedful.tasks.translation.spans.sentences import Sentence

type Range = tuple[int, int]

_LETTER = regex.compile(f"(?V1){LETTER}")


def count_characters(text: str) -> int:
    """Return the length of `text` without whitespace, in which source offsets are measured."""
    return sum(map(len, text.split()))


class Attempt:
    """A sentence in which the spans with `hidden_indices` are removed or replaced by proxies.

    Each `attempt_index` selects other proxies.
    """

    def __init__(
        self, sentence: Sentence, hidden_indices: Set[int], policy: SpanPolicy, attempt_index: int
    ) -> None:
        self.sentence, self.spans, self.policy = sentence, sentence.spans, policy
        self.hidden_indices = hidden_indices
        self.proxies = self._select_proxies(attempt_index)
        texts = [self._get_visible_text(index) for index in range(len(self.spans))]
        for index in hidden_indices - self.proxies.keys():
            if index and self.get_neighbors(index)[1] in ".,!?;:":
                texts[index - 1] = texts[index - 1].rstrip()
        self.text = " ".join("".join(texts).split())
        # Span `i` is at `offsets[i]:offsets[i + 1]` of `text`, not counting whitespace.
        self.offsets = list(accumulate(map(count_characters, texts), initial=0))
        self.visible_indices = [
            index
            for index, span in enumerate(self.spans)
            if span.kind != Kind.TEXT and (index in self.proxies or index not in hidden_indices)
        ]

    def _select_proxies(self, attempt_index: int) -> dict[int, str]:
        if not self.hidden_indices:
            return {}
        text = " ".join(
            " ".join((span.text, *span.translations))
            for index, span in enumerate(self.spans)
            if index not in self.hidden_indices
        ).casefold()
        words, numbers = (
            [proxy for proxy in proxies if proxy.casefold() not in text]
            for proxies in (self.policy.word_proxies, self.policy.number_proxies)
        )
        word_cycle, number_cycle = (
            cycle(x[attempt_index // 2 :] + x[: attempt_index // 2])
            for x in (words or numbers, numbers or words)
        )
        return {
            index: next(number_cycle if self.spans[index].is_number else word_cycle)
            for index in sorted(self.hidden_indices)
            if self.spans[index].kind not in (Kind.TAG, Kind.SYMBOL) and (words or numbers)
        }

    def get_neighbors(self, index: int) -> tuple[str, str]:
        """Return the source characters before and after a span; empty at the sentence's ends."""
        before = self.spans[index - 1].text[-1] if index else ""
        return before, self.spans[index + 1].text[0] if index + 1 < len(self.spans) else ""

    def _get_visible_text(self, index: int) -> str:
        if index not in self.hidden_indices:
            return self.spans[index].text
        before, after = self.get_neighbors(index)
        if proxy := self.proxies.get(index):
            has_suffix = self.spans[index].is_number and after.isalpha()  # as in `47th`
            pads_after = bool(_LETTER.match(after)) and not has_suffix
            return " " * bool(_LETTER.match(before)) + proxy + " " * pads_after
        return " " if _LETTER.match(after) and before not in ('"', "(", "'") else ""

    def find_occurrences(self, index: int, output: str) -> Iterator[Range]:
        """Yield the ranges of `output` that are the visible span `index`, or its proxy."""
        span = self.spans[index]
        text = self.proxies.get(index, span.text)
        if text.isdecimal() or (span.is_number and index not in self.proxies):
            is_last = index + 1 == len(self.spans) or index in self.proxies
            following_text = "" if is_last else self.spans[index + 1].text
            yield from find_number(extract_digits(text), following_text, output)
            return
        if span.translations and index not in self.proxies:
            # The term may be inflected, or be part of a compound.
            longest_first = sorted(span.translations, key=len, reverse=True)
            pattern = "(?i)" + "|".join(
                _build_word_pattern(x, "", len(x) < 5) for x in longest_first
            )
        elif index in self.proxies:
            pattern = "(?i)" + _build_word_pattern(text, "s?")
        else:
            pattern = _build_word_pattern(text, "s?" if span.kind == Kind.NAME else "")
        yield from (match.span() for match in regex.finditer(f"(?V1){pattern}", output))

    def locate_spans(self, output: str) -> dict[int, Range]:
        """Return the range of `output` for each visible span that it has. No two overlap."""
        ranges: dict[int, Range] = {}
        is_used = bytearray(len(output))
        indices = self.visible_indices
        if not self._has_valid_tags(output):
            indices = [index for index in indices if self.spans[index].kind != Kind.TAG]
        for index in sorted(indices, key=lambda i: self.offsets[i] - self.offsets[i + 1]):
            for start, end in self.find_occurrences(index, output):
                if not any(is_used[start:end]):
                    ranges[index], is_used[start:end] = (start, end), b"\1" * (end - start)
                    break
        return ranges

    def _has_valid_tags(self, output: str) -> bool:
        """Return whether `output` has exactly the tags of the source, paired in the same way."""
        tags = _get_tags(span for *_, span in find_markup(self.text))
        output_tags = _get_tags(span for *_, span in find_markup(output))
        return (
            Counter(tags) == Counter(output_tags)
            and _get_unpaired_tags(tags) == _get_unpaired_tags(output_tags)
            and all(output.count(x) == self.text.count(x) for x in "<>")
        )

    def find_missing_spans(self, output: str) -> set[int]:
        """Return the indices of the visible spans that `output` lacks."""
        return set(self.visible_indices) - self.locate_spans(output).keys()


def _build_word_pattern(text: str, suffix: str, is_whole_word: bool = True) -> str:
    before = f"(?<!{LETTER})" if is_whole_word and _LETTER.match(text) else ""
    after = f"(?={suffix}(?!{LETTER}))" if is_whole_word and _LETTER.match(text[-1]) else ""
    return before + regex.escape(text) + after


def _get_tags(spans: Iterable[Span]) -> list[str]:
    return [span.text for span in spans if span.kind == Kind.TAG]


def _get_unpaired_tags(tags: list[str]) -> list[str]:
    paired_indices = {index for pair in pair_tags(tags).items() for index in pair}
    return [tag for index, tag in enumerate(tags) if index not in paired_indices]
