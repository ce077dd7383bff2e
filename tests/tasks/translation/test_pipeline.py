"""Fine-tuning, word vectors, distillation and the output vocabulary."""

from pathlib import Path

import pytest
import torch
from helpers import QUICK, weights

import heedful
from heedful.errors import UserError


def write_corpus(name="pairs.tsv"):
    rows = (f"{a} {b}\t{b} {a}\n" for a in range(9) for b in range(10, 15))
    Path(name).write_text("".join(rows))
    return ["experiment=translate", f"data.file={name}", "data.vocabulary=word"]


@pytest.mark.slow
def test_fine_tuning_starts_from_the_earlier_weights(train, trained_reverse_run):
    run = train(
        *write_corpus(),
        f"model.start_from={trained_reverse_run}",
        "optimizer.lr=0",
        "trainer.max_steps=1",
    )
    torch.testing.assert_close(weights(run), weights(trained_reverse_run))
    assert heedful.reproduce(run).agrees
    with pytest.raises(UserError, match=r"model.width is 64 here, but 32"):
        train(*write_corpus(), f"model.start_from={trained_reverse_run}", "model.width=64")


@pytest.mark.slow
def test_explicit_default_that_conflicts_with_the_earlier_model_is_refused(train):
    architecture = {"positions": "rotary", "norm": "post", "heads": 2, "decoder": "parallel"}
    overridden_keys = [f"model.{key}={value}" for key, value in architecture.items()]
    overrides = [
        *write_corpus(),
        f"model.start_from={train(*QUICK, *overridden_keys, 'trainer.max_steps=1')}",
    ]
    for key, default in zip(architecture, ["sinusoidal", "pre", 4, "stepwise"], strict=True):
        with pytest.raises(UserError, match=f"{key} is {default} here, but {architecture[key]}"):
            train(*overrides, f"model.{key}={default}")
    tuned = train(*overrides, "model.heads=2", "model.norm=post", "trainer.max_steps=1")
    assert tuned.config["model"].items() >= architecture.items()


@pytest.mark.parametrize(("header", "frozen"), [("2 8\n", True), ("", False)])
def test_embeddings_start_from_vectors(train, header, frozen):
    Path("v.txt").write_text(header + "10 1 2 3 4 5 6 7 8\n11 -1 -2 -3 -4 -5 -6 -7 -8\n")
    options = [
        *write_corpus(),
        "model.vectors=v.txt",
        f"model.freeze_vectors={frozen}",
        "trainer.max_steps=3",
    ]
    run = train(*options)
    tokenizer = heedful.load(run).tokenizer
    row = weights(run)["embedding.weight"][tokenizer.encode(["10"])[0][0]]
    expected = torch.arange(1.0, 9) / 204**0.5
    assert torch.allclose(row, expected, atol=0.05)
    assert torch.allclose(row, expected, atol=1e-6) == frozen
    assert 0 < heedful.inspect(*options)["vectors_coverage"] < 0.2


@pytest.mark.slow
def test_parallel_decoder_learns_from_a_teacher_and_accepts_a_length(train, trained_reverse_run):
    data = ["data.longest=3", "data.pairs=4000", "trainer.max_steps=250"]
    student = [
        "model.width=32",
        "model.decoder=parallel",
        f"model.distill_from={trained_reverse_run}",
    ]
    run = train(*QUICK, *data, *student, "optimizer.lr=0.01")
    model = heedful.load(run)
    assert run.metrics["test/exact_match"] > 0.9
    assert model.translate("7 7 1", beam=1, rounds=1) == "1 7 7"
    assert len(model.translate("1 2", length=5).split()) == 5
    assert len(model.translate("1 2", length_scale=2).split()) == 4


def write_two_script_corpus(name, sources, targets):
    """Words of 200 characters on each side, which the other side never uses."""
    rows = ((chr(sources + i % 200) + " a", chr(targets + i % 200) + " a") for i in range(400))
    Path(name).write_text("".join(f"{s} {i}\t{t}\n" for i, (s, t) in enumerate(rows)), "utf-8")
    return name


@pytest.mark.slow
@pytest.mark.parametrize("vocabulary", ["subword", "word", "character"])
def test_output_layer_has_only_the_tokens_of_the_targets(cli, train, vocabulary):
    ctranslate2 = pytest.importorskip("ctranslate2")
    forward_file, backward_file = (
        write_two_script_corpus("a.tsv", 0x4E00, 0x5E00),
        write_two_script_corpus("b.tsv", 0x5E00, 0x4E00),
    )
    overrides = ["experiment=translate", f"data.vocabulary={vocabulary}", "trainer.max_steps=2"]
    overrides += ["data.header=false", "data.columns=[0,1]", "model.width=16", "data.held_out=5"]
    # These validation targets hold tokens that the model cannot write.
    run = train(*overrides, f"data.file={forward_file}", f"data.validation_file={backward_file}")
    model, lines = heedful.load(run), ["\u4e00 a 3", "\u4e07\u4e09 a"]
    pieces = model.tokenizer.pieces(range(len(model.tokenizer)))
    output_pieces = "".join(pieces[: model.network.output.size])
    assert model.network.output.size < len(pieces) - 100
    assert all(chr(0x5E00 + i) in output_pieces for i in range(200))
    assert 0 < run.metrics["val/loss"] < 20

    served = ctranslate2.Translator(cli("export", run, "--to", "ctranslate2")[1].strip())
    processor = model.tokenizer.processor
    served_results = served.translate_batch(processor.encode(lines, out_type=str), beam_size=1)
    for expected, result in zip(model.translate(lines, beam=1), served_results, strict=True):
        assert expected and processor.decode(result.hypotheses[0]).startswith(expected)
    assert set("".join(model.translate(lines, fast=True))) <= set(output_pieces + " ")

    tuned = heedful.load(train(*overrides, f"data.file={backward_file}", f"model.start_from={run}"))
    output_pieces = "".join(pieces[: tuned.network.output.size])
    assert all(chr(first + i) in output_pieces for i in range(200) for first in (0x4E00, 0x5E00))
