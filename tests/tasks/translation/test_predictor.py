"""Translating with a trained model, from Python and from the command line."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import QUICK

import heedful

LINES = [f"{a} {b} {(a * b) % 27}" for a in range(9) for b in range(10, 15)]


def reverse_words(line):
    return " ".join(line.split()[::-1])


@pytest.mark.parametrize("options", [[], ["--beam", 1], ["--fast"]])
def test_each_input_line_gives_one_output_line(cli, trained_reverse_run, options):
    assert trained_reverse_run.metrics["test/exact_match"] > 0.9
    text = "\ufeff1 2 3\r\n\n  \n4\r5\u20286\n7 8".encode()
    assert cli("translate", trained_reverse_run, *options, stdin=text) == (
        0,
        "3 2 1\n\n\n6 5 4\n8 7\n",
        "",
    )


def test_copied_model_translates_a_file(cli, trained_reverse_run):
    shutil.copytree(trained_reverse_run / "model", "模型")
    Path("text").write_text("1 2\n")
    assert cli("translate", "模型", "--output", "out", "text") == (0, "", "")
    assert Path("out").read_text() == "2 1\n"


def test_invalid_input_leaves_the_output_file_unchanged(cli, trained_reverse_run):
    Path("out").write_text("existing")
    status, _, err = cli("translate", trained_reverse_run, "--output", "out", stdin=b"1 2\n\xff\n")
    assert (status, "Line 2" in err, Path("out").read_text()) == (2, True, "existing")


@pytest.mark.slow
def test_output_is_streamed_and_a_closed_pipe_exits_silently(spawn, trained_reverse_run):
    process = spawn("translate", trained_reverse_run, stdin=subprocess.PIPE)
    for line in ("1 2", "3 4 5"):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == reverse_words(line) + "\n"
    process.stdout.close()
    print("6", file=process.stdin, flush=True)
    assert (process.wait(30), process.stderr.read()) == (141, "")


def test_translating_imports_no_lightning(trained_reverse_run):
    code = "import sys, heedful; heedful.load(sys.argv[1]).translate('1'); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, trained_reverse_run], text=True
    ).split()
    assert {"torch", "lightning", "hydra", "pydantic", "pandas"} & set(modules) == {"torch"}


def test_n_best_lists_are_sorted_and_distinct(cli, trained_reverse_run):
    rows = [
        x.split("\t")
        for x in cli("translate", trained_reverse_run, "--n-best", 3, stdin=b"1 2\n3 4\n")[
            1
        ].splitlines()
    ]
    assert [row[0] for row in rows] == list("111222")
    assert (rows[0][2], len({row[2] for row in rows[:3]})) == ("2 1", 3)
    assert 0 > float(rows[0][1]) > float(rows[1][1]) >= float(rows[2][1])


def test_sample_depends_on_the_seed_and_not_on_the_batch(trained_reverse_run):
    model, options = heedful.load(trained_reverse_run), {"sample": True, "temperature": 5}
    first = model.translate(LINES, **options)
    assert first[:3] == model.translate(LINES[:3], **options)
    assert first != model.translate(LINES, seed=1, **options)
    assert model.translate(LINES, top_k=1, **options) == model.translate(LINES, beam=1)


@pytest.mark.parametrize(
    "options", [["--beam", 0], ["--top-p", 0.5], ["--length", 3], ["--n-best", 9], ["no.txt"]]
)
def test_invalid_options_are_refused(cli, trained_reverse_run, options):
    status, out, err = cli("translate", trained_reverse_run, *options, stdin=b"1\n")
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_input_longer_than_learned_positions_is_split(train):
    run = train(*QUICK, "model.positions=learned", "model.max_length=8", "trainer.max_steps=1")
    assert len(heedful.load(run).translate("1 2 " * 100).split()) >= 200 / 7


def test_attention_is_drawn(cli, trained_reverse_run):
    status, out, _ = cli("attention", trained_reverse_run, "1 2 3")
    assert (status, [Path(x).stat().st_size > 0 for x in out.splitlines()]) == (0, [True] * 3)
    cross, query_labels, key_labels = heedful.load(trained_reverse_run).attention("1 2 3")["cross"]
    assert (query_labels, key_labels) == (["▁3", "▁2", "▁1", "</s>"], ["▁1", "▁2", "▁3", "</s>"])
    assert cross.mean((0, 1)).argmax(1)[:3].tolist() == [2, 1, 0]


def test_output_does_not_depend_on_the_thread_count(trained_reverse_run):
    model, lines = heedful.load(trained_reverse_run), [" ".join(str(n)) for n in range(90, 490)]
    expected = model.translate(lines)
    torch.set_num_threads(2)
    try:
        assert model.translate(lines) == expected
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("metadata", "segment_count"),
    [
        ({"multi_sentence_sources": False, "source_length_p99": 200}, 2),
        ({"multi_sentence_sources": True, "source_length_p99": 20}, 1),
        ({"multi_sentence_sources": True, "source_length_p99": 2}, 2),
        ({"source_length_p99": 20}, 2),  # formats 1 and 2
        ({"source_length_p99": 200}, 1),
    ],
)
def test_line_is_split_unless_training_sources_had_several_sentences(
    trained_reverse_run, metadata, segment_count
):
    model = heedful.load(trained_reverse_run)
    metadata = {"multi_sentence_sources": None, "max_source_length": 300} | metadata
    model.metadata = dataclasses.replace(model.metadata, **metadata)
    with mock.patch.object(model, "_decode", wraps=model._decode) as decode:
        model.translate("1 2 ! 3 4 !")
    assert len(decode.call_args.args[0]) == segment_count
