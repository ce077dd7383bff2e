"""What a model's training corpus shows about spans: which it copies, and how it writes them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from heedful.data.text.pairs import Pair
from heedful.data.text.tokenizer import SPACE, Tokenizer
from heedful.decoding.repetition import has_repetition
from heedful.tasks.translation.spans.detection import (
    Kind,
    Span,
    find_literals,
    find_markup,
    find_names,
    split_spans,
)
from heedful.tasks.translation.spans.numbers import extract_digits, find_number, pair_separators
from heedful.tasks.translation.spans.vocabulary import Vocabulary

MIN_EXAMPLE_COUNT = 10  # with fewer spans of a kind, the corpus does not change its default
MIN_COPY_RATE = 0.3
MIN_NAME_COPY_RATE = 0.5  # higher, since a capitalized word is not always a name
PROXY_COUNT = 12
_NUMBER_KINDS = [Kind.NUMBER, Kind.SMALL_NUMBER]


@dataclass(frozen=True, kw_only=True)
class SpanPolicy:
    """The `span_policy` of `model.json`. The default proxies suit a published model."""

    translated_kinds: list[str] = field(default_factory=list)  # not protected
    separators: dict[str, str] = field(default_factory=dict)  # in numbers, source to target
    writes_tags: bool = False  # the model was trained to copy tags
    reads_upper_case: bool = False  # so a line in capitals is not recased
    repeats_tokens: bool = False  # so repetition in the output is not a fault
    min_length_ratio: float = 0.4  # output tokens / source tokens, below which a line is reported
    # Words and numbers that the model copies.
    word_proxies: list[str] = field(default_factory=lambda: [f"XQ{x}" for x in "ABCDEFGH"])
    number_proxies: list[str] = field(default_factory=lambda: "47 83 56 29 74 38 65 92".split())


def select_proxies(
    tokenizer: Tokenizer, aligned_tokens: Tensor, source_counts: np.ndarray
) -> tuple[list[str], list[str]]:
    """Return the words and the numbers that are their own translation in a lexicon.

    The most reliable come first, by `source_counts`, the frequency of each token in the sources.
    """
    pieces = tokenizer.pieces(range(len(aligned_tokens)))
    counts: Counter[str] = Counter()
    for token, best_token in enumerate(aligned_tokens[:, 0].tolist()):
        word, translation = (pieces[x].removeprefix(SPACE) for x in (token, best_token))
        is_word_start = SPACE in pieces[token] + pieces[best_token]
        if word.casefold() == translation.casefold() and (is_word_start or word.isdecimal()):
            counts[word] += source_counts[token]
    ranked = [word for word, _ in counts.most_common()]
    words = [x for x in ranked if x.isalpha() and len(x) > 2 and x.lower() != x.upper()]
    numbers = [x for x in ranked if x.isdecimal() and not x.startswith("0")]
    # A name fits more contexts than a common noun, and a small number may be written as a word.
    return (
        sorted(words[:PROXY_COUNT], key=lambda x: (x.islower(), len(x) < 4)),
        sorted(numbers[:PROXY_COUNT], key=lambda x: len(x) != 2),
    )


def infer_policy(tokenizer: Tokenizer, aligned_tokens: Tensor) -> SpanPolicy:
    """Infer the policy of a model in format 1 or 2 from its lexicon."""
    tokens, best_tokens = np.arange(len(aligned_tokens)), aligned_tokens[:, 0].numpy()
    # BPE scores rank tokens by their frequency on both sides. If a token translates to itself,
    # that frequency may come from the targets alone.
    scores = np.array([tokenizer.processor.get_score(token) for token in tokens.tolist()])
    estimated_counts = np.where(best_tokens == tokens, 0.05, 1) / (100 - scores.clip(max=0))
    words, numbers = select_proxies(tokenizer, aligned_tokens, estimated_counts)
    pieces = [x.removeprefix(SPACE) for x in tokenizer.pieces(tokens[best_tokens > 0].tolist())]
    has_words = sum(map(str.isalpha, pieces)) > 0.1 * len(pieces)
    has_numbers = sum(map(str.isdecimal, pieces)) >= MIN_EXAMPLE_COUNT
    copies_numbers = has_words and bool(numbers or not has_numbers)
    # Where many words are capitalized, as in German, a rare one is seldom a name.
    marks_names = sum(map(str.istitle, pieces)) < 0.25 * sum(map(str.islower, pieces))
    translated_kinds = [] if words and marks_names else [Kind.NAME]
    return SpanPolicy(
        translated_kinds=[*translated_kinds, *([] if copies_numbers else _NUMBER_KINDS)],
        repeats_tokens=not has_words,
        word_proxies=words,
        number_proxies=numbers,
    )


def learn_policy(pairs: Sequence[Pair], tokenizer: Tokenizer, prior: SpanPolicy) -> SpanPolicy:
    """Return `prior`, updated with what the sample `pairs` of the training corpus shows."""
    counts, copy_counts, separators = _count_copies(pairs, Vocabulary(tokenizer))
    translated_kinds = set(prior.translated_kinds)
    for kind in (kind for kind, count in counts.items() if count >= MIN_EXAMPLE_COUNT):
        min_rate = MIN_NAME_COPY_RATE if kind == Kind.NAME else MIN_COPY_RATE
        translated_kinds.discard(kind)
        if copy_counts[kind] < min_rate * counts[kind]:
            translated_kinds.add(kind)
    sources, targets = zip(*pairs, strict=True)
    if np.mean([any(map(str.isalpha, source)) for source in sources]) < 0.5:
        translated_kinds.update(_NUMBER_KINDS)  # numbers are the content, as in `reverse`
    source_tokens, target_tokens = tokenizer.encode(sources), tokenizer.encode_targets(targets)
    ratios = [len(y) / max(len(x), 1) for x, y in zip(source_tokens, target_tokens, strict=True)]
    repetition_rate = np.mean([has_repetition(x) for x in target_tokens])
    return replace(
        prior,
        translated_kinds=sorted(translated_kinds),
        separators=prior.separators
        | {key: x.most_common(1)[0][0] for key, x in separators.items() if x.total() >= 3},
        writes_tags=prior.writes_tags or copy_counts[Kind.TAG] >= 2 * MIN_EXAMPLE_COUNT,
        reads_upper_case=bool(np.mean([source.isupper() for source in sources]) > 0.2),
        repeats_tokens=bool(repetition_rate > 0.005),
        min_length_ratio=round(0.75 * float(np.quantile(ratios, 0.01)), 2),
    )


def _count_copies(
    pairs: Sequence[Pair], vocabulary: Vocabulary
) -> tuple[Counter[Kind], Counter[Kind], dict[str, Counter[str]]]:
    """Count the spans and the copied spans by kind, and the translations of each separator."""
    counts: Counter[Kind] = Counter()
    copy_counts: Counter[Kind] = Counter()
    separators: dict[str, Counter[str]] = defaultdict(Counter)
    for source, target in pairs:
        spans = split_spans(split_spans([Span(source)], find_markup), find_literals)
        for span in split_spans(spans, lambda text: find_names(text, vocabulary.is_rare)):
            is_copied = span.text in target
            if span.is_number:
                number = extract_digits(span.text)
                start, end = next(find_number(number, "", target), (0, 0))
                is_copied = end > start
                for separator, translation in pair_separators(number, target[start:end]):
                    separators[separator][translation] += 1
            counts[span.kind] += 1
            copy_counts[span.kind] += is_copied
        # Markup that only the target has is generated, not copied.
        counts.update(span.kind for *_, span in find_markup(target) if span.text not in source)
    del counts[Kind.TEXT]
    return counts, copy_counts, separators
