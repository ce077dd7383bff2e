"""Translate sentences, again where a span is lost, and restore the spans in the best attempt."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from heedful.tasks.translation.sentences import Output
from heedful.tasks.translation.spans.attempt import Attempt
from heedful.tasks.translation.spans.detection import Kind
from heedful.tasks.translation.spans.policy import SpanPolicy
from heedful.tasks.translation.spans.restoration import Restoration
from heedful.tasks.translation.spans.sentences import Sentence
from heedful.tasks.translation.spans.vocabulary import Vocabulary

MAX_ATTEMPTS = 3
MAX_VISIBLE_LENGTH = 40  # characters; a longer span is always hidden from the model


def translate_protected(
    sentences: Sequence[Sentence],
    policy: SpanPolicy,
    vocabulary: Vocabulary,
    translate: Callable[[dict[int, str]], list[list[Output]]],
    align: Callable[[list[tuple[str, Output]]], Iterator[np.ndarray]],
) -> list[list[Output]]:
    """Return the n-best list of each sentence, with all its spans in every output.

    Args:
        sentences: The parsed sentences.
        policy: The model's.
        vocabulary: The model's.
        translate: Maps texts, by their sentence's index, to n-best lists.
        align: Yields, for each text and its translation, the weights that `Restoration` takes.
    """
    results: dict[int, list[Output]] = {}
    hidden_indices: dict[int, set[int]] = {}
    plain_texts: dict[int, str] = {}  # most sentences; they need no `Attempt`
    for index, sentence in enumerate(sentences):
        if (text := _get_fixed_translation(sentence)) is not None:
            results[index] = [Output(text, 0.0)]
        elif sentence.is_plain and not policy.writes_tags:
            plain_texts[index] = sentence.spans[0].text
        else:
            hidden_indices[index] = _select_hidden_spans(sentence, policy, vocabulary)

    best_attempts: dict[int, tuple[int, Attempt, list[Output]]] = {}  # with the missing count
    translated_texts: dict[int, str] = {}  # the latest of each sentence
    for attempt_index in range(MAX_ATTEMPTS):
        attempts = {
            index: Attempt(sentences[index], hidden, policy, attempt_index)
            for index, hidden in hidden_indices.items()
        }
        texts = plain_texts | {index: attempt.text for index, attempt in attempts.items()}
        # A retry has the same text if it hides no further span and uses the same proxies.
        if texts := {i: text for i, text in texts.items() if text != translated_texts.get(i)}:
            results |= zip(texts, translate(texts), strict=True)
            translated_texts |= texts
        plain_texts, hidden_indices = {}, {}
        for index, attempt in attempts.items():
            outputs = results[index]
            missing = attempt.visible_indices and attempt.find_missing_spans(outputs[0].text)
            if index not in best_attempts or len(missing) <= best_attempts[index][0]:
                best_attempts[index] = len(missing), attempt, outputs
            if any(_should_retry(attempt, span_index) for span_index in missing):
                hidden_indices[index] = {*attempt.hidden_indices, *missing}

    restorations = {
        (index, rank): Restoration(attempt, output.text)
        for index, (_, attempt, outputs) in best_attempts.items()
        for rank, output in enumerate(outputs)
    }
    results |= {index: list(outputs) for index, (*_, outputs) in best_attempts.items()}
    alignments = align(
        [
            (restoration.attempt.text, results[index][rank])
            for (index, rank), restoration in restorations.items()
            if restoration.needs_alignment
        ]
    )
    for (index, rank), restoration in restorations.items():
        text = restoration.build_text(next(alignments) if restoration.needs_alignment else None)
        results[index][rank] = results[index][rank]._replace(text=text)
    return [results[index] for index in range(len(sentences))]


def _should_retry(attempt: Attempt, span_index: int) -> bool:
    """Return whether another attempt is likely to place a missing span better than alignment."""
    kind = attempt.spans[span_index].kind
    if kind == Kind.SMALL_NUMBER:  # the model wrote it as a word, which restoration replaces
        return False
    return not (kind == Kind.NAME and span_index in attempt.proxies)


def _get_fixed_translation(sentence: Sentence) -> str | None:
    """Return the translation of a sentence that needs no model: only spans, or a single term."""
    spans = sentence.spans
    if sentence.has_words or sum(span.kind == Kind.TERM for span in spans) > 1:
        return None
    text = "".join(span.translations[0] if span.translations else span.text for span in spans)
    return text.upper() if sentence.is_upper_case and len(spans) == 1 else text


def _select_hidden_spans(
    sentence: Sentence, policy: SpanPolicy, vocabulary: Vocabulary
) -> set[int]:
    """Return the indices of the spans that the model cannot be expected to copy."""
    hidden_indices = {
        index
        for index, span in enumerate(sentence.spans)
        if span.kind != Kind.TEXT
        and (
            span.kind == Kind.ADDRESS
            or (span.kind == Kind.TAG and not policy.writes_tags)
            or len(span.text) > MAX_VISIBLE_LENGTH
            or not vocabulary.is_known(span.text)
        )
    }
    tag_indices = {index for index, span in enumerate(sentence.spans) if span.kind == Kind.TAG}
    return hidden_indices | tag_indices if hidden_indices & tag_indices else hidden_indices
