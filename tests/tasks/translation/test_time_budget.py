"""`trainer.max_time` sizes a run, and the run reproduces at any speed."""

import random

import pytest
from lightning.pytorch.callbacks import Timer

import heedful
from heedful.tasks.translation import time_budget
from heedful.training import timing

TEN_MINUTES = "trainer.max_time=00:00:10:00"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """A corpus whose default model has width 128."""
    monkeypatch.setattr("heedful.tasks.translation.defaults.SMALL_CORPUS_TOKENS", 100)
    words = ["play", "player", "sing", "singer"]
    lines = [" ".join(random.Random(i).choices(words, k=60)) for i in range(400)]
    (tmp_path / "pairs.tsv").write_text("".join(f"{x}\t{x.upper()}\n" for x in lines))
    return [
        *("experiment=translate", "data.file=pairs.tsv", "data.held_out=2"),
        *("data.batch_tokens=128", "data.vocabulary=word", "trainer.limit_test_batches=0"),
    ]


def test_a_time_limit_selects_the_width_and_the_steps(train, recipe, monkeypatch):
    monkeypatch.setattr(
        time_budget, "measure_step_seconds", lambda config, *_: config.model.width * 1.0
    )
    run = train(*recipe, TEN_MINUTES)
    model, step_count = run.config["model"], run.config["trainer"]["max_steps"]
    assert (model["width"], model["dropout"]) == (64, 0)
    assert run.config["optimizer"]["lr"] == 0.0085
    assert 600 / 64 / 2 - 1 <= step_count == run.metrics["train/steps"] <= 600 / 64
    fixed = train(*recipe, TEN_MINUTES, "model.width=192", "model.dropout=0.3", "model.layers=1")
    assert (fixed.config["model"]["width"], fixed.config["model"]["dropout"]) == (192, 0.3)
    assert fixed.metrics["train/steps"] <= 600 / 192
    assert fixed.config["optimizer"]["lr"] == 0.006


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], (64, 0.0085)), (["data.vocabulary_size=100", "optimizer.lr=0.006"], (100, 0.006))],
)
def test_a_reduced_model_keeps_the_vocabulary_size_and_the_rate_only_if_they_are_set(
    train, recipe, monkeypatch, overrides, expected
):
    monkeypatch.setattr(time_budget, "measure_step_seconds", lambda *_: 200)
    smallest_size = time_budget.REDUCED_SIZES[0]._replace(max_vocabulary_size=64)
    monkeypatch.setattr(time_budget, "REDUCED_SIZES", [smallest_size])
    config = train(*recipe, TEN_MINUTES, "data.vocabulary=subword", *overrides).config
    assert (config["data"]["vocabulary_size"], config["optimizer"]["lr"]) == expected


def test_measuring_does_not_change_the_run(train, recipe, monkeypatch):
    monkeypatch.setattr(timing, "MAX_TIMED_STEPS", 2)
    monkeypatch.setattr(timing.StepTimer, "median_seconds", 200)
    run = train(*recipe, TEN_MINUTES, "model.width=16", "model.dropout=0.1")
    assert run.config["trainer"]["max_steps"] in (1, 2)
    assert heedful.reproduce(run).weight_difference == 0


@pytest.mark.parametrize("max_steps", [-1, 9])
def test_a_run_that_ran_out_of_time_reproduces(train, monkeypatch, max_steps):
    def stop_at_step_three(self, trainer):
        trainer.should_stop |= trainer.global_step == 3

    with monkeypatch.context() as patch:
        patch.setattr(Timer, "_check_time_remaining", stop_at_step_three)
        run = train(
            "experiment=reverse",
            "data.pairs=300",
            "data.held_out=4",
            f"trainer.max_steps={max_steps}",
            TEN_MINUTES,
        )
    reproduction = heedful.reproduce(run)
    assert reproduction.metrics["train/steps"] == 3
    assert reproduction.agrees and reproduction.weight_difference == 0


def test_a_long_run_announces_its_duration(cli, monkeypatch):
    monkeypatch.setattr(timing, "MAX_TIMED_STEPS", 2)
    monkeypatch.setattr(timing.StepTimer, "median_seconds", 45 * 60)
    _, _, err = cli(
        "train", "experiment=reverse", "data.pairs=300", "data.held_out=4", "trainer.max_steps=4"
    )
    assert "The remaining 2 steps will take about 1 h 30 min" in err
