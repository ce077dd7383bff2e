"""What the benchmarks share: scratch directories, timed commands, and the peers' environments."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from heedful.data.downloads import get_cache_directory
from heedful.system.devices import count_cores

HERE = Path(__file__).parent
SCRATCH = TemporaryDirectory(prefix="heedful-benchmark-")
HEEDFUL = [sys.executable, "-m", "heedful"]
TORCH = "torch==2.16.0"
PEERS = {
    "eole": ["torch==2.14.1", "eole==0.6.4", "aiohttp"],  # the newest torch that it accepts
    "marian": ["pymarian==1.12.42"],
    "neuralforecast": [TORCH, "neuralforecast"],
}


class CommandResult(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident memory of the largest process
    output: str


def make_scratch_path() -> Path:
    return Path(SCRATCH.name, os.urandom(6).hex())


def build_empty_cache_environment() -> dict[str, str]:
    """An environment in which nothing has been prepared, but nothing needs downloading."""
    downloads = os.environ.get("HEEDFUL_DATA", str(get_cache_directory()))
    return os.environ | {"HEEDFUL_CACHE": str(make_scratch_path()), "HEEDFUL_DATA": downloads}


def time_command(command: Sequence[Any], status: int = 0, **options: Any) -> CommandResult:
    with TemporaryFile("w+", encoding="utf-8") as file:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
        _, code, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(code)
        file.seek(0)
        output = file.read()
    if process.returncode != status:
        sys.exit(f"{command} failed:\n{output[-3000:]}")
    return CommandResult(
        seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output
    )


def time_training(*overrides: str, **options: Any) -> tuple[CommandResult, dict[str, Any]]:
    """`heedful train`, and its metrics."""
    named = (Path(x.partition("=")[2]) for x in overrides if x.startswith("hydra.run.dir="))
    directory = next(named, make_scratch_path())
    result = time_command([*HEEDFUL, "train", *overrides, f"hydra.run.dir={directory}"], **options)
    return result, json.loads((directory / "metrics.json").read_text())


def get_peer_program(name: str, program: str = "python") -> Path:
    """A program of the peer's own virtualenv, which is built on first use."""
    home = HERE / ".peers" / name
    if not (home / "bin" / "pip").exists():
        python = os.environ.get("PEER_PYTHON", sys.executable)
        subprocess.run([python, "-m", "venv", home], check=True)
    if not (home / "installed").exists():
        subprocess.run([home / "bin" / "pip", "install", "-q", *PEERS[name]], check=True)
        (home / "installed").touch()
    return home / "bin" / program


def format_spread(values: Sequence[float], form: str = ".2f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_hardware(threads: int | None = None) -> None:
    import torch

    cpu = torch.cpu.get_capabilities()
    kind = f"{cpu['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})"
    print(f"{kind}, threads: {threads or count_cores()}, torch {torch.__version__}", flush=True)
