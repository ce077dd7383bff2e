"""Generated sentence pairs."""

import pytest

from heedful.tasks.translation.data.config import NumbersConfig
from heedful.tasks.translation.data.generated import generate_splits, spell_chinese, spell_english
from heedful.tasks.translation.data.splits import SPLITS


@pytest.mark.parametrize(
    ("number", "words", "numeral"),
    [
        (0, "zero", "零"),
        (15, "fifteen", "十五"),
        (110, "one hundred ten", "一百一十"),
        (1001, "one thousand one", "一千零一"),
        (100_010, "one hundred thousand ten", "十万零一十"),
        (20_300, "twenty thousand three hundred", "二万零三百"),
        (1_200_000, "one million two hundred thousand", "一百二十万"),
        (1_000_100_042, "one billion one hundred thousand forty-two", "十亿零一十万零四十二"),
    ],
)
def test_numbers_are_spelled_in_both_languages(number, words, numeral):
    assert (spell_english(number), spell_chinese(number)) == (words, numeral)


def test_held_out_numbers_are_unseen():
    splits = generate_splits(NumbersConfig(pairs=3000, held_out=100))
    assert [len({t for _, t in splits[s]} - {t for _, t in splits["train"]}) for s in SPLITS] == [
        0,
        100,
        100,
    ]
