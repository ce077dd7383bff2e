"""Splitting an input line into segments."""

from heedful.data.text.segmentation import join_sentences, split_sentences
from heedful.data.text.tokenizer import Tokenizer
from heedful.tasks.translation.sentences import split_long_sentence


def test_paragraph_is_split_into_sentences_and_long_ones_at_commas():
    text = "Dr. Li ran. Did he? 他跑了。真的！ " + "so, " * 9 + "long"
    tokenizer = Tokenizer.train([text], "word", 100)
    parts = [
        tokenizer.decode(segment)
        for tokens in tokenizer.encode(split_sentences(text))
        for segment in split_long_sentence(tokens, tokenizer, 9)
    ]
    assert parts == [
        "Dr. Li ran.",
        "Did he?",
        "他跑了。",
        "真的！",
        *["so, so, so, so,"] * 2,
        "so, long",
    ]
    assert join_sentences(parts[:4]) == "Dr. Li ran. Did he? 他跑了。真的！"
