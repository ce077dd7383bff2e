"""Continuing a finished run for more steps."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import NOISY, SINE, assert_runs_equal, interrupt_at, weights
from torch.testing import assert_close

import heedful
from heedful.errors import SignalInterrupt, UserError
from heedful.storage.runs import Run

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONSTANT = [*NOISY, "scheduler=constant", "scheduler.warmup=2", "trainer.val_check_interval=3"]


def read_files(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_run(train):
    """Four steps are an epoch."""
    options = ["scheduler=linear", "scheduler.warmup=0", "trainer.log_every_n_steps=1"]
    return train(*NOISY, *options, "optimizer.lr=0.01", "trainer.max_steps=5", "logger=csv")


@pytest.mark.slow
def test_at_a_constant_rate_a_continued_run_equals_a_longer_run(train):
    options = [*CONSTANT, "trainer.accumulate_grad_batches=2"]
    run = train(*options, "trainer.max_steps=3")  # ends on a validation, inside an epoch
    for length in ("max_steps=5", "max_epochs=2", "max_steps=10"):  # inside, and at an epoch's end
        run = heedful.resume(run, f"trainer.{length}")
    assert (run.metrics["train/resumed_from_step"], run.metrics["train/steps"]) == (8, 10)
    assert_runs_equal(run, train(*options, "trainer.max_steps=10"))


def test_continued_run_warms_up_again_resumes_and_reproduces(finished_run, monkeypatch):
    files = read_files(finished_run)
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 1)
        heedful.resume(finished_run, "trainer.max_steps=25", "hydra.run.dir=longer")
    run = heedful.resume("longer")
    assert read_files(finished_run) == files
    rates = [row["train/lr"] / 0.01 for row in run.curves["training"]]
    first_segment, second_segment = [1, 0.8, 0.6, 0.4, 0.2], [1 - x / 25 for x in range(5, 25)]
    assert rates == pytest.approx([*first_segment, second_segment[0] / 2, *second_segment[1:]])
    reproduction = heedful.reproduce(run)
    assert reproduction.verdict == "Reproduced, bit for bit."
    for result in (run, reproduction):
        table = pd.read_csv(result / "csv/metrics.csv").dropna(subset="train/lr")
        assert table["step"].tolist() == list(range(1, 26))


@pytest.mark.slow
def test_run_that_stopped_early_gets_its_patience_again(train):
    options = ["optimizer.lr=0", "trainer.val_check_interval=1", "early_stopping.patience=2"]
    run = train(*SINE, "data.points=600", *options)
    assert heedful.resume(run, "trainer.max_steps=20").metrics["train/steps"] == 3 + 2


@pytest.mark.slow
def test_continued_frame_run_is_independent_of_its_source(train):
    frame = pd.DataFrame({"y": [i % 7 + i % 5 / 9 for i in range(200)]})
    source = train("data.horizon=3", "trainer.max_steps=3", frame=frame)
    run = heedful.resume(source, "trainer.max_steps=6")
    shutil.rmtree(source)
    assert run.metrics["train/steps"] == 6
    assert_close(weights(heedful.reproduce(run)), weights(run), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1/translator", "format_2/table_forecaster"])
def test_run_of_an_older_format_continues(name, tmp_path):
    source = Run(shutil.copytree(FIXTURES / name, tmp_path / "source"))
    config_file = source / "config.yaml"
    config_file.write_text(config_file.read_text().replace("/data/", f"{source}/"))
    steps = source.metrics["train/steps"]
    run = heedful.resume(source, f"trainer.max_steps={steps + 2}")
    assert (run.metrics["train/resumed_from_step"], run.metrics["train/steps"]) == (
        steps,
        steps + 2,
    )
    assert run.curves["training"][-1]["train/lr"] > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.max_steps=5"], "must be larger than the 5"),
        (["trainer.max_epochs=1"], "must be larger than the 1.25"),
        (["trainer.max_steps=-1"], "finite"),
        (["trainer.max_steps=9", "model.heads=1"], "would change the recipe"),
        (["trainer.max_steps=9", "hydra.run.dir=.."], "not empty"),
    ],
)
def test_invalid_continuation_is_refused_and_writes_nothing(finished_run, overrides, message):
    with pytest.raises(UserError, match=message):
        heedful.resume(finished_run, *overrides)
    assert not list(Path().iterdir())


def test_scheduler_that_was_built_for_the_earlier_length_is_refused(train):
    scheduler = ["scheduler._target_=torch.optim.lr_scheduler.OneCycleLR", "scheduler.warmup=0"]
    run = train(*SINE, "data.points=600", "optimizer=adam", *scheduler)
    with pytest.raises(UserError, match="cannot continue"):
        heedful.resume(run, "trainer.max_steps=20", trust=True)


@pytest.mark.slow
def test_continued_student_keeps_its_teacher_and_reproduces(train):
    run = train(*NOISY, "model.decoder=parallel", "model.distill_from=auto", "trainer.max_steps=2")
    continued = heedful.resume(run, "trainer.max_steps=4")
    assert heedful.reproduce(continued).verdict == "Reproduced, bit for bit."
