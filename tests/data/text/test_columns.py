"""Detecting a corpus's header, and selecting its source and target columns."""

from collections import Counter
from pathlib import Path

import pytest

from heedful.data.text.pairs import read_pairs
from heedful.errors import UserError

PAIRS = [(f"I see {index} cats.", f"Je vois {index} chats.") for index in range(30)]


def read(header, template="{0},{1}", pairs=PAIRS):
    rows = [template.format(*pair, index=index) for index, pair in enumerate(pairs)]
    Path("a.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return list(read_pairs(["a.csv"], Counter()))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Inglés,Francés", "{0},{1}"),
        ("English (US),Français (Canada)", "{0},{1}"),
        ("en-US,fr_FR", "{0},{1}"),
        ("Question,Answer", "{0},{1}"),
        ("target_fr,source_en", "{1},{0}"),
        ("译文,原文", "{1},{0}"),
        (",English,Francais", "{index},{0},{1}"),
        ("序号,甲,乙", "{index},{0},{1}"),
        ("id,en,fr", "s_{index},{0},{1}"),
        ("sourceLang,targetLang,note,sourceString,targetString", "en,fr,See {index} b,{0},{1}"),
        ("source,target,src_text,tgt_text", "en,fr,{0},{1}"),
        ("Exported,today,\nid,en,fr", "{index},{0},{1}"),
    ],
)
def test_header_is_not_a_pair(header, template):
    assert read(header, template) == PAIRS


@pytest.mark.parametrize("row", ["English,Anglais", "Hi.,Salut.", "No,No", "Go,Va", "source,源"])
def test_short_first_pair_is_not_a_header(row):
    pairs = [("Run", "Cours"), ("Stop it", "Arrête"), ("Tea", "Thé")]
    assert read(row, pairs=pairs) == [tuple(row.split(",")), *pairs]


def test_repeated_header_is_skipped():
    assert read("en,fr", pairs=[*PAIRS, ("en", "fr"), *PAIRS]) == PAIRS * 2


@pytest.mark.parametrize(
    ("header", "template"),
    [("id,target", "{index},{1}"), ("", "{index},{1}"), ("key,fr", "doc_{index},{1}")],
)
def test_row_ids_are_not_sources(header, template):
    with pytest.raises(UserError, match="no two columns of text"):
        read(header, template)


def test_numbers_can_be_sources():
    pairs = [("1", "one"), ("2", "two"), ("3", "three"), ("4", "four")]
    assert read("", pairs=pairs) == pairs
