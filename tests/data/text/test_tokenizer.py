"""Normalising and tokenising text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.data.text.tokenizer import SPECIAL_PIECES, Tokenizer, normalize_text
from heedful.errors import UserError
from heedful.transformer.translator import END, MASK, PAD, START, UNKNOWN

PAIRS = [
    ("Hi.", "嗨。"),
    ('"Stop," he said.', "他说：“住手！”"),
    ("Yes, I can; you can't.", "我能，你不能。"),
    ("NA", "不适用"),
    ("=1+1", "二"),
    ("Thanks.", "谢谢。"),
]


@pytest.fixture(scope="module", params=["subword", "word", "character"])
def tokenizer(request):
    return Tokenizer.train(
        [x for pair in PAIRS for x in pair] + ["Ａ（ｂ）<s></s> é①"], request.param, 5000
    )


@given(st.text('Hi.Stop "嗨，：“！”（）Ａ①é<s/>\t', max_size=30))
def test_text_round_trips(tokenizer, text):
    (tokens,) = tokenizer.encode([normalize_text(text)])
    assert tokenizer.decode(tokens) == " ".join(text.split())
    assert all(token > END for token in tokens)
    assert tuple(tokenizer.pieces([PAD, UNKNOWN, START, MASK, END])) == SPECIAL_PIECES


def test_word_vocabularies_keep_words_whole_and_split_chinese():
    tokenizer = Tokenizer.train([x for pair in PAIRS for x in pair], "word", 200)
    assert tokenizer.pieces(tokenizer.encode(["Thanks. 谢谢"])[0]) == ["▁Thanks", ".", "▁谢", "谢"]
    with pytest.raises(UserError, match="too small"):
        Tokenizer.train(["abcdefgh"], "subword", 9)


def test_nonbreaking_space_round_trips_only_if_it_is_in_the_vocabulary():
    text = normalize_text(" Oui\u00a0\u00a0!  \u202fNon\u00a0", keep_nonbreaking_spaces=True)
    assert text == "Oui\u00a0! Non"
    for kind in ("subword", "word", "character"):
        for training_text in (text, normalize_text(text)):
            tokenizer = Tokenizer.train([training_text], kind, 50)
            assert tokenizer.decode(tokenizer.encode([text])[0]) == training_text
