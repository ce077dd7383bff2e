"""Reading delimited, JSON Lines and aligned corpora."""

import csv
import gzip
import io
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.data.text.lines import MAX_LINE_LENGTH, read_lines
from heedful.data.text.tokenizer import normalize_text
from heedful.errors import UserError
from heedful.tasks.translation.data.config import TextFilesConfig
from heedful.tasks.translation.data.corpus import read_file_pairs

PAIRS = [
    ("Hi.", "嗨。"),
    ('"Stop," he said.', "他说：“住手！”"),
    ("Yes, I can; you can't.", "我能，你不能。"),
    ("NA", "不适用"),
    ("=1+1", "二"),
    ("Thanks.", "谢谢。"),
]


def format_table(separator=",", rows=PAIRS, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def read_corpus(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    config, dropped = TextFilesConfig(file=name, **options), Counter()
    return list(read_file_pairs(config, config.get_files("train"), dropped)), dropped


TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.tsv", TSV, {}),
        ("a.csv", format_table(lineterminator="\r"), {}),
        ("a.txt", "\ufeff" + TSV.replace("\n", "\tCC-BY #1 (a, b)\r\n"), {}),
        ("a.tsv", "My corpus\n\nEnglish\tChinese\n\n" + TSV + "\t\n\n", {}),
        ("a.tsv", TSV.encode("utf-16"), {}),
        ("a.tsv", TSV.encode("gbk"), {"encoding": "gbk"}),
        ("a.TSV.GZ", gzip.compress(TSV.encode(), mtime=0), {}),
        ("a.tsv", format_table("\t"), {}),
        ("a.tsv", format_table("\t", quoting=csv.QUOTE_ALL), {}),
        ("a.txt", TSV.replace("\t", " ||| "), {}),
        ("a.csv", format_table(), {}),
        ("a.csv", "source,en,zh\n" + format_table(rows=[("web", *pair) for pair in PAIRS]), {}),
        ("a.tsv", "".join(f"s{i}\teng\t{a}\tcmn\t{b}\n" for i, (a, b) in enumerate(PAIRS)), {}),
        ("a.csv", "sep=;\n" + format_table(";"), {}),
        ("a.csv", "Title,\n英文,中文\n" + format_table(), {}),
        (
            "a.csv",
            "id,TARGET,Source\n" + format_table(rows=[(i, b, a) for i, (a, b) in enumerate(PAIRS)]),
            {},
        ),
        ("a.csv", format_table(rows=[(i, *pair) for i, pair in enumerate(PAIRS)]), {}),
        ("a.csv", format_table(rows=[pair[::-1] for pair in PAIRS]), {"columns": [1, 0]}),
        ("a.csv", "Before,After\n" + format_table(), {"columns": ["before", "after"]}),
        ("a.csv", "Before,After\n" + format_table(), {"header": True}),
        ("a.jsonl", "\n".join(json.dumps({"id": 1, "x": a, "y": b}) for a, b in PAIRS), {}),
        (
            "a.jsonl",
            "\n\n".join(json.dumps({"translation": {"zh": b, "en": a}}) for a, b in PAIRS),
            {"columns": ["en", "zh"]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_file_variants_give_the_same_pairs(name, content, options):
    assert read_corpus(name, content, **options)[0] == PAIRS


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("gap", ["\t", "\n", "\r\n\r\n"])
def test_quoted_cell_may_contain_a_tab_or_a_line_break(separator, gap):
    rows = [(f"a{gap}b", "一"), ("c", f'二{gap}"三"'), *PAIRS * 2]
    expected = [("a b", "一"), ("c", '二 "三"'), *PAIRS * 2]
    assert read_corpus("a.txt", format_table(separator, rows))[0] == expected


def test_quotation_may_span_several_pairs():
    rows = [('"Go.', '"走。'), ("Now.", '"快。'), ("Run.", '跑。"'), *PAIRS]
    assert read_corpus("a.tsv", "\n\n".join(map("\t".join, rows)))[0] == rows


SENTENCES = st.text('ab 你好,;"', min_size=1, max_size=9).map(lambda x: normalize_text(f"x{x}y"))


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=3, max_size=8), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(tmp_path_factory, pairs, separator):
    path = str(tmp_path_factory.getbasetemp() / "pairs.csv")
    assert read_corpus(path, format_table(separator, [("source", "target"), *pairs]))[0] == pairs


def test_dropped_rows_are_counted_by_cause():
    pairs, dropped = read_corpus("a.tsv", TSV * 3 + "alone\n\tempty\na\tb\tc\n")
    assert (len(pairs), sorted(dropped.values())) == (18, [1, 1, 1])


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.tsv", TSV.encode("gbk"), {}, "Line 1 .* data.encoding=gbk"),
        ("a.tsv", TSV, {"encoding": "klingon"}, "not a known encoding"),
        ("a.tsv", "", {}, "no columns"),
        ("a.csv", "en,zh\n", {}, "no sentence pairs"),
        ("a.txt", "one\ntwo, three\nfour\n", {}, "data.source and data.target"),
        ("a.tsv", TSV, {"columns": [0, 5]}, "0 to 1"),
        ("a.csv", "en,zh\n" + format_table(), {"columns": ["en", "de"]}, "from: en, zh"),
        ("a.csv", 'a,b\nc,"d\ne,f\n', {}, "quotation mark"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n{"a"', {}, "Line 2"),
        ("a.gz", gzip.compress(TSV.encode(), mtime=0)[:40], {}, "truncated"),
        ("a.tsv", "x" * (MAX_LINE_LENGTH + 1), {}, "exceeds the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_unreadable_file_is_refused_with_the_cause(name, content, options, message):
    with pytest.raises(UserError, match=message):
        read_corpus(name, content, **options)


def test_only_line_feeds_end_a_line_and_unequal_files_are_refused(cli):
    Path("a").write_bytes("one\rstill\u2028one\x85\r\ntwo\nthree".encode())
    Path("b").write_text("1\n2\n")
    assert list(read_lines("a")) == ["one\rstill\u2028one\x85", "two", "three"]
    status, _, err = cli("inspect", "experiment=translate", "data.source=a", "data.target=b")
    assert (status, "has 3 lines" in err, "has 2." in err) == (2, True, True)
