"""Three million pairs: the time to the first step, unprepared and prepared, and the memory.

The pairs are Multi30k's, spliced at random so that nearly all differ.
"""

import os
import random
import subprocess
import time

from harness import (
    HEEDFUL,
    build_empty_cache_environment,
    make_scratch_path,
    print_hardware,
    time_training,
)

from heedful.data.text.lines import read_lines
from heedful.tasks.translation.data.multi30k import fetch_multi30k_files

english, german = ([x.split() for x in read_lines(p)] for p in fetch_multi30k_files("train", False))
file, rng = make_scratch_path().with_suffix(".tsv"), random.Random(0)
with file.open("w", encoding="utf-8") as out:
    for _ in range(3_000_000):
        a, b = rng.randrange(len(english)), rng.randrange(len(english))
        print(
            *(" ".join(side[a][:8] + side[b][4:]) for side in (english, german)), sep="\t", file=out
        )

print_hardware()
recipe = ["experiment=translate", f"data.file={file}", "trainer.max_steps=20"]
environment = build_empty_cache_environment()
for name in ("unprepared", "prepared"):
    directory, start = make_scratch_path(), time.perf_counter()
    command = [*HEEDFUL, "train", *recipe, f"hydra.run.dir={directory}"]
    process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    while not (directory / "checkpoints" / "last.ckpt").exists():  # written after the first step
        assert process.poll() is None
        time.sleep(0.05)
    seconds = time.perf_counter() - start
    process.kill()
    megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    print(f"{name}: the first step after {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
whole, _ = time_training(*recipe, env=environment)
print(f"20 steps, the test and the saved model: {whole.megabytes:.0f} MB")
