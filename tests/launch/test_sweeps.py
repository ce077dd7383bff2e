"""Sweeps, their comparison, and users' own configs and classes."""

import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from helpers import QUICK, assert_runs_equal, requires_posix, wait_until

import heedful
from heedful.errors import UserError
from heedful.experiments.compare import Comparison
from heedful.experiments.report import text
from heedful.launch.sweep import Sweep
from heedful.storage import runs

SMALL = [*(x for x in QUICK if "layers" not in x), "trainer.max_steps=6", "threads=1"]
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def grid(tmp_path_factory, patch_workers):
    directory = tmp_path_factory.mktemp("sweep") / "网格 (1)"
    overrides = ["model.heads=1,2", "model.layers=1,2", "seed=0,1", "logger=both"]
    with pytest.MonkeyPatch.context() as patch:
        patch_workers(patch)
        return heedful.sweep(*SMALL, *overrides, f"hydra.sweep.dir={directory}")


@pytest.mark.slow
def test_a_job_of_a_sweep_reproduces(grid):
    assert [run.status for run in grid] == ["finished"] * 8
    assert heedful.reproduce(grid[7]).weight_difference == 0


def test_each_job_has_a_readable_name_and_a_wandb_run_in_one_group(grid):
    assert [p.name for p in (grid[5] / "tensorboard").iterdir()] == ["heads=2,layers=1,seed=1"]
    logs = list(grid.path.glob("*/wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in logs}) == 8
    assert all(grid.path.name.encode() in path.read_bytes() for path in logs)


def test_compare_folds_seeds_and_shows_what_differs(cli, grid):
    status, out, _ = cli("compare", grid)
    header, *rows = out.splitlines()
    assert (status, header.split()[:3]) == (0, ["model.heads", "model.layers", "val/loss"])
    frame = heedful.compare(grid)
    means = frame.groupby(["model.heads", "model.layers"])["val/loss"].mean().sort_values()
    assert [tuple(map(int, row.split()[1:3])) for row in rows[:4]] == list(means.index)
    assert float(rows[0].split()[3]) == pytest.approx(means.iloc[0], rel=1e-3)
    assert frame["val/loss"].is_monotonic_increasing
    assert {p.name for p in (grid.path / "comparison").iterdir()} == {
        "table.txt",
        "curves.png",
        "heatmap.png",
    }
    table = pd.read_csv(io.StringIO(cli("compare", grid, "--csv", "--by", "chrf")[1]))
    assert (len(table), table["val/chrf"].is_monotonic_decreasing) == (8, True)
    assert "model.width" not in table


@pytest.mark.slow
def test_other_data_or_vocabularies_are_not_ranked_by_loss(train):
    numbers = ["data.pairs=100", "data.held_out=10", "model.width=16", "trainer.max_steps=1"]
    trained = [train(*numbers, x) for x in ("seed=0", "data.vocabulary=character", "data.digits=5")]
    assert heedful.compare(*trained)["group"].tolist() == [1, 2, 3]
    assert heedful.compare(*trained, by="val/bleu")["group"].tolist() == [1, 1, 2]
    assert "cannot rank them together" in text(Comparison(trained))


def test_text_stays_text_in_tables_and_plots(cli, grid, tmp_path):
    for run, name in zip(grid, ["=1+1", "'[red]$\\x$ 中文'"], strict=False):
        config = Path(
            shutil.copytree(run, tmp_path / "runs" / run.path.name, symlinks=True), "config.yaml"
        )
        config.write_text(
            config.read_text().replace("name: reverse", f"name: {name}"), encoding="utf-8"
        )
    assert "[red]$\\x$ 中文" in cli("compare", "runs")[1]
    cli("compare", "runs", "--csv", "--output", "all.csv")
    assert Path("all.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert "'=1+1" in pd.read_csv("all.csv")["name"].tolist()


@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.heads=1,2,3", r"Job 2 \(heads=3\)"),
        ("seed=range(1000000000)", "10,000 jobs"),
        ("model.attention=null,no.Such", "Job 1: Cannot import"),
        ("optimizer.lr=interval(0,1)", "hydra/sweeper=optuna"),
        ("seed=0,1 hydra.sweep.subdir=same", "same directory"),
        ("seed=0 hydra.sweep.subdir=../outside", "inside the sweep"),
        ("seed=0 hydra.launcher.n_jobs=0", "hydra.launcher.n_jobs=0"),
        ("seed=0 hydra.launcher.jobs_per_gpu=0", "hydra.launcher.jobs_per_gpu"),
        ("seed=0 hydra.launcher._target_=my.Launcher", "not supported"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        heedful.sweep(*SMALL, *overrides.split(), "hydra.sweep.dir=sweep")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("in_process_workers")
def test_a_repeated_grid_runs_only_its_new_jobs():
    common = [*SMALL, "hydra.sweep.dir=sweep"]
    first = heedful.sweep(*common, "scheduler=glob(co*)", "seed=0")
    assert first.labels == {"0": "scheduler=constant", "1": "scheduler=cosine"}
    logs = [(run / "train.log").read_text() for run in first]
    second = heedful.sweep(*common, "seed=1,0", "scheduler=cosine")
    assert [(run.config["scheduler"]["name"], run.config["seed"]) for run in second] == [
        ("constant", 0),
        ("cosine", 0),
        ("cosine", 1),
    ]
    assert [(run / "train.log").read_text() for run in second[:2]] == logs
    assert second[2].status == "finished"
    with pytest.raises(UserError, match="Cannot import"):
        heedful.sweep(*common, "model.attention=no.Such")
    with pytest.raises(UserError, match="same directory"):
        heedful.sweep(*common, "seed=2", "hydra.sweep.subdir=${seed}")
    assert sorted(path.name for path in Path("sweep").glob("[!.]*")) == [*"012", "sweep.yaml"]


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_sweep_killed_while_creating_its_jobs_restarts_or_resumes(monkeypatch, is_committed):
    overrides = [*SMALL, "trainer.max_steps=1", "seed=0,1", "hydra.sweep.dir=sweep"]
    write_manifest = Sweep.write_manifest

    def copy_directory_and_interrupt(sweep, manifest):
        if is_committed:
            write_manifest(sweep, manifest)
        shutil.copytree("sweep", "killed")  # what SIGKILL would leave
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sweep, "write_manifest", copy_directory_and_interrupt)
        heedful.sweep(*overrides)
    assert Path("sweep").exists() == is_committed
    if is_committed:
        sweep = heedful.resume("killed")
    else:
        sweep = heedful.sweep(*overrides, "hydra.sweep.dir=killed")
    assert [run.status for run in sweep] == ["finished"] * 2


def test_a_failed_or_crashed_job_does_not_affect_the_others(cli, tmp_path):
    Path("crash.py").write_text(
        "import os, lightning\n"
        "class Exit(lightning.Callback):\n    def on_train_start(self, *_): os._exit(9)\n"
    )
    Path("jobs/experiment").mkdir(parents=True)
    for name, keys in {
        "crashes": "callbacks: {exit: {_target_: crash.Exit}}",
        "diverges": "optimizer: {name: adam, lr: 1.0e+30}",
    }.items():
        Path(f"jobs/experiment/{name}.yaml").write_text(
            f"# @package _global_\ndefaults: [/experiment/reverse, _self_]\n{keys}\n"
        )
    jobs = ["experiment=crashes,diverges,reverse", "hydra.sweep.dir=sweep"]
    status, out, err = cli("train", "-m", "--config-dir", "jobs", *jobs, *SMALL[1:])
    assert (status, out.count("failed: "), "2 of 3 jobs failed" in err) == (1, 2, True), err
    assert "exited with status 9" in out
    assert runs.Run(tmp_path / "sweep/2").status == "finished"


@requires_posix
@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.slow
def test_a_stopped_or_killed_sweep_resumes_only_what_is_unfinished(spawn, train, tmp_path):
    recipe = [*QUICK, "trainer.max_steps=30", "trainer.val_check_interval=30", "threads=1"]
    jobs = ["seed=range(4)", "hydra.launcher.n_jobs=1", "hydra.sweep.dir=sweep"]
    for index, (arguments, signal_number, expected_status) in enumerate(
        [
            (["train", "-m", *recipe, *jobs], signal.SIGTERM, 143),
            (["resume", "sweep"], signal.SIGKILL, -9),
        ]
    ):
        process = spawn(*arguments)
        wait_until((tmp_path / f"sweep/{index}/metrics.json").exists, process)
        if index == 0:
            first_metrics = (tmp_path / "sweep/0/metrics.json").read_text()
            with pytest.raises(UserError, match="Another process"):
                heedful.resume("sweep")
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        err = process.communicate(timeout=60)[1]  # the pipe closes when the workers have exited
        assert (process.returncode, len(workers)) == (expected_status, 1)
        assert "Traceback" not in err
        assert expected_status < 0 or "heedful resume" in err
    sweep = heedful.resume("sweep")
    assert [run.status for run in sweep] == ["finished"] * 4
    assert (sweep[0] / "metrics.json").read_text() == first_metrics
    for seed in (1, 2):
        assert_runs_equal(sweep[seed], train(*recipe, f"seed={seed}"))


def test_a_worker_imports_numpy_and_torch_before_it_reads_requests():
    program = """
import importlib, os, sys, threading
from heedful.launch import worker
imported = []
importlib.import_module = imported.append
threading.Thread.start = lambda _: sys.exit(" ".join(imported))
os.environ["HEEDFUL_PATH"] = os.pathsep.join(sys.path)
worker.serve_requests()
"""
    command = [sys.executable, "-c", program, "0"]
    result = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert result.stderr.split()[:2] == ["numpy", "torch"]


@pytest.mark.usefixtures("in_process_workers")
def test_a_users_experiment_and_attention_can_be_swept(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    choice = "model.attention=null,my_attention.CosineAttention"
    plain, custom = heedful.sweep("experiment=mine", *SMALL[1:], choice, config_dir="my_conf")
    assert custom.metrics["model/parameters"] == plain.metrics["model/parameters"] + 6 * 4
    assert json.loads((custom / "model/model.json").read_text())["network"]["positions"] == "rotary"
    with pytest.raises(UserError, match="trust"):
        heedful.load(custom)
    model = heedful.load(custom, trust=True)
    assert model.translate(["1 2 3", "4"])[0] == model.translate("1 2 3")
    assert model.attention("1 2")["cross"][0].sum(-1).allclose(torch.ones(1))
