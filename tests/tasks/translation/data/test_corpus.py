"""Splitting a corpus, and learning its vocabulary."""

import re
from pathlib import Path

import pytest

import heedful
from heedful.storage.migrations import migrate_config
from heedful.tasks.translation.data.config import Iwslt14Config, TextFilesConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.data.splits import SPLITS


def test_splits_share_no_source_and_ignore_row_order():
    rows = [
        f"{'Word' if n % 2 else 'word'} {i}\t译 {i} {n}\n"
        for i in range(200)
        for n in range(i % 3 + 1)
    ]
    actual = []
    for name, lines in (("a.tsv", rows), ("b.tsv", rows[::-1])):
        Path(name).write_text("".join(lines), encoding="utf-8")
        corpus = Corpus.read(TextFilesConfig(file=name))
        actual.append(
            [{source.lower() for source, _ in corpus.iterate_pairs(split)} for split in SPLITS]
        )
        assert sum(corpus.statistics[split] for split in SPLITS) == len(rows)
    assert actual[0] == actual[1]
    assert [len(sources) for sources in actual[0]] == [180, 10, 10]
    assert len(set().union(*actual[0])) == 200


def test_changed_file_is_read_again():
    for count in (30, 40):
        Path("a.tsv").write_text("".join(f"a {i}\tb {i}\n" for i in range(count)) + "x\t\n")
        summary = heedful.inspect("experiment=translate", "data.file=a.tsv")
        assert (summary["pairs"], summary["dropped"]) == (count, 1)


@pytest.mark.slow
def test_real_corpora_have_their_published_sizes(real_data):
    summary = heedful.inspect("experiment=multi30k")
    assert [summary[k] for k in ("train", "validation", "test", "dropped")] == [
        29000,
        1014,
        1000,
        0,
    ]
    statistics = Corpus.read(Iwslt14Config()).statistics
    assert [statistics[k] for k in ("train", "validation", "test")] == [160_215, 7282, 6750]
    summary = heedful.inspect("experiment=translate", f"data.file={real_data}/tatoeba/cmn.txt")
    assert (summary["pairs"], summary["first_source"]) == (29155, "Hi.")
    assert "held_out_sources_also_in_train" not in summary


def write_corpus(extra_rows):
    rows = [f"the cat {index}\tle chat {index}\u00a0!\n" for index in range(30)]
    Path("a.tsv").write_text("".join(rows) + extra_rows, encoding="utf-8")
    Path("b.tsv").write_text("a dog\tun chien\n")
    return {"file": "a.tsv", "validation_file": "b.tsv", "test_file": "b.tsv"}


@pytest.mark.parametrize("vocabulary", ["word", "subword"])
def test_vocabulary_has_no_word_that_occurs_with_one_source(vocabulary):
    files = write_corpus("the Zybwq\tle Zybwq\nthe Zybwq\tla Zybwq\n")
    config = TextFilesConfig(**files, vocabulary=vocabulary, vocabulary_size=500)
    tokenizer = Corpus.read(config).train_tokenizer(config)
    assert tokenizer.pieces(tokenizer.encode(["chat Zybwq"])[0]) == ["▁chat", *"▁Zybwq"]
    assert not re.search("Zy|yb|bw|wq", "".join(tokenizer.pieces(range(len(tokenizer)))))


def test_format_2_config_keeps_its_vocabulary_and_spaces():
    values = {"model": {"kind": "translator"}, "data": {"kind": "text", "vocabulary": "word"}}
    config = TextFilesConfig(**write_corpus("Zybwq\tun\n"), **migrate_config(values, 2)["data"])
    corpus = Corpus.read(config)
    assert next(corpus.iterate_pairs("train")) == ("the cat 0", "le chat 0 !")
    assert len(corpus.train_tokenizer(config).encode(["Zybwq"])[0]) == 1
    corpus = Corpus.read(TextFilesConfig(**write_corpus("")))
    assert next(corpus.iterate_pairs("train")) == ("the cat 0", "le chat 0\u00a0!")


@pytest.mark.parametrize(("count", "expected"), [(10, False), (40, True)])
def test_statistics_record_whether_most_sources_have_several_sentences(count, expected):
    files = write_corpus("".join(f"Go. Run {index}.\tVa.\n" for index in range(count)))
    assert Corpus.read(TextFilesConfig(**files)).statistics["multi_sentence_sources"] is expected
