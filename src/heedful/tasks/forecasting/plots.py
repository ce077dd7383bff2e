"""Figures of series and forecasts, with a panel for each of a few series."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from heedful.data.tables import Series
from heedful.tasks.forecasting.data.splits import Splits
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.model import BlendedModel
from heedful.tasks.plots import figure

PANEL_COUNT = 4
TEST_POINTS = 100
MAX_DRAWN_POINTS = 20_000
CLOSE_UP_ROWS = 400
INTERVAL_OPACITY = {80: 0.3, 95: 0.15}
# For ticks that are years, months, days, hours, minutes and seconds apart.
DATE_FORMATS = ["%Y", "%Y-%m", "%Y-%m-%d", "%H:%M", "%H:%M", "%S.%f"]


class SpacedDateLocator(AutoDateLocator):
    """Omits a tick at the end of a month if its label would overlap that of the next month."""

    def __call__(self) -> Any:
        ticks = np.asarray(super().__call__())
        spacings = np.diff(ticks, append=np.inf)
        return ticks[spacings > 0.8 * np.median(spacings[:-1])] if len(ticks) > 2 else ticks


def select_largest(series: Sequence[Series], count: int = PANEL_COUNT) -> list[Series]:
    """Return the `count` series with the largest mean absolute value, largest first."""
    return sorted(series, key=lambda each: -np.nanmean(np.abs(each.values)))[:count]


@contextmanager
def create_panels(
    path: Path, title: str, labels: Sequence[str], series_count: int, is_dated: bool
) -> Iterator[list[Axes]]:
    """Yield the axes for each of `labels`, and save the figure to `path` on exit."""
    with figure(path, 9, 2 + 2 * len(labels)) as canvas:
        panels = list(canvas.subplots(len(labels), squeeze=False)[:, 0])
        yield panels
        for axes, label in zip(panels, labels, strict=True):
            axes.set_ylabel(label[:40])
            axes.grid(alpha=0.3)
            if is_dated:
                axes.xaxis.set_major_locator(locator := SpacedDateLocator(minticks=3, maxticks=8))
                formatter = ConciseDateFormatter(locator, formats=DATE_FORMATS, show_offset=False)
                formatter.zero_formats = [*DATE_FORMATS[:3], DATE_FORMATS[2], *DATE_FORMATS[4:]]
                axes.xaxis.set_major_formatter(formatter)
        panels[-1].set_xlabel("Time" if is_dated else "Step")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        suffix = f" ({len(labels)} of {series_count:,} series)" * (series_count > len(labels))
        canvas.suptitle(title + suffix, wrap=True)


def to_local_time(times: Any) -> pd.Index:
    """Return `times` as local clock times without a time zone. Step numbers are unchanged."""
    index = pd.Index(times)
    return index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index


def draw_interval(axes: Axes, times: pd.Index, lower: Any, upper: Any, level: int) -> None:
    """Shade the interval of `level` percent."""
    opacity, label = INTERVAL_OPACITY[level], f"{level}% interval"
    axes.fill_between(times, lower, upper, color="C1", alpha=opacity, lw=0, label=label)


def plot_data(path: Path, splits: Splits) -> None:
    """Draw the largest series, with a colour for each split."""
    indices = {series.name: index for index, series in enumerate(splits.series)}
    labels = [series.name for series in select_largest(splits.series)]
    views = [(indices[name], 0) for name in labels]  # a series, and the first row to draw
    if len(indices) == 1 and (stop := int(splits.test.stops[0])) > 4 * CLOSE_UP_ROWS:
        labels.append(f"last {CLOSE_UP_ROWS} rows")
        views.append((0, stop - CLOSE_UP_ROWS))
    parts = {"Training": splits.train, "Validation": splits.validation, "Test": splits.test}
    is_dated = splits.series[0].times is not None
    with create_panels(path, "The data, split by time", labels, len(indices), is_dated) as panels:
        for axes, (index, start) in zip(panels, views, strict=True):
            series = splits.series[index]
            stride = -(-(int(splits.test.stops[index]) - start) // MAX_DRAWN_POINTS)
            for label, windows in parts.items():
                rows = slice(start, windows.stops[index], stride)
                times = to_local_time(series.steps[rows])
                axes.plot(times, series.values[rows], lw=0.8, label=label)
                start = max(start, windows.stops[index] - 1)


def plot_test(path: Path, model: BlendedModel, splits: Splits, worst_first: list[str]) -> None:
    """Draw consecutive forecasts of the first test rows, for the largest and the worst series."""
    test, horizon = splits.test, model.spec.horizon
    indices = {series.name: index for index, series in enumerate(splits.series)}
    tested = [splits.series[indices[name]] for name in worst_first]
    largest = [series.name for series in select_largest(tested, PANEL_COUNT // 2)]
    names = list(dict.fromkeys([*largest, *worst_first]))[:PANEL_COUNT]
    lead_time = "1 step" if horizon == 1 else f"up to {horizon} steps"
    title = f"The first test rows, forecast {lead_time} ahead"
    title += ": the largest series, then those with the highest MASE" * (len(tested) > len(names))
    with create_panels(path, title, names, len(tested), tested[0].times is not None) as panels:
        for axes, index in zip(panels, map(indices.__getitem__, names), strict=True):
            start = splits.validation.stops[index]
            rows = slice(start, min(start + TEST_POINTS, test.stops[index]))
            origins = np.arange(rows.start, rows.stop, horizon)
            windows = Windows(
                test.panel, np.full_like(origins, index), origins, test.stops, test.spec
            )
            forecast = model.predict(windows, np.arange(len(origins)))
            series = splits.series[index]
            times = to_local_time(series.steps[rows])
            marker = "o" * (len(times) < 20)
            axes.plot(times, series.values[rows], marker=marker, label="Actual")
            axes.plot(
                times, forecast.mean.ravel()[: len(times)], "--", marker=marker, label="Forecast"
            )
            lower, upper = (bound.ravel()[: len(times)] for bound in forecast.get_bounds(80))
            draw_interval(axes, times, lower, upper, 80)


def plot_forecast(
    path: Path, method: str, series: Sequence[Series], forecast: pd.DataFrame, series_count: int
) -> None:
    """Draw the last rows of each of `series`, and its rows of `forecast`."""
    names, is_dated = [each.name for each in series], series[0].times is not None
    with create_panels(path, f"Forecast by {method}", names, series_count, is_dated) as panels:
        for axes, each in zip(panels, series, strict=True):
            future = forecast[forecast["series"] == each.name]
            rows = slice(-max(4 * len(future), 60), None)
            axes.plot(to_local_time(each.steps[rows]), each.values[rows], label="History")
            # The line and the bands start at the last row, so that a single step is visible.
            times = to_local_time(each.steps[-1:]).append(to_local_time(future["time"]))
            last_value = each.values[-1]
            axes.plot(times, [last_value, *future["forecast"]], "--", color="C1", label="Forecast")
            for level in INTERVAL_OPACITY:
                lower, upper = ([last_value, *future[f"{x}_{level}"]] for x in ("lower", "upper"))
                draw_interval(axes, times, lower, upper, level)
