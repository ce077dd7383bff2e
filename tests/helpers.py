"""Overrides, builders and assertions that several test modules share."""

import itertools
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from heedful import Translator
from heedful.training.seeding import StepSeeder

QUICK = [
    "experiment=reverse",
    "data.pairs=256",
    "data.held_out=20",
    "data.longest=6",
    "model.width=16",
    "model.layers=1",
]
POSITIONS = ["sinusoidal", "learned", "rotary", "none"]
NOISY = [*QUICK, "model.dropout=0.1", "model.noise.rate=0.1", "trainer.max_steps=11"]
SINE = ["experiment=sine", "trainer.max_steps=11", "trainer.val_check_interval=4"]
TABLE = [
    "experiment=forecast",
    "data.file=table.csv",
    "data.horizon=3",
    "model.ensemble=1",
    "trainer.max_steps=8",
]
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
# With so large an epsilon Adam is plain gradient descent, so the weights show the gradient's size.
DESCENT = [
    "optimizer=adam",
    "optimizer.eps=1",
    "optimizer.lr=0.3",
    "model.dropout=0",
    "trainer.max_steps=5",
]
UNEVEN = [*QUICK, "data.pairs=129", "data.held_out=21", *DESCENT]  # one batch has one example


def weights(run):
    return load_file(run / "model" / "weights.safetensors")


def build_small_model(**options):
    sizes = {"width": 16, "heads": 4, "feedforward": 24, "encoder_layers": 2, "decoder_layers": 2}
    return Translator(30, **sizes | {"dropout": 0} | options)


def sentences(*lengths):
    rows = [torch.randint(5, 30, (length,)) for length in lengths]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def write_table():
    Path("table.csv").write_text("y\n" + "".join(f"{i % 7 + i % 5 / 9}\n" for i in range(200)))


def scores(run):
    return {k: v for k, v in run.metrics.items() if k.startswith(("val/", "test/", "train/tokens"))}


def assert_runs_equal(one, other):
    assert_close(weights(one), weights(other), atol=0, rtol=0)
    assert scores(one) == scores(other)


def interrupt_at(patch, batch_count):
    """Raise SIGINT at the start of the training batch with this number, counted from 1."""
    numbers, seed_step = itertools.count(1), StepSeeder.on_train_batch_start

    def on_train_batch_start(*arguments):
        if next(numbers) == batch_count:
            signal.raise_signal(signal.SIGINT)
        seed_step(*arguments)

    patch.setattr(StepSeeder, "on_train_batch_start", on_train_batch_start)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def assert_runs_close(run, single):
    assert_close(weights(run), weights(single), atol=1e-5, rtol=1e-4)
    for name in [name for name in single.metrics if name.startswith("val/")] + ["train/loss"]:
        assert run.metrics[name] == pytest.approx(single.metrics[name], rel=1e-4)
