"""Speed on a GPU, with and without CUDA graphs.

python benchmarks/gpu.py training [--cases base:4096 tiny:4096] [--modes graphs] [OVERRIDE ...]
python benchmarks/gpu.py forecasting [OVERRIDE ...]
python benchmarks/gpu.py decoding RUN
python benchmarks/gpu.py sweep

`training` compares with `nn.Transformer` on sorted batches: Multi30k, bf16, Adam. heedful's rate is
that of a whole run's steps, with its logging and collation. It is taken after the first epoch, in
which the graphs are recorded; that epoch's extra time is printed as the set-up.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from harness import HEEDFUL, format_spread, make_scratch_path, time_command
from lightning import Callback
from loops import Workload
from torch.nn.attention import sdpa_kernel

import heedful
from heedful.config.schema import Config
from heedful.experiments.job import run_job
from heedful.storage.runs import CONFIG, read_config
from heedful.tasks.translation.data.corpus import Corpus
from heedful.transformer.kernels.attention import GPU_ATTENTION

MODES = {
    "eager": {"cuda_graphs": False},
    "graphs": {"cuda_graphs": True},
    "compiled": {"cuda_graphs": True, "compile": True},
}


class EpochTimer(Callback):
    """Records the time at which each epoch ends."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def record_time(self, *_: object) -> None:
        torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_train_start = on_train_epoch_end = record_time


def time_epochs(config: Config) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each mode, the seconds of its later epochs, and its seconds of set-up."""
    for mode in args.modes:
        mode_config, timer = config.model_copy(update=MODES[mode], deep=True), EpochTimer()
        mode_config.trainer.max_steps, mode_config.trainer.max_epochs = None, args.rounds + 1
        mode_config.trainer.limit_val_batches = mode_config.trainer.limit_test_batches = 0
        (directory := make_scratch_path()).mkdir()
        torch.compiler.reset()
        run_job(mode_config, directory, [timer])
        seconds = np.diff(timer.times)[: args.rounds + 1]
        yield mode, seconds[1:], seconds[0] - seconds[1:].min()


def measure_training() -> None:
    for case in args.cases:
        model, tokens = case.split(":")
        recipe = ["experiment=multi30k", f"model={model}", f"data.batch_tokens={tokens}"]
        recipe += ["optimizer=adam", "trainer=gpu", "threads=1", "trainer.precision=bf16-mixed"]
        workload = Workload([*recipe, *args.arguments])
        examples = workload.data.train_examples
        with sdpa_kernel(GPU_ATTENTION):  # its best setting too
            baselines = [workload.measure_rate("sorted", 30, warm_up=5) for _ in range(args.rounds)]
        print(f"{case}, nn.Transformer: {format_spread(baselines, ',.0f')} target tokens a second")
        for mode, seconds, setup_seconds in time_epochs(workload.config):
            rates = examples.count_targets(examples.kept_indices) / seconds
            print(
                f"{case}, {mode}: {format_spread(rates, ',.0f')}, "
                f"ratio {format_spread(rates / np.median(baselines))}, set-up {setup_seconds:.1f} s"
            )


def measure_forecasting() -> None:
    """Time `experiment=forecast` on 8,000 rows of a noisy daily cycle."""
    path, hours = make_scratch_path().with_suffix(".csv"), np.arange(8000)
    values = 9 + np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(0, 0.3, len(hours))
    np.savetxt(path, values, header="y", comments="")
    recipe = ["experiment=forecast", f"data.file={path}", "data.horizon=24", "trainer=gpu"]
    _, data = heedful.instantiate(*recipe, "threads=1", *args.arguments)
    for mode, seconds, _ in time_epochs(data.config):
        milliseconds = 1000 * seconds / data.steps_per_epoch
        print(f"forecaster, {mode}: {format_spread(milliseconds)} ms a step")


def measure_decoding() -> None:
    run = Path(args.arguments[0])
    predictor = heedful.load(run).to("cuda")
    pairs = Corpus.read(read_config(run / CONFIG, trust=False).data).iterate_pairs("validation")
    lines = [source for source, _ in islice(pairs, 256)]
    for beam, batch_size in (1, 1), (5, 1), (5, 16), (5, 64):
        batches = [lines[i : i + batch_size] for i in range(0, len(lines), batch_size)][:16]
        seconds, outputs = {}, {}
        for name in "eager", "graphs":
            translate = partial(predictor.translate, beam=beam, **MODES[name])
            translate(batches[0])
            start = time.perf_counter()
            outputs[name] = [output for batch in batches for output in translate(batch)]
            seconds[name] = (time.perf_counter() - start) / len(batches)
        changed_count = sum(a != b for a, b in zip(*outputs.values(), strict=True))
        times = ", ".join(f"{name} {1000 * value:.0f} ms" for name, value in seconds.items())
        print(f"beam {beam}, {batch_size} lines a call: {times}, {changed_count} outputs differ")


def measure_sweep() -> None:
    command = [*HEEDFUL, "train", "-m", "experiment=numbers", "seed=range(8)", *args.arguments]
    for option in "hydra.launcher.jobs_per_gpu=1", "hydra.launcher.jobs_per_gpu=4":
        result = time_command([*command, option, f"hydra.sweep.dir={make_scratch_path()}"])
        print(f"8 jobs, {option}: {result.seconds:.1f} s")


MEASUREMENTS = {
    "training": measure_training,
    "forecasting": measure_forecasting,
    "decoding": measure_decoding,
    "sweep": measure_sweep,
}
parser = argparse.ArgumentParser()
parser.add_argument("measurement", choices=MEASUREMENTS)
parser.add_argument("arguments", nargs="*")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--cases", nargs="+", default=["base:4096", "base:25000", "tiny:4096"])
parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
args = parser.parse_intermixed_args()
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
MEASUREMENTS[args.measurement]()
