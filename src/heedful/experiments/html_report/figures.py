"""Draws a report's charts, and embeds them as SVG images, which cannot run scripts."""

import base64
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from heedful.experiments.chart_data import build_run_curves, is_continuous
from heedful.experiments.charts import plot_curves, plot_heat_map, plot_lines, plot_scatter
from heedful.experiments.compare import Ranking
from heedful.experiments.summaries import RunSummary
from heedful.experiments.tables import build_setting_cells

_MAX_SCATTER_PLOTS = 4


def _embed_plots(plots: Mapping[str, Callable[[Path], None]]) -> dict[str, str]:
    """Call each function with a path. Map the description of each that drew to a data URL."""
    urls = {}
    with TemporaryDirectory() as directory:
        for index, (description, plot) in enumerate(plots.items()):
            plot(path := Path(directory, f"{index}.svg"))
            if path.exists():
                encoded = base64.b64encode(path.read_bytes()).decode()
                urls[description] = f"data:image/svg+xml;base64,{encoded}"
    return urls


def embed_ranking_figures(ranking: Ranking) -> dict[str, str]:
    """Return a heat map, the validation curves, and a scatter plot for each continuous setting."""
    continuous_keys = [
        key
        for key in ranking.keys
        if is_continuous(build_setting_cells(ranking.get_setting_values(key)))
    ]
    plots = {
        "Heat map": partial(plot_heat_map, ranking=ranking),
        "Validation curves": partial(plot_curves, ranking=ranking),
    }
    for key in continuous_keys[:_MAX_SCATTER_PLOTS]:
        plots[f"Scatter plot of {key}"] = partial(plot_scatter, ranking=ranking, key=key)
    return _embed_plots(plots)


def embed_run_figures(summary: RunSummary) -> dict[str, str]:
    """Return the loss curves, and the curve of the main validation score."""
    logged = summary.run.curves
    losses = build_run_curves(logged, ["train/loss", "val/loss"])
    candidates = [str(summary.settings.get("monitor")), "val/bleu", "val/mae"]
    scores = build_run_curves(logged, [name for name in candidates if name != "val/loss"])
    plots = {"Loss curves": partial(plot_lines, title="Loss", metric="loss", curves=losses)}
    for curve in scores[:1]:
        options: dict[str, Any] = {
            "title": "Validation score",
            "metric": curve.label,
            "curves": [curve],
        }
        plots["Validation score"] = partial(plot_lines, **options)
    return _embed_plots(plots)
