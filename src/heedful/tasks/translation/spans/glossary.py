"""A glossary: source terms, and the translations that the output must use for them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path

import regex

from heedful.data.text.pairs import Pair, read_pairs
from heedful.data.text.tokenizer import normalize_text
from heedful.errors import UserError
from heedful.tasks.translation.spans.detection import WORD, Kind, Match, Span

type GlossarySource = Glossary | Mapping[str, str] | str | PathLike[str]

_ALTERNATIVE_SEPARATOR = regex.compile(r"(?: \[[^][]*\])?(?: [:|] |$)")  # after an optional note


class Glossary:
    """Finds the longest terms in a text. Only a term in capitals is case-sensitive."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self.translations: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.max_lengths: Counter[str] = Counter()  # in words, by the term's first word
        for source, target in pairs:
            source = normalize_text(source)
            words = tuple(WORD.findall(source if source.isupper() else source.casefold()))
            targets = tuple(filter(None, _ALTERNATIVE_SEPARATOR.split(normalize_text(target))))
            if words and targets:
                self.translations[words] = self.translations.get(words, ()) + targets
                self.max_lengths |= {words[0].casefold(): len(words)}

    @classmethod
    def load(cls, source: GlossarySource, encoding: str = "utf-8") -> Glossary:
        """Build a glossary from a mapping, or from a file in any format of a corpus."""
        if isinstance(source, Glossary):
            return source
        if isinstance(source, Mapping):
            return cls(source.items())
        glossary = cls(read_pairs([str(Path(source).expanduser())], Counter(), encoding=encoding))
        if not glossary.translations:
            raise UserError(f"The glossary {source} has no row with a source and a target term.")
        return glossary

    def find_terms(self, text: str) -> Iterator[Match]:
        """Yield the terms of `text`, which are whole words and do not overlap."""
        matches, offset = list(WORD.finditer(text)), 0
        for index, first in enumerate(matches):
            max_length = self.max_lengths[first[0].casefold()] if first.start() >= offset else 0
            for stop in range(min(index + max_length, len(matches)), index, -1):
                words = tuple(match[0] for match in matches[index:stop])
                folded_words = tuple(word.casefold() for word in words)
                if targets := self.translations.get(words) or self.translations.get(folded_words):
                    start, offset = first.start(), matches[stop - 1].end()
                    yield start, offset, Span(text[start:offset], Kind.TERM, targets)
                    break
