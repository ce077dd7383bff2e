"""Searches: the space, pruning, resumption and the results."""

from pathlib import Path

import pytest
import yaml
from helpers import SINE, interrupt_at

import heedful
from heedful.config.overrides import parse_override
from heedful.errors import UserError

optuna = pytest.importorskip("optuna")
pytestmark = pytest.mark.usefixtures("in_process_workers")

RECIPE = [*SINE, "trainer.max_steps=6", "trainer.val_check_interval=2", "data.points=600"]
SEARCH = ["hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=1", "hydra.sweep.dir=sweep"]
RATES = "optimizer.lr=tag(log,interval(1e-6,0.03))"


def read_results(sweep):
    return yaml.safe_load((sweep.path / "optimization_results.yaml").read_text())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(2,8,2)", {"2", "4", "6"}),
        ("range(0,0.3,0.1)", {"0.0", "0.1", "0.2"}),
        ("range(3,0,-1)", {"1", "2", "3"}),
        ("int(interval(1,3))", {"1", "2", "3"}),
        ("null,[1,2],'a b'", {"null", "[1,2]", "'a b'"}),
    ],
)
def test_a_discrete_space_has_the_values_of_a_grid(text, expected):
    from heedful.launch.search_space import build_distribution, suggest_values

    space = {"key": build_distribution(parse_override(f"key={text}"))}
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    assert {suggest_values(study.ask(), space)["key"] for _ in range(40)} == expected


@pytest.mark.slow
def test_an_interrupted_search_resumes_to_the_trials_of_an_uninterrupted_one(cli, monkeypatch):
    overrides = [*RECIPE, *SEARCH, RATES, "model.dropout=0,0.1", "hydra.sweeper.n_trials=7"]
    expected = heedful.sweep(*overrides, "hydra.sweep.dir=expected")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 9)
        heedful.sweep(*overrides)
    status, out, _ = cli("resume", "sweep")
    assert (status, "pruned" in out) == (0, True)
    actual = heedful.resume("sweep")
    assert actual.labels == expected.labels
    assert [run.status for run in actual] == [run.status for run in expected]
    assert (len(actual), {run.status for run in actual}) == (7, {"finished", "pruned"})
    for run in actual:
        if run.status == "pruned":
            assert (run.pruning["step"] < 6, "val/loss" in run.pruning["metrics"]) == (True, True)
    results = read_results(actual)
    best = min((run for run in actual if run.metrics), key=lambda run: run.metrics["val/loss"])
    assert (results, results["best_value"]) == (read_results(expected), best.metrics["val/loss"])
    assert results["best_params"]["optimizer.lr"] == best.config["optimizer"]["lr"]
    assert Path("sweep/best_config.yaml").read_text() == (best / "config.yaml").read_text()
    assert sum(results["importances"].values()) == pytest.approx(1, abs=0.01)
    assert Path("sweep/search.png").stat().st_size > 10_000
    assert len(heedful.resume("sweep", "hydra.sweeper.n_trials=8")) == 8
    with pytest.raises(UserError, match="another recipe"):
        heedful.sweep(*overrides, "model.heads=1")


def test_a_search_follows_the_monitors_direction_and_skips_invalid_trials():
    overrides = [*RECIPE, *SEARCH, RATES, "model.heads=2,7", "monitor_mode=max"]
    sweep = heedful.sweep(*overrides, "hydra.sweeper.n_trials=6", "hydra.sweeper.pruner=hyperband")
    assert 1 < len(sweep) < 6
    assert read_results(sweep)["best_value"] == heedful.compare(sweep)["val/loss"].max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "a key to vary"),
        (["model.haeds=1,2"], "model.heads"),
        ([RATES, "hydra.sweeper.direction=maximize"], "must minimize"),
        ([RATES, "hydra.sweeper.pruner=best"], "hydra.sweeper.pruner=best"),
        (["optimizer.lr=tag(log,interval(0,1))"], "Cannot search"),
    ],
)
def test_an_invalid_search_leaves_no_directory(monkeypatch, overrides, message):
    monkeypatch.setattr("heedful.launch.search.MAX_REFERENCE_ATTEMPTS", 2)
    with pytest.raises(UserError, match=message):
        heedful.sweep(*RECIPE, *SEARCH, *overrides)
    assert not Path("sweep").exists()


def test_a_samplers_error_is_raised_although_a_job_has_failed(monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    def break_sampler_and_fail(_):
        monkeypatch.setattr(optuna.samplers.TPESampler, "sample_independent", fail)
        raise UserError("The job failed.")

    monkeypatch.setattr("heedful.launch.worker.execute_job", break_sampler_and_fail)
    with pytest.raises(ZeroDivisionError):
        heedful.sweep(*RECIPE, *SEARCH, RATES)
    assert Path("sweep/0/failure.txt").read_text() == "The job failed.\n"


@pytest.mark.slow
def test_a_search_with_its_own_configs_needs_trust_and_notices_their_change():
    recipe = Path("configs/experiment/own.yaml")
    recipe.parent.mkdir(parents=True)
    recipe.write_text("# @package _global_\ndefaults: [/experiment/sine, _self_]\nseed: 1\n")
    overrides = ["experiment=own", *RECIPE[1:], *SEARCH, RATES, "hydra.sweeper.n_trials=1"]
    heedful.sweep(*overrides, config_dir="configs")
    with pytest.raises(UserError, match="--trust"):
        heedful.resume("sweep")
    assert len(heedful.resume("sweep", trust=True)) == 1
    recipe.write_text(recipe.read_text().replace("seed: 1", "seed: 2"))
    with pytest.raises(UserError, match="config files have changed"):
        heedful.resume("sweep", trust=True)
