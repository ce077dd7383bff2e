"""Draws the charts of a ranking or a run. A chart that has no data writes no file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from heedful.experiments.chart_data import (
    MAX_CURVES,
    Curve,
    build_curves,
    build_heat_map,
    is_log_distributed,
)
from heedful.experiments.compare import Ranking
from heedful.experiments.objective import Objective
from heedful.tasks.plots import figure, set_log_scale_if_wide, set_plain_log_labels

# Narrow enough for a phone's screen, in inches.
_WIDTH, _HEIGHT, _DPI = 5.6, 3.6, 150


def _label_axes(canvas: Figure, title: str, x_label: str, metric: str) -> None:
    (axes,) = canvas.axes
    axes.set(xlabel=x_label, ylabel=metric)
    axes.set_title(title, fontsize=11)
    axes.grid(alpha=0.3)
    if not Objective.from_metric(metric).maximize:
        set_log_scale_if_wide(axes)


def plot_lines(path: Path, title: str, metric: str, curves: Sequence[Curve]) -> None:
    """Draw each curve's mean over seeds, with a band for their range."""
    if not curves:
        return
    legend_column_count = 1 if max(len(curve.label) for curve in curves) > 30 else 2
    legend_height = 0.17 * len(curves) / legend_column_count
    with figure(path, _WIDTH, _HEIGHT + legend_height, dpi=_DPI) as canvas:
        axes = canvas.subplots()
        for index, curve in enumerate(curves):
            steps, values, color = curve.steps, curve.values, f"C{index}"
            line_format = "." * (len(steps) < 40) + ("-" if index < 10 else "--")  # of 10 colors
            axes.plot(steps, values.mean(0), line_format, color=color, label=curve.label)
            if len(values) > 1:
                axes.fill_between(steps, values.min(0), values.max(0), fc=color, alpha=0.12)
        _label_axes(canvas, title, "Step", metric)
        canvas.legend(loc="outside lower center", ncols=legend_column_count, fontsize=9)


def plot_curves(path: Path, ranking: Ranking) -> None:
    """Draw the validation curves of the best rows."""
    row_count = len(ranking.rows)
    suffix = f": the best {MAX_CURVES} of {row_count}" if row_count > MAX_CURVES else ""
    plot_lines(path, f"Validation curves{suffix}", *build_curves(ranking))


def plot_heat_map(path: Path, ranking: Ranking) -> None:
    """Draw the ranked metric over two of the settings that differ."""
    heat_map = build_heat_map(ranking)
    if heat_map is None:
        return
    row_count, column_count = heat_map.costs.shape
    width, height = max(1.1 + 0.75 * column_count, _WIDTH), max(1.5 + 0.55 * row_count, 2.6)
    with figure(path, width, height, dpi=_DPI) as canvas:
        axes = canvas.subplots()
        mesh = axes.pcolormesh(heat_map.costs, cmap="viridis_r")
        for (y, x), darkness in np.ndenumerate(mesh.norm(heat_map.costs, clip=True)):
            color = "black" if darkness < 0.5 else "white"
            text = heat_map.texts[y][x].replace(" ±", "\n±")
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=color, fontsize=9)
        for axis, levels in ((axes.xaxis, heat_map.x_axis), (axes.yaxis, heat_map.y_axis)):
            axis.set_ticks(np.arange(len(levels.labels)) + 0.5, levels.labels, fontsize=9)
            axis.set_label_text(levels.key)
        canvas.suptitle(heat_map.title, fontsize=10)


def plot_scatter(path: Path, ranking: Ranking, key: str) -> None:
    """Draw the ranked metric against the numeric setting `key`, with the best row marked."""
    metric = ranking.objective.metric
    values: Any = ranking.get_setting_values(key)
    means = [row.compute_mean(metric) for row in ranking.rows]
    with figure(path, _WIDTH, _HEIGHT, dpi=_DPI) as canvas:
        axes = canvas.subplots()
        axes.plot(values, means, ".", alpha=0.7)
        axes.plot(values[0], means[0], "*", markersize=12, label="row 1")
        if is_log_distributed(values):
            axes.set_xscale("log")
            set_plain_log_labels(axes.xaxis)
        _label_axes(canvas, f"{metric} against {key}", key, metric)
        axes.legend()
