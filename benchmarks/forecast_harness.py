"""What the forecasting benchmarks share. Each runs on one thread, and so do its peers."""

import json
import logging
import os
import subprocess
import sys
from typing import Any

import torch
from harness import HERE, SCRATCH, get_peer_program, make_scratch_path

import heedful
from heedful.console import stderr_handler

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
stderr_handler.setLevel(logging.WARNING)
torch.set_num_threads(1)


def train(*overrides: str, **options: Any) -> Any:
    fixed = ("threads=1", "trainer=cpu", f"hydra.run.dir={make_scratch_path()}")
    return heedful.train(*fixed, *overrides, **options)


def call_peer(name: str, function: str, **arguments: Any) -> Any:
    """Call a function of forecast_peers.py in the virtualenv of the package `name`."""
    result_path = make_scratch_path()
    process = subprocess.run(
        [get_peer_program(name), HERE / "forecast_peers.py", function, result_path],
        input=json.dumps(arguments),
        text=True,
        capture_output=True,
        env=ONE_THREAD,
        cwd=SCRATCH.name,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return json.loads(result_path.read_text())
