"""The results of a search: its best config, the importance of each key, and a plot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import optuna
from matplotlib.ticker import MaxNLocator
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection

from heedful.config.overrides import parse_override
from heedful.console import log
from heedful.files import write_text
from heedful.launch.search import Search
from heedful.launch.search_space import format_value
from heedful.storage.runs import CONFIG, Run, to_yaml
from heedful.tasks.plots import figure, set_log_scale_if_wide

RESULTS_FILE, BEST_CONFIG_FILE, PLOT_FILE = (
    "optimization_results.yaml",
    "best_config.yaml",
    "search.png",
)
PANELS_PER_ROW = 3


@dataclass(frozen=True)
class TrialResult:
    number: int
    run: Run
    values: dict[str, Any]  # of the searched keys
    score: float  # for a pruned trial, that of its last validation
    pruned_after: int | None  # the number of validations

    @property
    def is_pruned(self) -> bool:
        return self.pruned_after is not None


def _collect_results(search: Search) -> list[TrialResult]:
    """Read each score from its run, since the study cannot update a trial that was retried."""
    trials, results = search.study.get_trials(deepcopy=False), []
    for run, number in search.trial_numbers.items():
        metrics = run.metrics or run.pruning.get("metrics", {})
        if (score := metrics.get(search.monitor)) is not None:
            pruned_after = trials[number].last_step if run.status == "pruned" else None
            results.append(TrialResult(number, run, trials[number].params, score, pruned_after))
    return results


def compute_importances(
    ranked_results: Sequence[TrialResult], space: Mapping[str, BaseDistribution]
) -> dict[str, float]:
    """Return each key's share of the importance, by Optuna's default method, PED-ANOVA.

    That method needs only the order of the trials, best first, so pruned trials count too.
    """
    if len(ranked_results) < 2:
        return {}
    study = optuna.create_study()
    for rank, result in enumerate(ranked_results):
        study.add_trial(
            optuna.create_trial(params=result.values, distributions=dict(space), value=rank)
        )
    importances = optuna.importance.get_param_importances(study)
    return {key: round(float(importance), 3) for key, importance in importances.items()}


def _scatter_scores(axes: Any, results: Sequence[TrialResult], x_values: Sequence[float]) -> None:
    for is_pruned, style in (
        (True, {"marker": "x", "color": "0.6", "label": "pruned, at its last validation"}),
        (False, {"marker": "o", "color": "C0", "label": "finished"}),
    ):
        pairs = zip(x_values, results, strict=True)
        if points := [(x, result.score) for x, result in pairs if result.is_pruned == is_pruned]:
            axes.scatter(*zip(*points, strict=True), s=22, **style)
    set_log_scale_if_wide(axes)
    axes.grid(alpha=0.3)


def plot_search(
    path: Path, search: Search, results: Sequence[TrialResult], importances: Mapping[str, float]
) -> None:
    """Plot the score against the trial's number, and against the value of each searched key."""
    keys = list(importances or search.space)
    column_count = min(len(keys) + 1, PANELS_PER_ROW)
    row_count = math.ceil((len(keys) + 1) / column_count)
    with figure(path, 4 * column_count, 3.2 * row_count + 0.4) as drawing:
        history = drawing.add_subplot(row_count, column_count, 1)
        _scatter_scores(history, results, [result.number for result in results])
        finished = [result for result in results if not result.is_pruned]
        select_best = max if search.study.direction == StudyDirection.MAXIMIZE else min
        best_scores = list(accumulate((result.score for result in finished), select_best))
        numbers = [result.number for result in (*finished, results[-1])]
        history.step(
            numbers, [*best_scores, best_scores[-1]], "C1", where="post", label="best so far"
        )
        history.set(xlabel="Trial", ylabel=search.monitor, title="History")
        history.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.legend(loc="outside lower center", ncols=3)
        for index, key in enumerate(keys, 2):
            axes = drawing.add_subplot(row_count, column_count, index)
            distribution: Any = search.space[key]
            x_values = [distribution.to_internal_repr(result.values[key]) for result in results]
            _scatter_scores(axes, results, x_values)
            if isinstance(distribution, CategoricalDistribution):
                labels = [str(choice)[-18:] for choice in distribution.choices]
                axes.set_xticks(range(len(labels)), labels)
                axes.set_xlim(-0.5, len(labels) - 0.5)
            elif distribution.log:
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter("")
            title = f"Importance {importances[key]:.0%}" if importances else ""
            axes.set(xlabel=key, ylabel=search.monitor, title=title)


def save_search_results(search: Search) -> None:
    """Write the results into the sweep's directory, if any trial has finished."""
    results = _collect_results(search)
    if all(result.is_pruned for result in results):
        return
    sign = -1 if search.study.direction == StudyDirection.MAXIMIZE else 1
    # Finished trials rank first, and one that was pruned later ranks above one pruned earlier.
    ranked = sorted(results, key=lambda x: (-(x.pruned_after or math.inf), sign * x.score))
    best, importances = ranked[0], compute_importances(ranked, search.space)
    texts = {key: format_value(best.values[key], x) for key, x in search.space.items()}
    values = {key: parse_override(f"key={text}").value() for key, text in texts.items()}
    summary = {
        "best_run": best.run.path.relative_to(search.sweep.path).as_posix(),
        "monitor": search.monitor,
        "best_value": best.score,
        "best_params": values,
        "importances": importances,
    }
    directory = search.sweep.path
    write_text(directory / RESULTS_FILE, to_yaml(summary))
    write_text(directory / BEST_CONFIG_FILE, (best.run / CONFIG).read_text(encoding="utf-8"))
    plot_search(directory / PLOT_FILE, search, results, importances)
    log.info(f"{to_yaml(summary)}The plot is {directory / PLOT_FILE}")
