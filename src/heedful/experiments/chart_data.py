"""The numbers and labels in the charts of a ranking or a run."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from heedful.errors import UserError
from heedful.experiments.compare import Ranking, SeedGroup
from heedful.experiments.tables import (
    Cell,
    build_metric_cell,
    build_setting_cells,
    format_distinctly,
    to_one_line,
)

MAX_CURVES = 12
MAX_CHARTED_RANKINGS = 4
_MAX_SEEDS_PER_CURVE = 10
_MAX_NUMERIC_LEVELS, _MAX_LEVELS, _BIN_COUNT = 8, 20, 6
_PREFERRED_AXES = ("model.layers", "model.encoder_layers", "model.heads")


@dataclass
class Curve:
    """`values` is `[seed_count, len(steps)]`."""

    label: str
    steps: list[float]
    values: np.ndarray


@dataclass
class Axis:
    """A heat map's axis. `indices` has, for each row of the ranking, an index into `labels`."""

    key: str
    labels: list[str]
    indices: list[int]


@dataclass
class HeatMap:
    """`costs` and `texts` are `[y, x]`, from each cell's best row. An empty cell has NaN and ""."""

    title: str
    x_axis: Axis
    y_axis: Axis
    costs: np.ndarray
    texts: list[list[str]]


def _read_validations(row: SeedGroup) -> list[list[dict[str, float]]]:
    try:
        curves = [x.run.curves.get("validations") for x in row.summaries[:_MAX_SEEDS_PER_CURVE]]
    except UserError:  # a damaged curves.json does not affect the ranking
        return []
    return [curve for curve in curves if curve]


def _shorten_keys(keys: Sequence[str]) -> dict[str, str]:
    """Map each dotted key to its last component, if that is unique."""
    names = [key.rpartition(".")[2] for key in keys]
    return {key: x if names.count(x) == 1 else key for key, x in zip(keys, names, strict=True)}


def build_curves(ranking: Ranking) -> tuple[str, list[Curve]]:
    """Return a validation metric, the ranked one if it was logged, and the best rows' curves."""
    validations = [_read_validations(row) for row in ranking.rows[:MAX_CURVES]]
    logged_metrics = {name for runs in validations for points in runs for name in points[-1]}
    candidates = (ranking.objective.metric, ranking.summaries[0].settings.get("monitor"))
    metric = next((name for name in candidates if name and name in logged_metrics), "val/loss")
    settings = {key: build_setting_cells(ranking.get_setting_values(key)) for key in ranking.keys}
    names = _shorten_keys(ranking.keys)
    curves = []
    for index, runs in enumerate(validations):
        values_by_step = [{x["step"]: x[metric] for x in points if metric in x} for points in runs]
        if not runs or not (steps := sorted(set.intersection(*map(set, values_by_step)))):
            continue
        label = ", ".join(f"{names[key]}={cells[index].text}" for key, cells in settings.items())
        label = to_one_line(
            f"{index + 1}. {label or ranking.rows[index].summaries[0].run.path.name}"
        )
        values = np.array([[seed[step] for step in steps] for seed in values_by_step], float)
        curves.append(Curve(label if len(label) <= 70 else f"{label[:69]}…", steps, values))
    return metric, curves


def build_run_curves(logged: dict[str, list[dict[str, float]]], metrics: list[str]) -> list[Curve]:
    """Return a curve for each of `metrics` that is in `logged`, which is a run's `curves`."""
    curves = []
    for metric in metrics:
        points = logged.get("training" if metric.startswith("train/") else "validations", [])
        if values := {point["step"]: point[metric] for point in points if metric in point}:
            curves.append(Curve(metric, list(values), np.array([list(values.values())], float)))
    return curves


def is_continuous(cells: Sequence[Cell]) -> bool:
    """Return whether a setting is numeric, with too many values to give each a row or column."""
    numbers = {cell.number for cell in cells}
    return None not in numbers and len(numbers) > _MAX_NUMERIC_LEVELS


def is_log_distributed(values: Any) -> bool:
    """Return whether the median is nearer the middle of a log axis than of a linear one."""
    low, median, high = np.quantile(values, [0, 0.5, 1])
    if not 0 < low < high:
        return False
    log_position = np.log(median / low) / np.log(high / low)
    return bool(abs(log_position - 0.5) < abs((median - low) / (high - low) - 0.5))


def _build_binned_axis(key: str, values: np.ndarray) -> Axis:
    space: Any = np.geomspace if is_log_distributed(values) else np.linspace
    edges = space(values.min(), values.max(), _BIN_COUNT + 1).tolist()
    texts = format_distinctly(edges, 2)
    labels = [f"{texts[low]}\nto {texts[high]}" for low, high in pairwise(edges)]
    return Axis(key, labels, np.digitize(values, edges[1:-1]).tolist())


def _build_axis(ranking: Ranking, key: str) -> Axis:
    cells = build_setting_cells(ranking.get_setting_values(key))
    if is_continuous(cells):
        return _build_binned_axis(key, np.array([cell.number for cell in cells], float))
    levels = sorted(set(cells), key=lambda cell: (cell.number is None, cell.number or 0, cell.text))
    indices = {cell: index for index, cell in enumerate(levels)}
    texts = [cell.text if len(cell.text) <= 22 else f"…{cell.text[-21:]}" for cell in levels]
    labels = [textwrap.fill(to_one_line(text), 11) for text in texts]
    return Axis(key, labels, [indices[cell] for cell in cells])


def build_heat_map(ranking: Ranking) -> HeatMap | None:
    """Map the metric over layers and heads, or other differing settings. None if none differs."""
    keys = dict.fromkeys([*(x for x in _PREFERRED_AXES if x in ranking.keys), *ranking.keys])
    axes = [axis for key in keys if len((axis := _build_axis(ranking, key)).labels) <= _MAX_LEVELS]
    if not axes:
        return None
    y_axis, x_axis = axes[:2] if len(axes) > 1 else (Axis("", [""], [0] * len(ranking.rows)), *axes)
    objective = ranking.objective
    costs = np.full((len(y_axis.labels), len(x_axis.labels)), np.nan)
    texts = [[""] * len(x_axis.labels) for _ in y_axis.labels]
    for row, y, x in zip(ranking.rows, y_axis.indices, x_axis.indices, strict=True):
        if not texts[y][x] and (text := build_metric_cell(row, objective.metric).text):
            costs[y, x], texts[y][x] = np.mean(row.compute_costs(objective)), text
    title = f"{objective.metric} ({objective.describe()}; the best is brightest)"
    if np.isfinite(costs).sum() < len(ranking.rows):
        title += "\nEach cell shows its best row"
    return HeatMap(title, x_axis, y_axis, costs, texts)
