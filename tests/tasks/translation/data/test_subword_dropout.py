"""Subword dropout."""

import numpy as np
import pytest
import torch
from helpers import assert_runs_equal, interrupt_at
from torch import nn

import heedful
from heedful.data.text.tokenizer import Tokenizer
from heedful.system.signals import SignalInterrupt
from heedful.tasks.translation.data.subword_dropout import SubwordDropout
from heedful.transformer.translator import END, PAD

WORDS = ["play", "playing", "played", "player", "sing", "singing", "singer", "你好", "好人", "<s>"]


LINES = [" ".join(np.random.default_rng(i).choice(WORDS, 1 + i % 9)) for i in range(400)]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.train(LINES, "subword", 60)


def encode_padded(tokenizer):
    rows = [torch.tensor([*tokens, END]) for tokens in tokenizer.encode(LINES)]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


@pytest.mark.parametrize("seed", range(5))
def test_split_sentence_decodes_to_the_same_text_within_its_limits(tokenizer, seed):
    generator, before = np.random.default_rng(seed), encode_padded(tokenizer)
    size, max_length = generator.integers(40, 61), before.size(1) + generator.integers(3)
    after = SubwordDropout(tokenizer, 0.6, size, max_length)(before, generator)
    assert list(map(tokenizer.decode, after.tolist())) == LINES
    lengths = (after != PAD).sum(1)
    assert (after[range(len(after)), lengths - 1] == END).all()
    assert lengths.sum() > (before != PAD).sum() and lengths.max() <= max_length
    assert torch.equal(after[after >= size], before[before >= size])


def test_fraction_of_split_tokens_matches_the_rate(tokenizer):
    before = encode_padded(tokenizer).repeat(10, 1)
    after = SubwordDropout(tokenizer, 0.1, len(tokenizer), 99)(before, np.random.default_rng(0))
    splittable_count = sum(
        len(piece) > 1 for piece in tokenizer.pieces(before[before > END].tolist())
    )
    added_count = (after != PAD).sum() - (before != PAD).sum()
    assert added_count.item() / splittable_count == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("decoder", ["stepwise", "parallel"])
@pytest.mark.slow
def test_subword_dropout_affects_only_training_and_resumes_exactly(
    train, monkeypatch, tmp_path, decoder
):
    (tmp_path / "pairs.tsv").write_text("".join(f"{x}\t{x.upper()}\n" for x in LINES), "utf-8")
    overrides = ["experiment=translate", "data.file=pairs.tsv", f"model.decoder={decoder}"]
    overrides += [
        "trainer.max_steps=6",
        "trainer.val_check_interval=3",
        "model.subword_dropout=0.3",
    ]
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 4)
        train(*overrides, "hydra.run.dir=run")
    assert_runs_equal(heedful.resume("run"), train(*overrides))
    frozen = [*overrides[:-1], "optimizer.lr=0"]
    split, plain = (train(*frozen, f"model.subword_dropout={rate}") for rate in (0.3, 0))
    assert split.metrics["train/loss"] != plain.metrics["train/loss"]
    assert split.metrics["val/loss"] == plain.metrics["val/loss"]
