"""Each feature on an input and on ten times as much: do time and memory grow as the job does?

python benchmarks/growth.py RUN [PART_OF_A_NAME ...]

RUN is a run of experiment=multi30k. Each case is a whole command, or a whole Python program.
No memory figure can be below this script's own, which a child process inherits.
"""

import random
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    HEEDFUL,
    build_empty_cache_environment,
    make_scratch_path,
    print_hardware,
    time_command,
)

from heedful.data.text.lines import read_lines
from heedful.tasks.translation.data.multi30k import fetch_multi30k_files

RUN, *NAME_FILTERS = sys.argv[1:]
ENGLISH, GERMAN = (list(read_lines(path)) for path in fetch_multi30k_files("train", False))
TINY = ["experiment=reverse", "data.pairs=640", "data.held_out=32", "trainer.max_steps=10"]


def write_lines(lines: Iterable[str], suffix: str = ".txt") -> Path:
    path = make_scratch_path().with_suffix(suffix)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_pairs(count: int) -> str:
    rows = random.Random(0).choices(range(len(ENGLISH)), k=count)
    lines = (f"{ENGLISH[i]} {n}\t{GERMAN[i].expandtabs(1)} {n}" for n, i in enumerate(rows))
    return f"data.file={write_lines(lines, '.tsv')}"


@cache
def write_table(series: int, days: int, suffix: str = ".csv") -> Path:
    index = pd.MultiIndex.from_product(
        [[f"shop {n}" for n in range(series)], pd.date_range("2000-01-01", periods=days)],
        names=["shop", "date"],
    )
    sales = np.random.default_rng(0).poisson(20 + index.codes[1] % 7 * 3)
    frame, path = (
        pd.DataFrame({"sales": sales}, index).reset_index(),
        make_scratch_path().with_suffix(suffix),
    )
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path, index=False)
    return path


def write_subtitles(count: int) -> Path:
    cues = (
        f"{n + 1}\n{timedelta(seconds=n)},000 --> {timedelta(seconds=n)},900\n<i>{line}</i>\n"
        for n, line in enumerate(ENGLISH[:count])
    )
    return write_lines(cues, ".srt")


def write_catalog(count: int) -> Path:
    lines = (line.replace('"', "") for line in dict.fromkeys(ENGLISH[:count]))
    return write_lines((f'msgid "%s: {line}"\nmsgstr ""\n' for line in lines), ".po")


def write_glossary(count: int) -> Path:
    phrases = {" ".join(pair) for line in ENGLISH for pair in pairwise(line.split())}
    terms = random.Random(0).sample(
        sorted(x for x in phrases if x.replace(" ", "").isalpha()), count
    )
    return write_lines(["source,target", *(f"{term},{term.title()}" for term in terms)], ".csv")


def write_plan(series: int) -> Path:
    """A table with a price and a promotion, whose last 14 days have no sales yet."""
    frame, rng = pd.read_csv(write_table(series, 400)), np.random.default_rng(0)
    frame["price"] = rng.uniform(1, 2, len(frame)).round(2)
    frame["promotion"] = rng.choice(["none", "flyer"], len(frame))
    frame["sales"] = frame["sales"].where(frame.index % 400 < 386)
    frame.to_csv(path := make_scratch_path().with_suffix(".csv"), index=False)
    return path


def build_train_command(*overrides: str, directory: Path | None = None) -> list[object]:
    return [*HEEDFUL, "train", *overrides, f"hydra.run.dir={directory or make_scratch_path()}"]


def build_translate_command(count: int, *options: object, run: object = RUN) -> list[object]:
    return [*HEEDFUL, "translate", run, write_lines(ENGLISH[:count]), *options]


def build_shop_overrides(series: int) -> list[str]:
    return ["experiment=forecast", f"data.file={write_table(series, 400)}", "data.horizon=14"]


@cache
def get_trained_run(*overrides: str) -> Path:
    time_command(build_train_command(*overrides, directory=(directory := make_scratch_path())))
    return directory


def get_parallel_run() -> Path:
    overrides = ["data.held_out=20", "trainer.max_steps=60", "trainer.val_check_interval=60"]
    return get_trained_run("experiment=translate", PAIRS, "model.decoder=parallel", *overrides)


def build_python_command(program: str) -> list[object]:
    return [sys.executable, "-c", f"import heedful, pandas; {program}"]


