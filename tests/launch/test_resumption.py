"""Resuming with overrides, and after a run or its data has moved."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import TABLE, assert_runs_equal, interrupt_at, write_table

import heedful
from heedful.errors import SignalInterrupt, UserError

pytestmark = pytest.mark.usefixtures("in_process_workers")


def test_a_run_resumes_with_moved_data_but_not_with_other_data_or_recipe(train, monkeypatch):
    write_table()
    expected = train(*TABLE)
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 3)
        train(*TABLE, "hydra.run.dir=run")
    moved = Path("table.csv").rename("销量 (1).csv")
    Path("other.csv").write_text(moved.read_text() + "5\n")
    saved_config = Path("run/config.yaml").read_bytes()
    for override, message in {
        "data.file=other.csv": "data has changed",
        "data.file=missing.csv": "missing.csv",
        "optimizer.lr=0.5": "would change the recipe",
        "data.horizon=4": "would change the recipe",
        "hydra.run.dir=elsewhere": "does not apply",
    }.items():
        with pytest.raises(UserError, match=message):
            heedful.resume("run", override)
    assert Path("run/config.yaml").read_bytes() == saved_config
    assert_runs_equal(heedful.resume("run", f"data.file={moved}"), expected)


@pytest.mark.slow
def test_a_sweep_resumes_with_moved_data_and_refuses_changed_data(monkeypatch):
    write_table()
    overrides = [*TABLE, "trainer.max_steps=4", "seed=0,1", "hydra.sweep.dir=sweep"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        heedful.sweep(*overrides)
    moved = Path("table.csv").rename("moved.csv")
    Path("table.csv").write_text(moved.read_text() + "5\n")
    with pytest.raises(UserError, match="data has changed"):
        heedful.resume("sweep")
    with pytest.raises(UserError, match="data has changed"):
        heedful.sweep(*overrides)
    sweep = heedful.resume("sweep", "data.file=moved.csv")
    assert [run.status for run in sweep] == ["finished"] * 2
    assert len(heedful.sweep(*overrides, "data.file=moved.csv")) == 2


@pytest.mark.parametrize("sweeper", [[], ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2"]])
@pytest.mark.slow
def test_a_moved_sweep_finds_its_data_frame(monkeypatch, tmp_path, sweeper):
    write_table()
    overrides = ["data.horizon=3", "trainer.max_steps=4", "seed=0,1", "hydra.sweep.dir=sweep"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        heedful.sweep(*overrides, *sweeper, frame=pd.read_csv("table.csv"))
    sweep = heedful.resume(Path("sweep").rename("moved"))
    assert [run.status for run in sweep] == ["finished"] * 2
    assert sweep[1].config["data"]["file"] == str(tmp_path / "moved/data.parquet")
