"""Kills runs at random moments, resumes them, and compares them with an uninterrupted run.

python benchmarks/kills.py [KILLS]
"""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness import HEEDFUL, make_scratch_path, time_command

NUMBERS = "experiment=numbers data.pairs=3000 data.held_out=50 model.dropout=0.1"
RECIPES = ([*NUMBERS.split(), "trainer.max_steps=240"], ["experiment=sine"])
MAX_KILLS_PER_RUN = 5
LOG_FILE = make_scratch_path()  # of the latest process
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


def start_process(*arguments: object) -> subprocess.Popen[bytes]:
    command = [*HEEDFUL, *map(str, arguments)]
    with LOG_FILE.open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def read_weights(directory: Path) -> bytes:
    return (directory / "model" / "weights.safetensors").read_bytes()


total_kills, rng = int(sys.argv[1]) if sys.argv[1:] else 50, random.Random(0)
references = []
for recipe in RECIPES:
    command, directory = ["train", *recipe, "threads=1", "trainer=cpu"], make_scratch_path()
    seconds = time_command([*HEEDFUL, *command, f"hydra.run.dir={directory}"]).seconds
    references.append((command, seconds, read_weights(directory)))

kill_count = exact_count = 0
while kill_count < total_kills:
    command, seconds, expected_weights = rng.choice(references)
    directory, sent_signals = make_scratch_path(), []
    process = start_process(*command, f"hydra.run.dir={directory}")
    while not (directory / "config.yaml").exists():  # before that, there is no run to resume
        time.sleep(0.01)
    while True:
        try:
            is_last = len(sent_signals) == min(MAX_KILLS_PER_RUN, total_kills - kill_count)
            process.wait(None if is_last else rng.uniform(0, 0.8 * seconds))
            break
        except subprocess.TimeoutExpired:
            sent_signals.append(rng.choice(SIGNALS))
            process.send_signal(sent_signals[-1])
            process.wait()
            process = start_process("resume", directory)
    if process.returncode:
        sys.exit(f"{command} failed after {sent_signals}:\n{LOG_FILE.read_text()}")
    is_exact = read_weights(directory) == expected_weights
    kill_count += len(sent_signals)
    exact_count += is_exact * len(sent_signals)
    step = json.loads((directory / "metrics.json").read_text())["train/resumed_from_step"]
    names, outcome = (x.name for x in sent_signals), "equal" if is_exact else "DIFFERENT"
    print(command[1], *names, f"last resumed from {step}:", outcome, flush=True)
print(f"{exact_count} of {kill_count} kills ended on the same weights, bit for bit.")
sys.exit(exact_count < kill_count)
