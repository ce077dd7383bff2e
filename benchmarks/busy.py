"""Training time with one core taken by another program, beside `threads=1`.

python benchmarks/busy.py [--rounds 3] [OVERRIDE ...]
"""

import argparse
import subprocess
import sys

from harness import format_spread, print_hardware, time_training

RECIPE = ["experiment=numbers", "trainer.max_steps=150", "data.held_out=20"]


def measure_ratio(overrides: list[str]) -> float:
    """Return the seconds of the steps with the default threads, over those with one thread."""
    default, single = (
        time_training(*RECIPE, *overrides, *threads)[1]["train/seconds"]
        for threads in ([], ["threads=1"])
    )
    print(f"  default {default:.1f} s, threads=1 {single:.1f} s", flush=True)
    return default / single


parser = argparse.ArgumentParser()
parser.add_argument("overrides", nargs="*")
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()
print_hardware()
print(f"idle: {format_spread([measure_ratio(args.overrides) for _ in range(args.rounds)])}")
with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_program:
    try:
        print(f"busy: {format_spread([measure_ratio(args.overrides) for _ in range(args.rounds)])}")
    finally:
        other_program.kill()
