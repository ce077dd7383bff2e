"""Prepare a line for translation: find its spans, and split it into sentences between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex

from heedful.data.text.segmentation import split_sentences
from heedful.tasks.translation.spans.detection import (
    Kind,
    Span,
    find_literals,
    find_markup,
    find_names,
    find_unknown_words,
    may_have_markup_or_literals,
    pair_tags,
    split_spans,
)
from heedful.tasks.translation.spans.glossary import Glossary
from heedful.tasks.translation.spans.policy import SpanPolicy
from heedful.tasks.translation.spans.vocabulary import Vocabulary

MAX_SENTENCE_LENGTH = 1500  # characters; the cost of restoration is quadratic in it
_LINE_BREAK_OR_CLOSING_TAG = regex.compile(r"(?i)</|<(?:br|hr|p|li|img)\b|<!|[{\\]")
_MARKER_KINDS = (Kind.TEXT, Kind.TAG, Kind.SYMBOL)


@dataclass
class Sentence:
    spans: list[Span]
    is_upper_case: bool = False  # if so, its plain text has been recased
    is_markup: bool = False  # its line has a tag

    @property
    def has_words(self) -> bool:
        """Whether there is a word outside the spans."""
        return any(x.kind == Kind.TEXT and any(map(str.isalnum, x.text)) for x in self.spans)

    @property
    def is_plain(self) -> bool:
        """Whether it has no protected span, and needs no recasing or escaping."""
        is_one_text = len(self.spans) == 1 and self.spans[0].kind == Kind.TEXT
        return is_one_text and not (self.is_upper_case or self.is_markup)


@dataclass
class SentenceParser:
    """Finds the spans that `policy` protects, and the terms of `glossary`."""

    vocabulary: Vocabulary
    policy: SpanPolicy
    glossary: Glossary | None = None

    def parse_line(self, text: str, should_split: bool) -> list[Sentence]:
        """Return the sentences of the normalized `text`; only one, unless `should_split`."""
        if not (
            self.glossary or len(text) > MAX_SENTENCE_LENGTH or may_have_markup_or_literals(text)
        ):
            texts = split_sentences(text) if should_split else [text]
            return [self._parse_sentence([Span(x)], is_markup=False) for x in texts]
        spans = _convert_lone_tags(split_spans([Span(text)], find_markup))
        if self.glossary:
            spans = split_spans(spans, self.glossary.find_terms)
        spans = self._unprotect_translated_kinds(split_spans(spans, find_literals))
        is_markup = any(span.kind == Kind.TAG for span in spans)
        masked_text = "".join(map(_mask_span, spans))
        sentences = split_sentences(masked_text) if should_split else [masked_text]
        parts: Iterable[list[Span]] = _split_spans_at_sentences(spans, masked_text, sentences)
        if spans == [Span(text)]:
            # Capitals and unknown characters may yet give spans, which limit a sentence's length.
            is_short = max(map(len, sentences)) <= MAX_SENTENCE_LENGTH
            if is_short or (text == text.lower() and self.vocabulary.is_known(text)):
                parts = ([Span(sentence)] for sentence in sentences)
        return [self._parse_sentence(part, is_markup) for part in parts]

    def _unprotect_translated_kinds(self, spans: list[Span]) -> list[Span]:
        result: list[Span] = []
        for span in spans:
            if span.kind in self.policy.translated_kinds:
                span = Span(span.text)
            if result and span.kind == result[-1].kind == Kind.TEXT:
                span = Span(result.pop().text + span.text)
            result.append(span)
        return result

    def _parse_sentence(self, spans: list[Span], is_markup: bool) -> Sentence:
        vocabulary = self.vocabulary
        if len(spans) == 1 and self._is_plain_text(spans[0].text):
            return Sentence(spans, is_markup=is_markup)
        recased_spans = self._recase(spans)
        spans = [
            Span(vocabulary.replace_unknown_variants(span.text)) if span.kind == Kind.TEXT else span
            for span in recased_spans or spans
        ]
        if Kind.NAME not in self.policy.translated_kinds:
            spans = split_spans(spans, lambda text: find_names(text, vocabulary.is_rare))
        spans = split_spans(spans, lambda text: find_unknown_words(text, vocabulary.is_known))
        return Sentence(_merge_adjacent_spans(spans), bool(recased_spans), is_markup)

    def _is_plain_text(self, text: str) -> bool:
        """Return whether `text` needs no recasing, and has no name and no unknown character."""
        if text.isupper() or not self.vocabulary.is_known(text):
            return False
        is_name_translated = Kind.NAME in self.policy.translated_kinds
        return is_name_translated or not any(find_names(text, self.vocabulary.is_rare))

    def _recase(self, spans: list[Span]) -> list[Span] | None:
        """Recase a sentence in capitals, if the vocabulary spells it better in lower case."""
        text = " ".join(span.text for span in spans if span.kind == Kind.TEXT)
        if self.policy.reads_upper_case or not text.isupper() or sum(map(str.isupper, text)) < 3:
            return None
        if self.vocabulary.compute_cost(text.lower()) >= self.vocabulary.compute_cost(text):
            return None
        result, starts_sentence = [], True
        for span in spans:
            is_text = span.kind == Kind.TEXT
            result.append(
                Span(self.vocabulary.recase(span.text, starts_sentence)) if is_text else span
            )
            starts_sentence &= span.kind == Kind.TAG or not any(map(str.isalnum, span.text))
        return result


def _convert_lone_tags(spans: list[Span]) -> list[Span]:
    """Treat a tag that stands for a word, as in `Hello <name>!`, as a placeholder."""
    if not any(span.kind == Kind.TAG for span in spans):
        return spans
    pairs = pair_tags([span.text if span.kind == Kind.TAG else "" for span in spans])
    texts = ["", *(span.text for span in spans), ""]
    return [
        Span(span.text, Kind.PLACEHOLDER)
        if span.kind == Kind.TAG
        and index not in pairs
        and not _LINE_BREAK_OR_CLOSING_TAG.match(span.text)
        and not regex.search(r"[\w<>]", texts[index][-1:] + texts[index + 2][:1])
        else span
        for index, span in enumerate(spans)
    ]


def _merge_adjacent_spans(spans: list[Span]) -> list[Span]:
    """Merge spans that should share one proxy, such as `%s%d` or the two words of a name."""
    result: list[Span] = []
    word_kinds = {Kind.NAME, Kind.UNKNOWN_WORD}
    for span in spans:
        kinds = {span.kind, result[-1].kind if result else Kind.TEXT}
        if kinds == {Kind.SYMBOL}:
            span = Span(result.pop().text + span.text, Kind.SYMBOL)
        elif kinds.isdisjoint((*_MARKER_KINDS, Kind.TERM)):
            kind = Kind.UNKNOWN_WORD if kinds <= word_kinds else Kind.PLACEHOLDER
            span = Span(result.pop().text + span.text, kind)
        elif result[1:] and result[-1].text == " " and {span.kind, result[-2].kind} <= word_kinds:
            span = Span(f"{result[-2].text} {span.text}", span.kind)
            del result[-2:]
        result.append(span)
    return result


def _mask_span(span: Span) -> str:
    """Return text of the same length, in which no sentence ends."""
    if span.kind == Kind.TEXT or span.is_number:
        return span.text
    return regex.sub(r"[\p{Sentence_Terminal}; ]", "_", span.text)


def _split_spans_at_sentences(
    spans: list[Span], masked_text: str, sentences: list[str]
) -> Iterator[list[Span]]:
    """Yield the spans of each of `sentences`, in parts of about `MAX_SENTENCE_LENGTH` at most."""
    boundaries, offset = [], 0
    for sentence in sentences:
        start = masked_text.index(sentence, offset)
        offset = start + len(sentence)
        while offset - start > MAX_SENTENCE_LENGTH:
            window = masked_text[start : start + MAX_SENTENCE_LENGTH]
            start += window.rfind(" ") + 1 or MAX_SENTENCE_LENGTH
            boundaries.append(start)
        boundaries.append(offset)
    boundaries.reverse()
    current: list[Span] = []
    offsets = pairwise(accumulate((len(span.text) for span in spans), initial=0))
    for span, (start, end) in zip(spans, offsets, strict=True):
        offset = start
        while boundaries and boundaries[-1] <= end:
            # A boundary inside a protected span moves to its end.
            boundary = max(boundaries.pop(), offset if span.kind == Kind.TEXT else end)
            current.append(span._replace(text=span.text[offset - start : boundary - start]))
            if sentence_spans := _strip_spans(current):
                yield sentence_spans
            current, offset = [], boundary
        current.append(span._replace(text=span.text[offset - start :]))


def _strip_spans(spans: list[Span]) -> list[Span]:
    spans = [span for span in spans if span.text]
    if spans:
        spans[0] = spans[0]._replace(text=spans[0].text.lstrip())
        spans[-1] = spans[-1]._replace(text=spans[-1].text.rstrip())
    return [span for span in spans if span.text]
