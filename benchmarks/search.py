"""A pruned search against the same trials without pruning, for three seeds.

    python benchmarks/search.py [--pruner hyperband] [--trials 30] [--steps 100]

The random sampler draws the same trials for both. CPU time includes the worker's start-up, and
each trial's validations, tests and plots.
"""

import argparse
import logging
import os
from pathlib import Path
from typing import NamedTuple

from harness import make_scratch_path

import heedful
from heedful.console import stderr_handler

RECIPE = ["experiment=reverse", "data.longest=6", "data.pairs=8000", "data.held_out=64"]
SPACE = [
    "model.heads=1,2,4",
    "model.layers=1,2",
    "model.width=16,32,48",
    "optimizer.lr=tag(log,interval(0.0005,0.05))",
]
VALIDATION_COUNT = 10


class Measurement(NamedTuple):
    cpu_seconds: float
    step_count: int
    best_loss: float
    labels: dict[str, str]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its workers that have exited."""
    return sum(os.times()[:4])


def measure_search(pruner: str, seed: int, args: argparse.Namespace) -> Measurement:
    start = get_cpu_seconds()
    sweep = heedful.sweep(
        *RECIPE,
        *SPACE,
        *(f"seed={seed}", "threads=1", "trainer=cpu", f"trainer.max_steps={args.steps}"),
        f"trainer.val_check_interval={args.steps // VALIDATION_COUNT}",
        *("hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweeper.n_jobs=1"),
        *(f"hydra.sweeper.n_trials={args.trials}", f"hydra.sweeper.sampler.seed={seed}"),
        f"hydra.sweeper.pruner={pruner}",
        f"hydra.sweep.dir={args.output / f'{pruner}_{seed}'}",
    )
    return Measurement(
        get_cpu_seconds() - start,
        sum(run.metrics.get("train/steps") or run.pruning["step"] for run in sweep),
        min(run.metrics["val/loss"] for run in sweep if run.metrics),
        sweep.labels,
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pruner", choices=["median", "hyperband"], default="median")
parser.add_argument("--trials", type=int, default=30)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--output", type=Path, default=make_scratch_path(), help="keeps the sweeps")
args = parser.parse_args()
stderr_handler.setLevel(logging.WARNING)
for seed in range(3):
    pruned, full = (measure_search(pruner, seed, args) for pruner in (args.pruner, "none"))
    assert pruned.labels == full.labels
    print(
        f"seed {seed}: best val/loss {pruned.best_loss:.4g} pruned, {full.best_loss:.4g} unpruned; "
        f"steps {pruned.step_count} / {full.step_count} = "
        f"{pruned.step_count / full.step_count:.2f}; "
        f"CPU seconds {pruned.cpu_seconds:.0f} / {full.cpu_seconds:.0f} = "
        f"{pruned.cpu_seconds / full.cpu_seconds:.2f}",
        flush=True,
    )
