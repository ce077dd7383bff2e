"""Ranks runs by a metric, with the runs that differ only in their seed folded into one row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean

lazy import pandas as pd

from heedful.console import log
from heedful.errors import UserError
from heedful.experiments.objective import Objective
from heedful.experiments.significance import compute_welch_p_value
from heedful.experiments.summaries import (
    RunSummary,
    find_differing_keys,
    find_grouping_keys,
    find_runs,
)
from heedful.storage.runs import Run

_REPLICATE_KEYS = ("seed", "threads")  # runs that differ only in these are one row
_INTEGER_COLUMNS = ("group", "model/parameters", "train/steps", "train/tokens")


@dataclass
class SeedGroup:
    """The finished runs that differ only in their seeds."""

    summaries: list[RunSummary]

    def get_values(self, metric: str) -> list[float]:
        """Return one value for each seed: a repeat of a seed says nothing about the variance."""
        summaries = (summary for summary in self.summaries if metric in summary.metrics)
        return list({x.settings.get("seed"): x.metrics[metric] for x in summaries}.values())

    def compute_mean(self, metric: str) -> float:
        return fmean(self.get_values(metric) or [math.nan])

    def compute_costs(self, objective: Objective) -> list[float]:
        return list(map(objective.compute_cost, self.get_values(objective.metric) or [math.nan]))


class Ranking:
    """Runs that were scored on the same data. `rows` has the best first; they differ in `keys`."""

    def __init__(self, summaries: Sequence[RunSummary], objective: Objective) -> None:
        self.summaries, self.objective = summaries, objective
        self.keys = [key for key in find_differing_keys(summaries) if key not in _REPLICATE_KEYS]
        replicates = defaultdict(list)
        for summary in summaries:
            replicates[repr([summary.identify_setting(key) for key in self.keys])].append(summary)
        rows = map(SeedGroup, replicates.values())
        self.rows = sorted(rows, key=lambda row: fmean(row.compute_costs(objective)))

    def get_setting_values(self, key: str) -> list[object]:
        """Return the value of `key` in each row."""
        return [row.summaries[0].settings.get(key) for row in self.rows]

    def compute_p_values(self) -> list[float | None]:
        """Test each row's seeds against the first row's. A row that cannot be tested has None."""
        best, *others = (row.compute_costs(self.objective) for row in self.rows)
        return [None, *(compute_welch_p_value(best, costs) for costs in others)]


class Comparison:
    """The runs under `paths`, in one `Ranking` for each test data set.

    `by` is a metric, with or without its `val/` prefix. The default is the runs' `monitor`.
    """

    def __init__(self, paths: Sequence[str | PathLike[str]], by: str | None = None) -> None:
        self.directories = [Path(path).expanduser().absolute() for path in paths]
        self.root = self.directories[0] if len(self.directories) == 1 else None
        self.summaries = [RunSummary(run) for run in _collect_runs(self.directories)]
        finished = [summary for summary in self.summaries if summary.status == "finished"]
        self.unranked = [summary for summary in self.summaries if summary.status != "finished"]
        self.keys = find_differing_keys(self.summaries, by_content=False)
        self.metrics = sorted({metric for summary in finished for metric in summary.metrics})

        monitors = {summary.settings.get("monitor") or "val/loss" for summary in finished}
        self.default_metric = monitors.pop() if len(monitors) == 1 else "val/loss"
        metric = f"val/{by}" if by and f"val/{by}" in self.metrics else by or self.default_metric
        if finished and metric not in self.metrics:
            raise UserError(
                f"No run has the metric {metric}. Choose from: {', '.join(self.metrics)}."
            )
        self.objective = Objective.from_metric(metric, _find_monitor_mode(finished, metric))

        self.grouping_keys = find_grouping_keys(finished, metric)
        groups = defaultdict(list)
        for summary in finished:
            groups[summary.identify_test_data(self.grouping_keys)].append(summary)
        self.rankings = [Ranking(summaries, self.objective) for summaries in groups.values()]

    def get_run_name(self, run: Run) -> str:
        """Return the run's path below the directory that was named, or below their ancestor."""
        for ancestor in (self.directories[0], *self.directories[0].parents):
            if ancestor != run.path and all(x.is_relative_to(ancestor) for x in self.directories):
                return run.path.relative_to(ancestor).as_posix()
        return str(run)

    def describe_groups(self) -> str:
        """Return the explanation of why there are several rankings, or "" if there is one."""
        if len(self.rankings) < 2:
            return ""
        return (
            f"These runs differ in their data or vocabulary, so {self.objective.metric} cannot "
            f"rank them together. They are ranked in {len(self.rankings)} separate groups."
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each run, the best first. `group` numbers the rankings."""

        def build_record(summary: RunSummary, group: int | None, p_value: float | None) -> dict:
            return (
                {"run": str(summary.run), "status": summary.status, "group": group}
                | {key: summary.settings.get(key) for key in self.keys}
                | {metric: summary.metrics.get(metric) for metric in self.metrics}
                | {"p_value": math.nan if p_value is None else p_value}
            )

        records = []
        for group, ranking in enumerate(self.rankings, 1):
            rows = zip(ranking.rows, ranking.compute_p_values(), strict=True)
            runs = [(summary, p_value) for row, p_value in rows for summary in row.summaries]
            runs.sort(key=lambda run: SeedGroup([run[0]]).compute_costs(self.objective))
            records += [build_record(summary, group, p_value) for summary, p_value in runs]
        frame = pd.DataFrame(records + [build_record(x, None, None) for x in self.unranked])
        return frame.astype({name: "Int64" for name in _INTEGER_COLUMNS if name in frame})


def _collect_runs(directories: Sequence[Path]) -> list[Run]:
    runs: dict[Path, Run] = {}
    for directory in directories:
        contained_runs = list(find_runs(directory)) if directory.is_dir() else []
        if not contained_runs:
            raise UserError(
                f"There is no run in {directory}. Name a run, a sweep or a directory of them."
            )
        runs |= {run.path.resolve(): run for run in contained_runs}
    return list(runs.values())


def _find_monitor_mode(summaries: Sequence[RunSummary], metric: str) -> str | None:
    """Return the `monitor_mode` of the runs that monitor `metric` on any split, if they agree."""
    modes = {
        summary.settings.get("monitor_mode")
        for summary in summaries
        if str(summary.settings.get("monitor")).split("/", 1)[-1] == metric.split("/", 1)[-1]
    } - {None}
    if len(modes) > 1:
        log.warning(f"These runs differ in monitor_mode, so the name of {metric} sets the order.")
    return modes.pop() if len(modes) == 1 else None


def compare(*paths: str | PathLike[str], by: str | None = None) -> pd.DataFrame:
    """Rank runs by a metric.

    Args:
        *paths: Runs, sweeps, or directories that contain them.
        by: The metric, such as `"val/bleu"`. By default the runs' `monitor`.

    Returns:
        A data frame with one row for each run, the best first. Its columns are the run's path, the
        settings that differ, and the metrics.
    """
    comparison = Comparison(paths, by)
    if explanation := comparison.describe_groups():
        log.warning(explanation)
    return comparison.to_frame()
