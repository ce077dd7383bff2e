"""Training speed beside the peers: Multi30k, width 128, 4+4 layers, 2,048 tokens, dropout 0.1.

python benchmarks/training.py [--rounds 3] [--only NAME ...] [OVERRIDE ...]

Each contender runs in turn in every round, and a ratio is taken within a round.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from harness import HERE, CommandResult, format_spread, print_hardware, time_command, time_training
from toolkits import Toolkits

from heedful.transformer.kernels import CPU_HAS_BF16

parser = argparse.ArgumentParser()
parser.add_argument("overrides", nargs="*")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, default=120, help="ours; the slower peers take fewer")
parser.add_argument("--only", nargs="+", default=[], help="contenders, by name")
args = parser.parse_args()
RECIPE = [
    "experiment=multi30k",
    "model.layers=4",
    "model.dropout=0.1",
    "optimizer=adam",
    *args.overrides,
]
BF16 = "trainer.precision=bf16-mixed"
toolkits, report = Toolkits(RECIPE), max(args.steps // 12, 1)


def measure_heedful(*overrides: str) -> tuple[float, float]:
    result, metrics = time_training(*RECIPE, f"trainer.max_steps={args.steps}", *overrides)
    return metrics["train/tokens"] / metrics["train/seconds"], result.megabytes


def measure_loop(kind: str, steps: int, *overrides: str) -> tuple[float, float]:
    result = time_command(
        [sys.executable, HERE / "loops.py", kind, max(steps, 2), *RECIPE, *overrides]
    )
    return float(result.output.split()[-1]), result.megabytes


def measure_toolkit(
    train: Callable[..., tuple[CommandResult, float]], **settings: str
) -> tuple[float, float]:
    result, rate = train(4 * report, **settings)
    return rate, result.megabytes


CONTENDERS: dict[str, Callable[[], tuple[float, float]]] = {
    "heedful": measure_heedful,
    "bare": partial(measure_loop, "bare", args.steps),
    "products": partial(measure_loop, "products", report),
    "random": partial(measure_loop, "random", report),
    "sorted": partial(measure_loop, "sorted", 2 * report),
    "eole": partial(measure_toolkit, toolkits.train_eole),
    "marian": partial(measure_toolkit, toolkits.train_marian),
}
if CPU_HAS_BF16:
    CONTENDERS["heedful-bf16"] = partial(measure_heedful, BF16)
    CONTENDERS["random-bf16"] = partial(measure_loop, "random", report, BF16)
    CONTENDERS["sorted-bf16"] = partial(measure_loop, "sorted", 2 * report, BF16)
    CONTENDERS["eole-bf16"] = partial(measure_toolkit, toolkits.train_eole, compute_dtype="bf16")

print_hardware(toolkits.config.threads)
results: dict[str, list[tuple[float, float]]] = {
    name: [] for name in CONTENDERS if name in args.only or not args.only
}
for _ in range(args.rounds):
    for name, measurements in results.items():
        measurements.append(CONTENDERS[name]())
        print(f"{name}: {measurements[-1][0]:.0f}", file=sys.stderr, flush=True)
heedful_names = [name for name in results if name.startswith("heedful")]
print(
    f"{'':14}{'target tokens a second':28}{'MB':6}",
    *(f"{n + ' over it':24}" for n in heedful_names),
)
for name, measurements in results.items():
    rates, memory = zip(*measurements, strict=True)
    ratios = ([a[0] / b for a, b in zip(results[n], rates, strict=True)] for n in heedful_names)
    print(
        f"{name:14}{format_spread(rates, ',.0f'):28}{max(memory):<6.0f}",
        *(f"{format_spread(r):24}" for r in ratios),
    )
