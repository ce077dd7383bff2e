"""Generate sentence pairs: number words, reversed sequences and random tokens."""

import random
from collections.abc import Callable, Iterator

from heedful.data.text.pairs import Pair
from heedful.errors import UserError
from heedful.tasks.translation.data.config import GeneratedTextConfig, NumbersConfig, TokensConfig

_BELOW_TWENTY = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_ENGLISH_UNITS = ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred"))
_CHINESE_UNITS = ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十"))


def spell_english(number: int, hyphen: str = "-", joiner: str = " ") -> str:
    """Spell `number` in English. `joiner` precedes the last two digits: " and " is British."""
    for unit, name in _ENGLISH_UNITS:
        if number >= unit:
            head, rest = divmod(number, unit)
            tail = (
                (joiner if rest < 100 else " ") + spell_english(rest, hyphen, joiner)
                if rest
                else ""
            )
            return f"{spell_english(head, hyphen, joiner)} {name}{tail}"
    if number < 20:
        return _BELOW_TWENTY[number]
    tens, ones = divmod(number, 10)
    return _TENS[tens - 2] + (hyphen + _BELOW_TWENTY[ones] if ones else "")


def spell_chinese(number: int, leading: bool = True) -> str:
    """Spell `number` in Chinese, which groups digits in fours and has one 零 per run of zeros."""
    for unit, name in _CHINESE_UNITS:
        if number >= unit:
            head, rest = divmod(number, unit)
            count = "" if leading and unit == 10 and head == 1 else spell_chinese(head, leading)
            gap = "零" if rest < unit // 10 else ""
            return count + name + (gap + spell_chinese(rest, leading=False) if rest else "")
    return "零一二三四五六七八九"[number]


def _sample_number(config: NumbersConfig, rng: random.Random) -> tuple[object, Pair]:
    # The digit count is uniform. Zeros are oversampled, because their rules are the hardest.
    digits, zeros = rng.randint(1, config.digits), rng.choice([0, 0, 0.2, 0.6])
    number = rng.randint(digits > 1, 9)
    for _ in range(digits - 1):
        number = 10 * number + (0 if rng.random() < zeros else rng.randrange(10))
    words = spell_english(number, rng.choice("- "), rng.choice([" ", " ", " and "]))
    return number, (words, spell_chinese(number))


def list_symbols(config: TokensConfig) -> list[str]:
    """Return the words of `reverse` and `random_tokens`, which fill the vocabulary."""
    return [str(i) for i in range((config.vocabulary_size or 32) - 5)]


def generate_splits(config: GeneratedTextConfig) -> dict[str, list[Pair]]:
    """Return the three splits. A held-out example never occurs in training, in any spelling."""
    rng = random.Random(config.seed)
    sample: Callable[[], tuple[object, Pair]]
    if isinstance(config, NumbersConfig):
        numbers = config

        def sample() -> tuple[object, Pair]:
            return _sample_number(numbers, rng)
    else:
        assert isinstance(config, TokensConfig)
        tokens, words = config, list_symbols(config)

        def sample() -> tuple[object, Pair]:
            source = rng.choices(words, k=rng.randint(tokens.shortest, tokens.longest))
            target = source[::-1] if tokens.kind == "reverse" else rng.choices(words, k=len(source))
            return tuple(source), (" ".join(source), " ".join(target))

    def sample_candidates() -> Iterator[tuple[object, Pair]]:
        for _ in range(100 * config.held_out + 1000):
            yield sample()
        raise UserError(
            "Too few distinct examples exist: lower data.held_out, or allow longer ones."
        )

    train = [sample() for _ in range(config.pairs)]
    seen, held_out = {key for key, _ in train}, []
    for key, pair in sample_candidates():
        if key not in seen:
            seen.add(key)
            held_out.append(pair)
            if len(held_out) == 2 * config.held_out:
                break
    return {
        "train": [pair for _, pair in train],
        "validation": held_out[::2],
        "test": held_out[1::2],
    }
