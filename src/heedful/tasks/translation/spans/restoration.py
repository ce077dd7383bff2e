"""Edit a model's output, so that it has each span of the source exactly once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import regex

from heedful.tasks.translation.spans.attempt import Attempt, Range, count_characters
from heedful.tasks.translation.spans.detection import LETTER, WORD, Kind, find_markup, pair_tags
from heedful.tasks.translation.spans.numbers import NUMBER, extract_digits, localize_number
from heedful.tasks.translation.spans.placement import MarkerPlacer

MIN_REPLACED_SHARE = 0.5  # a word that is aligned this much to a missing span is its mistranslation
_TAG_FRAGMENT = regex.compile(r"</?\w*>?|/?\w*>")
# It marks an edit, and becomes a space only where two words or numbers would otherwise merge.
_SEPARATOR = "\0"  # normalized text never has it
_SEPARATOR_BETWEEN_LETTERS = regex.compile(
    rf"(?V1)(?<={LETTER}){_SEPARATOR}+(?={LETTER})|(?<=\d{_SEPARATOR}*[.,]){_SEPARATOR}+(?=\d)"
)
_FINAL_MARK = regex.compile(r"[\p{Sentence_Terminal}:][\p{Quotation_Mark})]*$")
_CLOSING_PUNCTUATION = regex.compile(r"[.,;:!?)]+(?!\S)")
_BARE_AMPERSAND = regex.compile(r"&(?!#?\w+;)")


@dataclass
class _Word:
    text: str
    start: int  # the range of the model's output
    end: int
    span_index: int | None = None


class Restoration:
    """Restores the spans of `attempt` in `output`, the model's translation of `attempt.text`."""

    def __init__(self, attempt: Attempt, output: str) -> None:
        self.attempt, self.spans, self.output = attempt, attempt.spans, output
        self.ranges = attempt.locate_spans(output)
        self.words = self._split_words()
        self.needs_alignment = len(self.ranges) < sum(x.kind != Kind.TEXT for x in self.spans)

    def build_text(self, alignment: np.ndarray | None) -> str:
        """Return the final translation.

        `alignment` is `[output characters, source characters]`, not counting whitespace. It is
        required if `needs_alignment`, which means that a span must be inserted.
        """
        shares = np.zeros((0, 0)) if alignment is None else self._accumulate_alignment(alignment)

        def get_shares(start: int, end: int) -> np.ndarray:
            return shares[:, end] - shares[:, start]

        for index in self.attempt.visible_indices:
            if index not in self.ranges and self.spans[index].kind not in (Kind.TAG, Kind.SYMBOL):
                self._replace_mistranslation(
                    index, get_shares(*self.attempt.offsets[index : index + 2])
                )
        markers = [
            index
            for index, span in enumerate(self.spans)
            if span.kind != Kind.TEXT and index not in self.ranges
        ]
        tags = [self.spans[index].text if self._is_tag(index) else "" for index in markers]
        pairs = {markers[start]: markers[end] for start, end in pair_tags(tags).items()}
        placer = MarkerPlacer(self.attempt.offsets, pairs, get_shares)
        markers_by_word = defaultdict(list)
        source = range(self.attempt.offsets[-1])
        for word_index, marker in placer.assign_positions(markers, source, range(len(self.words))):
            markers_by_word[word_index].append(marker)

        is_markup = self.attempt.sentence.is_markup
        escapes_ampersands = is_markup and not _BARE_AMPERSAND.search(self.attempt.text)
        parts, offset = [], 0
        for word_index, word in enumerate([*self.words, _Word("", len(self.output), 0)]):
            skipped_text = self.output[offset : word.start]  # whitespace, and deleted text
            space = skipped_text[-1:] if skipped_text[-1:].isspace() else ""
            if not space and " " in skipped_text and word.text[:1].isalnum():
                space = " "
            parts.append(_SEPARATOR if skipped_text else "")
            marker_text = self._join_markers(markers_by_word[word_index], space, pairs)
            if not space and _CLOSING_PUNCTUATION.match(self.output, word.start):
                marker_text = marker_text.rstrip(" ")
            parts.append(marker_text)
            text = word.text
            if word.span_index is None:
                text = text.upper() if self.attempt.sentence.is_upper_case else text
                if escapes_ampersands and _BARE_AMPERSAND.match(self.output, word.start):
                    text = "&amp;"
            parts.append(text)
            offset = word.end
        text = _SEPARATOR_BETWEEN_LETTERS.sub(" ", "".join(parts)).replace(_SEPARATOR, "")
        return regex.sub(" {2,}", " ", text).strip()

    def _is_tag(self, index: int) -> bool:
        return self.spans[index].kind == Kind.TAG

    def _find_invented_ranges(self) -> Iterator[Range]:
        """Yield the markup and the copies of spans that may not stay, unless they are located."""
        attempt, output = self.attempt, self.output
        for start, end, span in find_markup(output):
            if span.kind not in attempt.policy.translated_kinds:
                yield start, end
        plain_text = "".join(span.text for span in self.spans if span.kind == Kind.TEXT)
        if Kind.TAG not in attempt.policy.translated_kinds and not {*"<>"} & {*plain_text}:
            yield from (match.span() for match in _TAG_FRAGMENT.finditer(output))
        for index in attempt.visible_indices:
            # A small number may also translate a word, such as the name of a month.
            may_repeat = self.spans[index].kind in (Kind.SMALL_NUMBER, Kind.TERM, Kind.NAME)
            if index in attempt.proxies or not may_repeat:
                yield from attempt.find_occurrences(index, output)

    def _split_words(self) -> list[_Word]:
        """Split the output into located spans and other words, without invented text."""
        is_plain = np.ones(len(self.output), bool)
        words = []
        for index, (start, end) in self.ranges.items():
            is_plain[start:end] = False
            words.append(_Word(self._get_text(index, self.output[start:end]), start, end, index))
        for start, end in self._find_invented_ranges():
            if is_plain[start:end].all():
                is_plain[start:end] = False
        plain_text = "".join(
            x if keep else " " for x, keep in zip(self.output, is_plain, strict=True)
        )
        for match in regex.finditer(rf"(?V1){NUMBER.pattern}|{WORD.pattern}", plain_text):
            words.append(_Word(match[0], *match.span()))
        return sorted(words, key=lambda word: word.start)

    def _get_text(self, index: int, model_text: str | None = None) -> str:
        """Return the final text of a span, for which the model wrote `model_text`, if anything."""
        span, separators = self.spans[index], self.attempt.policy.separators
        if model_text and index not in self.attempt.proxies:
            if not (span.is_number and separators):
                return model_text
            number = extract_digits(span.text)
            has_same_digits = regex.findall(r"\d", model_text) == regex.findall(r"\d", number)
            is_reformatted = has_same_digits and model_text != number
            is_amount = not separators.keys().isdisjoint(number) and number[1:].count(".") < 2
            return (
                localize_number(number, separators) if is_reformatted and is_amount else model_text
            )
        if span.is_number:
            return localize_number(span.text, separators)
        if span.kind in (Kind.NAME, Kind.UNKNOWN_WORD) and self.attempt.sentence.is_upper_case:
            return span.text.upper()
        return span.translations[0] if span.translations else span.text

    def _accumulate_alignment(self, weights: np.ndarray) -> np.ndarray:
        """Return `[words, source characters + 1]`. Each row rises from 0 to 1."""
        result = np.zeros((len(self.words), weights.shape[1] + 1))
        for row, word in zip(result, self.words, strict=True):
            start = count_characters(self.output[: word.start])
            length = count_characters(self.output[word.start : word.end])
            row[1:] = weights[start : start + length].sum(0)
            if (index := word.span_index) is not None:  # its source is known
                row[:] = 0
                row[1 + self.attempt.offsets[index] : 1 + self.attempt.offsets[index + 1]] = 1
        if self.words and all(_FINAL_MARK.search(x) for x in (self.output, self.attempt.text)):
            result[-1], result[-1, -1] = 0, 1  # attention rarely aligns the final punctuation
        return result.cumsum(1) / result.sum(1, keepdims=True).clip(min=1e-9)

    def _replace_mistranslation(self, index: int, shares: np.ndarray) -> None:
        """Replace the word that the model wrote for the missing span `index`, if there is one.

        `shares` is the share of each word's alignment that falls in the span.
        """
        expects_number = (
            self.attempt.proxies.get(index, "").isdecimal() or self.spans[index].is_number
        )
        for position, word in enumerate(self.words):
            if word.span_index is not None or not word.text[0].isalnum():
                shares[position] = 0
            elif expects_number and word.text[0].isdecimal():
                shares[position] += MIN_REPLACED_SHARE
        if len(shares) and shares.max() >= MIN_REPLACED_SHARE:
            word = self.words[int(shares.argmax())]
            word.text, word.span_index = self._get_text(index), index
            self.ranges[index] = word.start, word.end

    def _join_markers(self, markers: list[int], space: str, pairs: dict[int, int]) -> str:
        """Return the text between two words: `markers`, and the `space` that the model wrote."""
        parts = []
        for marker in markers:
            before, after = self.attempt.get_neighbors(marker)
            text = self._get_text(marker)
            if not self._is_tag(marker):
                is_word = self.spans[marker].kind != Kind.SYMBOL
                pads_before = before == " " or (is_word and bool(space))
                pads_after = after == " " or (is_word and bool(space))
                text = (" " if pads_before else _SEPARATOR) + text
                text += " " if pads_after else _SEPARATOR
            is_opening = marker in pairs or (before in ("", " ") and after.isalnum())
            if is_opening and not text.startswith("</"):
                text, space = space + text, ""
            parts.append(text)
        return "".join(parts) + space
