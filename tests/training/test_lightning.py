"""The modules and the DataModules under a plain `Trainer`, and the host process's state."""

import logging
import os
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import QUICK, SINE, weights
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.testing import assert_close

import heedful

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def build_trainer(**options):
    defaults = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", enable_model_summary=False, **defaults | options)


@pytest.mark.parametrize("recipe", [QUICK, [*SINE, "data.points=600"]])
def test_plain_trainer_gives_the_weights_of_a_run(train, recipe):
    recipe = [*recipe, "model.dropout=0", "trainer.max_steps=11", "trainer.val_check_interval=11"]
    module, datamodule = heedful.instantiate(*recipe)
    trainer = build_trainer(max_steps=11)
    trainer.fit(module, datamodule)
    run = train(*recipe)
    assert_close(dict(module.network.named_parameters()), weights(run), atol=0, rtol=0)
    assert trainer.validate(module, datamodule)[0]["val/loss"] == run.metrics["val/loss"]
    (scores,) = trainer.test(module, datamodule)
    name = "test/chrf" if "test/chrf" in scores else "test/mae"
    assert scores[name] == pytest.approx(run.metrics[name], rel=1e-4)
    predictions = trainer.predict(module, datamodule)
    assert sum(map(len, predictions)) == run.metrics.get("test/windows", 20)


def test_plain_trainer_follows_the_schedule_and_draws_new_dropout_masks():
    rates, draws = [], set()

    class Probe(Callback):
        def on_train_batch_start(self, trainer, *_):
            rates.append(trainer.optimizers[0].param_groups[0]["lr"])
            draws.add(float(torch.rand(())))

    recipe = [*QUICK, "model.dropout=0.1", "optimizer.lr=0.01", "scheduler.warmup=2"]
    build_trainer(max_epochs=2, limit_train_batches=3, callbacks=Probe()).fit(
        *heedful.instantiate(*recipe)
    )
    assert rates == pytest.approx([0.005, 0.01, 0.01, 0.0075, 0.005, 0.0025])
    assert len(draws) == 6


def test_plain_trainer_resumes_in_the_middle_of_an_epoch(tmp_path):
    recipe = [*QUICK, "model.dropout=0"]
    (expected, data), (actual, other_data) = (heedful.instantiate(*recipe) for _ in range(2))
    checkpoint = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=5)
    build_trainer(max_steps=9, enable_checkpointing=True, callbacks=checkpoint).fit(expected, data)
    build_trainer(max_steps=9).fit(actual, other_data, ckpt_path=tmp_path / "step=5.ckpt")
    assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


def get_host_state():
    return (
        dict(os.environ),
        list(sys.path),
        list(warnings.filters),
        logging.getLogger("lightning.pytorch").level,
        torch.are_deterministic_algorithms_enabled(),
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
    )


def test_library_calls_leave_the_host_state_unchanged(train):
    train(*QUICK, "trainer.max_steps=1")  # other libraries set filters when they are imported
    expected = get_host_state()
    run = train(*QUICK, "trainer.max_steps=1", "trainer.deterministic=true", "threads=2")
    heedful.instantiate(*QUICK)
    heedful.load(run).translate("1 2")
    assert get_host_state() == expected
