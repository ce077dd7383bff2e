"""What a model's vocabulary can spell, and the rewriting of text that it spells badly."""

import unicodedata
from functools import cached_property

import regex

from heedful.data.text.tokenizer import Tokenizer
from heedful.transformer.translator import UNKNOWN

MIN_NAME_TOKENS = 3  # a capitalized word of this many tokens is rare
_ASCII_PUNCTUATION = dict(zip("‘’‚“”„«»–—−‐‑", '\'\'\'"""""-----', strict=True))


class Vocabulary:
    """Answers questions about text with the source side of `tokenizer`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._known_characters, self._unknown_characters = {" "}, set[str]()  # of those seen

    @cached_property
    def digit_tokens(self) -> frozenset[int]:
        """The tokens that hold a digit."""
        pieces = self.tokenizer.pieces(range(len(self.tokenizer)))
        return frozenset(i for i, piece in enumerate(pieces) if any(map(str.isdecimal, piece)))

    def is_known(self, text: str) -> bool:
        """Return whether the vocabulary has every character of `text`."""
        if self._known_characters.issuperset(text):
            return True
        for character in set(text) - self._known_characters - self._unknown_characters:
            is_unknown = UNKNOWN in self.tokenizer.encode([character])[0]
            (self._unknown_characters if is_unknown else self._known_characters).add(character)
        return self._known_characters.issuperset(text)

    def is_rare(self, word: str) -> bool:
        """Return whether `word` is spelled with many short tokens."""
        return len(self.tokenizer.encode([word])[0]) >= max(MIN_NAME_TOKENS, len(word) / 3)

    def replace_unknown_variants(self, text: str) -> str:
        """Replace each unknown character that has a known variant, such as `’` by `'`."""
        if self.is_known(text):
            return text
        if not any(map(self.is_known, "AEIOST")) and self.is_known(text.lower()):
            return text.lower()  # the model was trained on lower-case text
        variants = {
            ord(x): _ASCII_PUNCTUATION.get(x) or unicodedata.normalize("NFKC", x)
            for x in set(text)
            if not (self.is_known(x) or x.isnumeric())
        }
        return text.translate({k: x for k, x in variants.items() if self.is_known(x)})

    def recase(self, text: str, starts_sentence: bool) -> str:
        """Give each word of the upper-case `text` the letter case that has the fewest tokens."""
        first_word = regex.search(r"\p{L}", text)

        def recase_word(match: regex.Match) -> str:
            forms = [match[0].lower(), match[0].capitalize()]
            if starts_sentence and match.start() == first_word.start():
                return forms[self.is_known(forms[1])]
            return min(forms, key=self.compute_cost)

        return regex.sub(r"\p{L}[\p{L}\p{M}'’]*", recase_word, text)

    def compute_cost(self, text: str) -> tuple[int, int]:
        """Return the number of unknown tokens in `text`, and the number of all its tokens."""
        (tokens,) = self.tokenizer.encode([text])
        return tokens.count(UNKNOWN), len(tokens)