PAIRS = write_pairs(10_000)
SHORT = "trainer.max_steps=50"
CASES: dict[str, tuple[int, Callable[[int], list[object]]]] = {
    "read and tokenise, pairs": (
        30_000,
        lambda n: [*HEEDFUL, "inspect", "experiment=translate", write_pairs(n)],
    ),
    "train, tokens in a sentence": (
        30,
        lambda n: build_train_command(*TINY, f"data.shortest={n}", f"data.longest={n}"),
    ),
    "train with predicted noise, steps": (
        50,
        lambda n: build_train_command(
            *TINY,
            "model.noise.rate=0.2",
            "model.noise.source=predicted",
            f"trainer.max_steps={n}",
            "trainer.max_epochs=null",
            f"trainer.val_check_interval={n}",
        ),
    ),
    "validate and test, pairs": (1000, lambda n: build_train_command(*TINY, f"data.held_out={n}")),
    "checkpoints, feed-forward width": (
        4000,
        lambda n: build_train_command(
            *TINY, f"model.feedforward={n}", "data.batch_size=2", "trainer.max_steps=3"
        ),
    ),
    "sweep, jobs": (
        4,
        lambda n: [
            *HEEDFUL,
            "train",
            "-m",
            *TINY,
            f"seed=range({n})",
            f"hydra.sweep.dir={make_scratch_path()}",
        ],
    ),
    "translate, lines": (500, build_translate_command),
    "translate from Python, lines": (
        500,
        lambda n: build_python_command(
            f"heedful.load({RUN!r}).translate(open('{write_lines(ENGLISH[:n])}'))"
        ),
    ),
    "translate, sentences in one line": (
        500,
        lambda n: [*HEEDFUL, "translate", RUN, write_lines([" ".join(ENGLISH[:n])])],
    ),
    "translate subtitles, cues": (200, lambda n: [*HEEDFUL, "translate", RUN, write_subtitles(n)]),
    "translate a catalog, messages": (
        200,
        lambda n: [*HEEDFUL, "translate", RUN, write_catalog(n)],
    ),
    "translate with a glossary, terms": (
        2000,
        lambda n: build_translate_command(200, "--glossary", write_glossary(n)),
    ),
    "translate, beam": (5, lambda n: build_translate_command(100, "--beam", n, "--n-best", n)),
    "sample with top-p, lines": (
        500,
        lambda n: build_translate_command(n, "--sample", "--top-p", 0.9),
    ),
    "parallel decoder, lines": (500, lambda n: build_translate_command(n, run=get_parallel_run())),
    "attention plots, tokens": (
        9,
        lambda n: [*HEEDFUL, "attention", RUN, "a dog runs " * (n // 3)],
    ),
    "read a CSV, series of 1,000 days": (
        200,
        lambda n: [*HEEDFUL, "inspect", "experiment=forecast", f"data.file={write_table(n, 1000)}"],
    ),
    "read Excel, series of 1,000 days": (
        10,
        lambda n: [
            *HEEDFUL,
            "inspect",
            "experiment=forecast",
            f"data.file={write_table(n, 1000, '.xlsx')}",
        ],
    ),
    "train a forecaster, series": (
        100,
        lambda n: build_train_command(*build_shop_overrides(n), SHORT),
    ),
    "train a forecaster, horizon": (
        50,
        lambda n: build_train_command(
            "experiment=forecast", f"data.file={write_table(1, 20_000)}", f"data.horizon={n}", SHORT
        ),
    ),
    "train with covariates, series": (
        100,
        lambda n: build_train_command(
            "experiment=forecast",
            f"data.file={write_plan(n)}",
            "data.target=sales",
            "data.holidays=CN",
            "data.horizon=14",
            SHORT,
        ),
    ),
    "forecast, series": (
        100,
        lambda n: [*HEEDFUL, "forecast", get_trained_run(*build_shop_overrides(n), SHORT)],
    ),
}

print_hardware()
print(f"{'':36}{'size':>7}{'seconds':>10}{'at 10 times':>13}{'MB':>7}{'at 10 times':>13}")
for name, (size, command) in CASES.items():
    if not NAME_FILTERS or any(part in name for part in NAME_FILTERS):
        small, large = (
            time_command(command(n), env=build_empty_cache_environment()) for n in (size, 10 * size)
        )
        times = f"{small.seconds:10.1f}{large.seconds:13.1f}"
        print(f"{name:36}{size:7,}{times}{small.megabytes:7.0f}{large.megabytes:13.0f}", flush=True)
