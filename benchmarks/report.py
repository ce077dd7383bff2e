"""Time and size of `heedful report` on 500 runs and on 10,000 series, and the time to open each.

The sweep's results are synthetic. The forecaster is real, but trained for a few steps only.
Opening is timed in headless Chromium, from navigation until every chart is drawn.

    python benchmarks/report.py [DIRECTORY]

With DIRECTORY, the runs and reports are kept there and reused.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import heedful
from heedful.files import write_json, write_text
from heedful.storage.runs import Run, to_yaml

RUN_COUNT, SERIES_COUNT, DAY_COUNT, HORIZON = 500, 10_000, 280, 28
CHROMIUM_FLAGS = """--headless --no-sandbox --disable-gpu --no-first-run --enable-logging=stderr
    --disable-background-networking --disable-component-update --disable-sync""".split()


def train_forecaster(directory: Path) -> Run:
    generator, shape = np.random.default_rng(0), (SERIES_COUNT, DAY_COUNT)
    weekly = np.tile(generator.uniform(0.6, 1.4, (SERIES_COUNT, 7)), DAY_COUNT // 7)
    log_level = generator.normal(3, 1, (SERIES_COUNT, 1)) + generator.normal(0, 0.02, shape).cumsum(
        1
    )
    index = pd.MultiIndex.from_product(
        [
            [f"item {i}" for i in range(SERIES_COUNT)],
            pd.date_range("2024-01-01", periods=DAY_COUNT),
        ],
        names=["item", "date"],
    )
    sales = pd.DataFrame({"sales": generator.poisson(weekly * np.exp(log_level)).ravel()}, index)
    overrides = f"data.horizon={HORIZON}", "data.target=sales", "trainer.max_steps=20", "threads=1"
    return heedful.train(*overrides, f"hydra.run.dir={directory}", frame=sales.reset_index())


def write_sweep(directory: Path, template: Run) -> None:
    """Write a random search with two seeds, from the config and metrics of `template`."""
    generator, config = np.random.default_rng(0), template.config
    for index in range(RUN_COUNT):
        config["seed"] = index % 2
        if config["seed"] == 0:
            config["optimizer"]["lr"] = float(10 ** generator.uniform(-4, -1))
            config["model"]["dropout"] = float(generator.uniform(0, 0.4))
            config["model"]["heads"] = int(generator.choice([1, 2, 4, 8]))
        loss = 1 + (np.log10(config["optimizer"]["lr"]) + 2.5) ** 2 + config["model"]["dropout"]
        loss *= generator.lognormal(0, 0.02)
        points = [{"step": x, "val/loss": loss * (1 + 99 / x)} for x in range(50, 3001, 50)]
        run = directory / str(index)
        write_text(run / "config.yaml", to_yaml({"format": 3, **config}))
        write_json(run / "metrics.json", template.metrics | {"val/loss": points[-1]["val/loss"]})
        write_json(run / "curves.json", {"training": [], "validations": points})
        write_json(run / "environment.json", template.environment)


def measure_opening_seconds(path: Path, chromium: str) -> float:
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        start_page = Path(profile, "start.html")  # the delay lets the browser finish starting
        start_page.write_text(f'<meta http-equiv="refresh" content="5; url={path.as_uri()}">')
        command = [chromium, *CHROMIUM_FLAGS, f"--user-data-dir={profile}", start_page.as_uri()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr:
                    if match := re.search(r"Charts drawn after (\d+) ms", line):
                        return int(match[1]) / 1000
            finally:
                process.terminate()
    sys.exit(f"Chromium exited before it drew {path}.")


def measure_report(directory: Path) -> None:
    start, start_cpu = time.perf_counter(), sum(os.times()[2:4])  # of child processes
    command = [sys.executable, "-m", "heedful", "report", directory]
    path = Path(subprocess.check_output(command, text=True).strip())
    seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - start_cpu
    result = f"{seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {path.stat().st_size / 1e6:.1f} MB"
    if chromium := shutil.which("chromium"):
        result += f", opens in {measure_opening_seconds(path, chromium):.1f} s"
    print(f"{directory.name}: {result}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        root = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory).absolute()
        forecaster, sweep = root / f"{SERIES_COUNT}_series", root / f"{RUN_COUNT}_runs"
        if not sweep.exists():
            write_sweep(sweep, train_forecaster(forecaster))
        measure_report(sweep)
        measure_report(forecaster)
