"""Checkpoints: a resume is exact, and a damaged or locked run is reported."""

import os
import signal

import pytest
import torch
from helpers import (
    NOISY,
    SINE,
    TABLE,
    assert_runs_equal,
    interrupt_at,
    requires_posix,
    wait_until,
    write_table,
)

import heedful
from heedful.errors import SignalInterrupt, UserError
from heedful.storage.runs import Run, lock_run_directory
from heedful.tasks.translation.data.generated import list_symbols


@pytest.mark.parametrize(
    ("recipe", "batch_count"),
    [
        (NOISY, 3),
        (NOISY, 11),  # the last step
        (NOISY, 4),  # the end of an epoch
        ([*NOISY, "trainer.accumulate_grad_batches=2", "trainer.precision=bf16-mixed"], 11),
        (
            [
                *NOISY,
                "optimizer=adam",
                "optimizer.lr=0.5",
                "scheduler=plateau",
                "trainer.val_check_interval=1",
            ],
            7,
        ),
        ([*NOISY, "model.decoder=parallel", "model.distill_from=auto"], 5),  # in the teacher
        ([*NOISY, "model.decoder=parallel", "model.distill_from=auto"], 15),  # in the student
        (SINE, 6),
        (TABLE, 10),  # in the refit
    ],
)
def test_interrupted_run_resumes_bit_for_bit(train, monkeypatch, tmp_path, recipe, batch_count):
    write_table()
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, batch_count)
        train(*recipe, "hydra.run.dir=run")
    assert Run(tmp_path / "run").status == "unfinished"
    resumed, uninterrupted = heedful.resume("run"), train(*recipe)
    assert resumed.metrics["train/resumed_from_step"] > 0
    assert_runs_equal(resumed, uninterrupted)
    assert resumed.curves == uninterrupted.curves


@requires_posix
def test_killed_process_resumes_bit_for_bit(train, spawn, tmp_path):
    recipe, directory = (
        [*NOISY, "trainer.max_steps=80", "trainer.val_check_interval=10"],
        tmp_path / "run",
    )
    process = spawn("train", *recipe, "threads=1", "trainer=cpu", f"hydra.run.dir={directory}")
    wait_until((directory / "config.yaml").exists, process)
    process.kill()  # before torch is imported
    process.wait()
    for name, step, status in (("SIGTERM", 20, 143), ("SIGKILL", 50, -9)):
        process, log = spawn("resume", directory, forked=True), directory / "train.log"
        wait_until(lambda: log.exists() and f"step {step}/" in log.read_text(), process)  # noqa: B023
        process.send_signal(getattr(signal, name))
        assert process.wait() == status
    assert_runs_equal(heedful.resume(directory), train(*recipe))


@pytest.fixture
def interrupted_run(train, monkeypatch, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"a {i}\tb {i}\n" for i in range(60)))
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 2)
        train(
            "experiment=translate",
            "data.file=pairs.tsv",
            "trainer.max_steps=4",
            "hydra.run.dir=run",
        )
    return tmp_path / "run"


def test_two_processes_cannot_write_one_run(interrupted_run, spawn):
    with lock_run_directory(interrupted_run):
        process = spawn("resume", interrupted_run, forked=True)
        assert "Another process" in process.communicate()[1]
    assert process.returncode == 2


def test_resume_refuses_changed_data(interrupted_run, tmp_path):
    with (tmp_path / "pairs.tsv").open("a") as file:
        file.write("one\tmore\n")
    with pytest.raises(UserError, match=r"data has changed.*pairs\.tsv"):
        heedful.resume(interrupted_run)


def test_truncated_checkpoint_is_reported_by_name(interrupted_run):
    os.truncate(interrupted_run / "checkpoints/last.ckpt", 1000)
    with pytest.raises(UserError, match=r"last\.ckpt is damaged"):
        heedful.resume(interrupted_run)


def test_full_disk_keeps_the_previous_checkpoint(interrupted_run, cli, monkeypatch):
    def fail_to_save(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    expected = (interrupted_run / "checkpoints/last.ckpt").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fail_to_save)
        status, _, err = cli("resume", interrupted_run)
    assert (status, "Free some space" in err) == (2, True)
    assert [p.read_bytes() for p in (interrupted_run / "checkpoints").iterdir()] == [expected]
    assert cli("resume", interrupted_run)[0] == 0


def test_resume_refuses_a_changed_vocabulary(train, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 3)
        train(*NOISY, "hydra.run.dir=run")
    monkeypatch.setattr(
        "heedful.tasks.translation.data.corpus.list_symbols", lambda data: list_symbols(data)[::-1]
    )
    with pytest.raises(UserError, match="another vocabulary"):
        heedful.resume("run")
