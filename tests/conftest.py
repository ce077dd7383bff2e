import io
import itertools
import os
import subprocess
import sys
from pathlib import Path

import forked_process
import pytest
import torch
from hypothesis import settings

import heedful
from heedful.cli import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """No test downloads, uploads, or touches the user's cache."""

    def refuse_download(*_, **__):
        raise ConnectionError("the tests are offline")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEEDFUL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WANDB_MODE", "offline")
        patch.setattr("pooch.HTTPDownloader.__call__", refuse_download)
        if forked_process.IS_SUPPORTED:
            patch.setattr("heedful.launch.processes.Popen", forked_process.ForkedProcess)
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # CTranslate2 changes it


@pytest.fixture(autouse=True)
def limit_sweep_workers(monkeypatch):
    """Each takes seconds to import torch. Spawned commands and shared fixtures use every core."""
    monkeypatch.setattr("heedful.system.devices.count_cores", lambda: 1)


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """`heedful.train`, on one thread and into a new directory. Plots are drawn only on request."""
    root, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def train(*overrides, plots=False, **options):
        directory = f"hydra.run.dir={root / str(next(numbers))}"
        overrides = ("threads=1", "trainer.accelerator=cpu", directory, *overrides)
        if not plots and not any(x.startswith("logger") for x in overrides):
            overrides = ("logger.diagnostics=false", *overrides)
        with pytest.MonkeyPatch.context() as patch:
            if not plots:
                patch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.touch())
            return heedful.train(*overrides, **options)

    return train


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command, in this process: its status, its output and its messages."""

    def cli(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        try:
            status = run([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return cli


@pytest.fixture
def spawn():
    """Start the command as a process. With `forked`, it has already imported the libraries."""
    started = []

    def spawn(*arguments, prefix=(), forked=False, **options):
        command = [sys.executable, *prefix, "-m", "heedful", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        is_forked = forked and forked_process.IS_SUPPORTED
        start = forked_process.ForkedProcess if is_forked else subprocess.Popen
        started.append(start(command, **pipes | options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def real_data():
    directory = Path(os.environ.get("HEEDFUL_DATA", "missing"))
    if not directory.is_dir():
        pytest.skip("HEEDFUL_DATA is not set")
    return directory


@pytest.fixture(scope="session")
def trained_reverse_run(train):
    """A run that has learnt to reverse up to five tokens."""
    return train(
        "experiment=reverse",
        *("data.longest=5", "data.pairs=8000", "data.held_out=100", "model.width=32"),
        *("model.layers=1", "trainer.max_steps=300", "optimizer.lr=0.015"),
    )
