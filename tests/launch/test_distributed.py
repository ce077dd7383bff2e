"""Several processes, several nodes and compilation."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    DESCENT,
    QUICK,
    SINE,
    TABLE,
    UNEVEN,
    assert_runs_close,
    assert_runs_equal,
    requires_posix,
    wait_until,
    write_table,
)

import heedful
from heedful.errors import SignalInterrupt, UserError
from heedful.storage.runs import Run

CPU_RANKS = ["threads=1", "trainer.accelerator=cpu"]
ACCUMULATION = "trainer.accumulate_grad_batches=2"
RECIPES = {"text": UNEVEN, "table": [*TABLE, *DESCENT, "model.head_dropout=0"]}
RANDOM_RECIPE = [
    *(*QUICK, "model.dropout=0.1", "trainer.max_steps=20", "trainer.val_check_interval=5"),
    *("trainer.precision=bf16-mixed", "checkpoint.average=2", "checkpoint.ema=0.5"),
]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def two_node_directory(tmp_path_factory):
    """Train several recipes on two torchrun nodes, which import torch once for all of them."""
    directory = tmp_path_factory.mktemp("nodes")
    common = [*CPU_RANKS, "trainer.num_nodes=2"]
    runs = [[*recipe, ACCUMULATION, f"hydra.run.dir={name}"] for name, recipe in RECIPES.items()]
    sweep = ["-m", *RANDOM_RECIPE, "seed=3", "hydra.sweep.dir=sweep"]
    commands = [["train", *arguments, *common] for arguments in (*runs, sweep)]
    (directory / "program.py").write_text(
        f"from heedful.cli import run\nfor command in {commands}:\n    assert run(command) == 0\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.delenv("OMP_NUM_THREADS", raising=False)  # `threads=1` must hold without it
        write_table()
        nodes = [subprocess.Popen([*torchrun, f"--node-rank={x}", "program.py"]) for x in (0, 1)]
    try:
        assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    return directory


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_equal_one_process(train, name):
    write_table()
    run = train(*RECIPES[name], "trainer.devices=2", ACCUMULATION)
    assert run.environment["world_size"] == 2
    assert_runs_close(run, train(*RECIPES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_two_nodes_equal_one_process(train, two_node_directory, name):
    write_table()
    run = Run(two_node_directory / name)
    assert run.environment["world_size"] == 2
    assert_runs_close(run, train(*RECIPES[name]))


@pytest.mark.slow
@requires_posix
def test_ddp_in_a_sweep_stops_on_sigterm_and_resumes_exactly(two_node_directory, spawn, tmp_path):
    overrides = [*RANDOM_RECIPE, "trainer=ddp", *CPU_RANKS, "seed=3", "hydra.sweep.dir=sweep"]
    process = spawn("train", "-m", *overrides)
    log = tmp_path / "sweep/0/train.log"
    wait_until(lambda: log.exists() and "step 5/" in log.read_text(), process)
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=60) == 143
    resumed = heedful.resume("sweep/0")
    assert resumed.metrics["train/resumed_from_step"] >= 5
    expected = Run(two_node_directory / "sweep/0")
    assert_runs_equal(resumed, expected)
    assert resumed.metrics["train/loss"] == pytest.approx(expected.metrics["train/loss"])


@requires_posix
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("respond(error='ValueError: bad batch')", "Rank 1 failed. ValueError: bad batch"),
        ("os.kill(os.getpid(), 9)", "Rank 1 failed. .* signal 9"),
        ("sys.exit(143)", "Rank 1 failed. .* status 143"),
        ("respond(signal=15)", None),
    ],
)
def test_the_first_rank_to_end_gives_the_cause(train, monkeypatch, statement, message):
    """Rank 0 stands for a real one: it reports a signal when its parent stops it."""
    program = f"""
import json, os, sys, time
def respond(**values):
    print(json.dumps(values | dict(time=time.time())), flush=True)
input()
if sys.argv[1] == "1":
    {statement}
else:
    sys.stdin.read()
    respond(signal=15)
"""

    def start_worker(_, environment):
        command = [sys.executable, "-S", "-c", program, environment["RANK"]]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    monkeypatch.setattr("heedful.launch.execution.start_worker", start_worker)
    monkeypatch.setattr("heedful.storage.runs.discard_if_unstarted", lambda _: None)
    with pytest.raises(UserError if message else SignalInterrupt, match=message):
        train(*QUICK, "trainer.devices=2", "hydra.run.dir=run")
    assert Run(Path("run")).status == ("failed" if message else "unfinished")


@pytest.mark.slow
def test_compiled_training_equals_plain(train, monkeypatch):
    """Through torch's tracer but not its C++ compiler, which takes minutes."""
    traced, compile = [], torch.compile

    def backend(graph, _):
        traced.append(graph)
        return graph

    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile(f, backend=backend, **options)
    )
    for recipe in (UNEVEN, [*SINE, *DESCENT]):
        traced.clear()
        assert_runs_close(train(*recipe, "compile=true"), train(*recipe))
        assert traced


def test_compile_works_without_a_compiler(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status, _, err = cli("train", *UNEVEN, "compile=true", "trainer=cpu", "threads=1")
    assert (status, "needs a C++ compiler" in err) == (0, True)
