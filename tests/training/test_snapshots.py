"""The model of an unfinished run, and the models of `checkpoint.keep`."""

from pathlib import Path

import pytest
from helpers import QUICK, SINE, assert_runs_equal, interrupt_at, weights
from safetensors.torch import load_file
from torch.testing import assert_close

import heedful
from heedful.errors import SignalInterrupt

RECIPE = [*QUICK, "scheduler=constant", "scheduler.warmup=0", "trainer.val_check_interval=2"]


def test_stopped_run_translates_with_its_best_weights_and_keeps_the_last_models(
    train, cli, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 5)
        train(*RECIPE, "trainer.max_steps=6", "checkpoint.keep=2", "hydra.run.dir=run")
    expected = weights(train(*RECIPE, "trainer.max_steps=4"))
    assert_close(weights(Path("run")), expected, atol=0, rtol=0)
    status, out, err = cli("translate", "run", "--fast", stdin=b"1 2\n3\n")
    assert (status, out.count("\n")) == (0, 2)
    assert "weights of step 4," in err

    run = heedful.resume("run")
    assert not (run / "model/snapshot.json").exists()
    names = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert names == ["last.ckpt", "step_4", "step_6"]
    kept = load_file(run / "checkpoints/step_4/weights.safetensors")
    assert_close(kept, expected, atol=0, rtol=0)
    assert isinstance(heedful.load(run / "checkpoints/step_4").translate("1 2"), str)


def test_stopped_run_forecasts_and_snapshots_do_not_change_training(train, monkeypatch):
    recipe = [*SINE, "data.points=600", "model.dropout=0.1"]
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 5)
        train(*recipe, "checkpoint.keep=1", "hydra.run.dir=run")
    predictor = heedful.load("run")
    assert predictor.forecast()["forecast"].notna().all()
    assert predictor.model.metadata.intervals.scale
    assert_runs_equal(heedful.resume("run"), train(*recipe, "trainer.enable_checkpointing=false"))
