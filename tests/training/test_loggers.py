"""What TensorBoard, W&B and the CSV file hold, before and after a resume."""

import shutil
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest
from helpers import NOISY, QUICK, SINE, TABLE, interrupt_at, write_table
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import heedful
from heedful.errors import SignalInterrupt
from heedful.storage.runs import Run
from heedful.training.history import HistoryRecorder
from heedful.training.wandb_files import read_wandb_rows

ALL_LOGGERS = ["logger=both", "logger.csv=true", "trainer.log_every_n_steps=2"]
DISTILLED = [*NOISY, "model.decoder=parallel", "model.distill_from=auto", "trainer.max_steps=8"]


def read_tensorboard(run):
    events = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(x.step, x.value) for x in events.Scalars(tag)] for tag in tags}


def read_csv(run):
    (path,) = run.path.rglob("metrics.csv")
    table = pd.read_csv(path, index_col="step")
    return {name: list(column.dropna().items()) for name, column in table.items()}


def read_all_wandb_rows(run):
    paths = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    return [row for path in paths for row in read_wandb_rows(path)]


def read_wandb(run):
    curves = defaultdict(list)
    for row in read_all_wandb_rows(run):
        for name in row.keys() - {"_step", "_runtime", "_timestamp", "trainer/global_step"}:
            curves[name].append((row["trainer/global_step"], row[name]))
    return curves


def assert_logs_match_curves(run, readers=(read_tensorboard, read_csv, read_wandb)):
    for read in readers:
        logged = read(run)
        for name, rows in (("train/lr", "training"), ("val/loss", "validations")):
            expected = [(row["step"], pytest.approx(row[name])) for row in run.curves[rows]]
            assert logged[name] == expected, read.__name__
        for name, points in logged.items():
            steps = [step for step, _ in points]
            assert steps == sorted(set(steps)), (read.__name__, name)


def test_loggers_number_steps_as_curves_json_and_keep_their_classes(train, monkeypatch):
    logger_classes = []
    monkeypatch.setattr(
        HistoryRecorder,
        "on_train_epoch_start",
        lambda _, trainer, __: logger_classes.append([type(x) for x in trainer.loggers]),
    )
    run = train(*DISTILLED, *ALL_LOGGERS, "trainer.accumulate_grad_batches=2")
    assert [row["step"] for row in run.curves["training"]] == [1, 2, 4, 6, 8]
    assert_logs_match_curves(run)
    assert logger_classes == [[TensorBoardLogger, CSVLogger, WandbLogger]] * 4  # in both stages
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert "hp_metric" not in events.Tags()["scalars"]
    assert events.Scalars("test/chrf")[0].value == pytest.approx(run.metrics["test/chrf"])
    assert b"model.heads" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "stage", "batch_counts"),
    [(DISTILLED, "teacher", (3, 8)), ([*TABLE, "model.refit=restart"], "refit", (3, 8))],
)
def test_resume_from_an_earlier_checkpoint_repeats_no_step(
    train, monkeypatch, recipe, stage, batch_counts
):
    """Restoring an earlier checkpoint leaves the logs ahead of it, as a kill does."""
    write_table()
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, batch_counts[0])
        train(*recipe, *ALL_LOGGERS, "hydra.run.dir=run")
    shutil.copytree("run/checkpoints", "earlier")
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, batch_counts[1])
        heedful.resume("run")
    shutil.rmtree("run/checkpoints")
    shutil.move("earlier", "run/checkpoints")
    run = heedful.resume("run")
    assert_logs_match_curves(run)
    for read in (read_tensorboard, read_csv, read_wandb):
        assert [step for step, _ in read(run)[f"{stage}/train/loss"]] == [1, 2, 4, 6, 8]
    row_numbers = sorted(row["_step"] for row in read_all_wandb_rows(run))
    assert row_numbers == list(range(len(row_numbers)))


def test_resume_restores_the_rows_that_a_kill_truncated(train, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 9)
        train(*QUICK, *ALL_LOGGERS, "trainer.max_steps=11", "hydra.run.dir=run")
    patterns = ("tensorboard/events.*", "csv/metrics.csv", "wandb/offline-run-*/*.wandb")
    for path in (path for pattern in patterns for path in Path("run").glob(pattern)):
        content = path.read_bytes()
        # TensorBoard has a record for each value, so its file is cut before a row's first value.
        size = content.rindex(b"train/loss") if "events" in path.name else len(content) * 2 // 3
        path.write_bytes(content[:size])
    assert_logs_match_curves(heedful.resume("run"))


def test_resume_reads_a_numbered_wandb_directory(train, monkeypatch):
    """W&B appends a number to the directory of a run that starts again within a second."""
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 5)
        train(*QUICK, *ALL_LOGGERS, "trainer.max_steps=7", "hydra.run.dir=run")
    (directory,) = Path("run/wandb").glob("offline-run-*")
    run_id = directory.name.rpartition("-")[2]
    directory.rename(directory.with_name(f"offline-run-20000101_000000-{run_id}-1"))
    assert_logs_match_curves(heedful.resume("run"))


def test_resumed_format_2_run_logs_its_whole_curves():
    fixture = Path(__file__).parents[1] / "fixtures/format_2/interrupted_forecaster"
    run = Run.at(shutil.copytree(fixture, "run"))
    config_text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config_text.replace("tensorboard: false", "tensorboard: true"))
    assert_logs_match_curves(heedful.resume(run), [read_tensorboard])


def test_run_that_was_killed_after_logging_its_results_resumes(train):
    run = train(*SINE, "data.points=600", *ALL_LOGGERS)
    expected = run.metrics["test/mse"]
    (run / "metrics.json").unlink()
    assert heedful.resume(run).metrics["test/mse"] == expected
