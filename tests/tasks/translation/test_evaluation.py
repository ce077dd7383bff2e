"""Evaluating a translator on pairs that it was not trained on."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import heedful
from heedful.errors import UserError
from heedful.tasks.translation.data.source_index import FILE_NAME

ROWS = [f"cat {index}\t第{index}只猫。\n" for index in range(40)]
OVERRIDES = ["experiment=translate", "trainer.max_steps=1", "model.width=16", "model.layers=1"]


def write_rows(path, rows):
    Path(path).write_text("".join(rows), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    """A run with 36 training pairs, whose training file no longer exists."""
    path = write_rows(tmp_path_factory.mktemp("corpus") / "中 文.tsv", ROWS)
    run = train(*OVERRIDES, f"data.file={path}")
    path.unlink()
    return run


def get_counts(*arguments):
    result = heedful.evaluate(*arguments)
    return result["pairs"], result["left_out"], "warning" in result


def test_chinese_targets_select_the_chinese_bleu_tokenizer(run):
    assert "tok:zh" in json.loads((run / "signatures.json").read_text())["bleu"]


def test_training_sources_are_left_out_without_the_training_file(run):
    write_rows("all.tsv", [*map(str.upper, reversed(ROWS)), "dog\t狗\n"])
    for model in (run, shutil.copytree(run / "model", "copy")):
        assert get_counts(model, "data.file=all.tsv") == (5, 36, False)


def test_run_without_an_index_recognises_its_moved_training_file_or_warns(run):
    shutil.copytree(run, "old", ignore=shutil.ignore_patterns(FILE_NAME))
    assert get_counts("old", f"data.file={write_rows('moved.tsv', ROWS)}") == (4, 36, False)
    assert get_counts("old", f"data.file={write_rows('part.tsv', ROWS[:9])}") == (9, None, True)


def test_file_name_is_not_rewritten_as_a_key(run):
    write_rows("data.test_pairs.tsv", ["dog\t狗\n", "cow\t牛\n"])
    write_rows("data.pairs.tsv", ["dog\t狗\n"])
    for key in ("data.file", "data.test_file"):
        assert get_counts(run, f"{key}=data.test_pairs.tsv") == (2, 0, False)


def test_test_file_that_overlaps_training_is_scored_on_its_new_pairs(train):
    write_rows("train.tsv", ROWS[:30])
    write_rows("test.tsv", ROWS[25:])
    run = train(*OVERRIDES, "data.file=train.tsv", "data.test_file=test.tsv")
    assert run.metrics["test/left_out"] == 5
    assert len((run / "test_translations.txt").read_text(encoding="utf-8").splitlines()) == 15
    assert get_counts(run) == (10, 5, False)
    assert heedful.evaluate(run)["test/chrf"] == run.metrics["test/chrf"]
    with pytest.raises(UserError, match="All 5 pairs were left out"):
        heedful.evaluate(run, f"data.file={write_rows('seen.tsv', ROWS[25:30])}")


def test_evaluate_scores_the_test_split_or_other_files(cli, trained_reverse_run):
    run = trained_reverse_run
    assert heedful.evaluate(run)["test/chrf"] == run.metrics["test/chrf"]
    write_rows("a", ["1 2 3 4\n", "5 6 7 8\n"])
    write_rows("b", ["4 3 2 1\n", "5 6 7 8\n"])
    scores = yaml.safe_load(cli("evaluate", run, "data.source=a", "data.target=b")[1])
    assert (scores["pairs"], scores["test/exact_match"]) == (2, 0.5)
