"""Sweeps through submitit, with scripts in place of Slurm's commands."""

import os
from pathlib import Path

import pytest
from helpers import QUICK, requires_posix

import heedful
from heedful.errors import UserError
from heedful.launch.jobs import JobRequest
from heedful.storage.runs import read_config

submitit = pytest.importorskip("submitit")
pytestmark = requires_posix

SWEEP = [*QUICK, "trainer.max_steps=2", "hydra/launcher=submitit_slurm", "hydra.sweep.dir=sweep"]
COMMANDS = {
    "sbatch": """cp "$1" submitted.sh
[ -e queue_is_open ] || { echo "invalid account" >&2; exit 1; }
SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0 bash submitted.sh > slurm.log 2>&1 &
echo Submitted batch job 7""",
    "srun": 'shift 5; exec "$@"',  # after --unbuffered --output FILE --error FILE
    "sacct": "true",
    "scancel": "true",
}


@pytest.fixture
def start_refused_sweep(tmp_path, monkeypatch):
    """Return a function that starts a sweep, whose submission the cluster refuses."""
    (tmp_path / "bin").mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def start_sweep(*overrides):
        with pytest.raises(UserError, match="invalid account"):
            heedful.sweep(*SWEEP, *overrides)

    return start_sweep


@pytest.mark.slow
def test_resume_submits_again_and_a_job_is_requeued_at_its_time_limit(
    start_refused_sweep, monkeypatch
):
    start_refused_sweep("seed=3", "hydra.launcher.partition=short")
    monkeypatch.setattr("heedful.launch.execution.run_job", None)  # nothing may train here
    with pytest.raises(UserError, match="has no key"):
        heedful.resume("sweep", "hydra.launcher.partiton=long")
    Path("queue_is_open").touch()
    (run,) = heedful.resume("sweep", "hydra.launcher.timeout_min=240")
    assert run.status == "finished", Path("slurm.log").read_text()
    assert {"#SBATCH --partition=short", "#SBATCH --time=240"} <= set(
        Path("submitted.sh").read_text().splitlines()
    )
    submission = submitit.core.utils.DelayedSubmission.load("sweep/.submitit/7/7_submitted.pkl")
    assert submission._timeout_countdown == 200
    requeued = submission.function.checkpoint(*submission.args)
    assert JobRequest.load(requeued.args[0]).config == read_config(run / "config.yaml", False)


def test_saved_shell_commands_need_trust(start_refused_sweep):
    start_refused_sweep("seed=0,1", "hydra.launcher.setup=['module load cuda']")
    with pytest.raises(UserError, match="--trust"):
        heedful.resume("sweep")
    with pytest.raises(UserError, match="invalid account"):
        heedful.resume("sweep", trust=True)


def test_a_submitted_sweep_without_a_saved_launcher_is_not_trained_locally(start_refused_sweep):
    start_refused_sweep("seed=0")
    Path("sweep/sweep.yaml").write_text("jobs: {'0': seed=0}\n")
    with pytest.raises(UserError, match="hydra/launcher=submitit_slurm"):
        heedful.resume("sweep")
    with pytest.raises(UserError, match="invalid account"):
        heedful.resume("sweep", "hydra/launcher=submitit_slurm")
