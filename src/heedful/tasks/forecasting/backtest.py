"""Backtests: a forecast from each origin of a split, scored beside the baselines' forecasts."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from heedful.data.tables import Series
from heedful.tasks.forecasting.blending import BASELINES, Candidates
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.frames import build_forecast_frame, round_forecasts
from heedful.tasks.forecasting.intervals import LEVELS
from heedful.tasks.forecasting.model import BlendedModel

MAX_SAMPLE_VALUES = 500_000  # the targets that calibration uses, and that are kept in memory
MAX_SAVED_VALUES = 200_000  # the rows of backtest.csv, which has at least the last origin
DECILES = np.arange(1, 10) / 10


@dataclass
class Backtest:
    """The forecasts of `model` on `windows`. They follow later changes of its blend."""

    model: BlendedModel
    windows: Windows
    series: list[Series]  # those of the windows' panel
    methods: Collection[str]  # the methods that the blend may use

    @cached_property
    def sample(self) -> tuple[Windows, Candidates]:
        """The windows, or some of their origins if they are many, and their candidates."""
        windows = self.windows.select(self.windows.get_subsample_indices(MAX_SAMPLE_VALUES))
        return windows, Candidates.concatenate([part for _, part in self._predict(windows)])

    @cached_property
    def seasonal_changes(self) -> np.ndarray:
        """MASE's denominator for each series, from the rows before its first origin."""
        windows = self.windows
        stops = windows.get_first_origins()
        return windows.panel.compute_seasonal_changes(stops, windows.spec.season)

    def _predict(self, windows: Windows) -> Iterator[tuple[np.ndarray, Candidates]]:
        for indices in windows.make_batches(None):
            yield indices, self.model.predict_candidates(windows, indices, self.methods)

    def _iterate_candidates(self) -> Iterator[tuple[np.ndarray, Candidates]]:
        if len(self.windows) * self.windows.spec.horizon > MAX_SAMPLE_VALUES:
            return self._predict(self.windows)
        return iter([(np.arange(len(self.windows)), self.sample[1])])

    def compute_scores(self, standardized: bool = False) -> tuple[dict[str, float], pd.DataFrame]:
        """Return the scores over all series, and a frame with those of each series.

        Errors are in the user's units or, if `standardized`, in standard deviations.
        """
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(self.series))))
        for indices, candidates in self._iterate_candidates():
            series = self.windows.series[indices]
            for name, fraction in self._compute_terms(indices, candidates, standardized):
                for row, values in enumerate(fraction):
                    sums[name][row] += np.bincount(series, np.nansum(values, 1), len(self.series))
        scores = {name: float(x[0].sum() / x[1].sum()) for name, x in sums.items() if x[1].sum()}
        by_series = pd.DataFrame(
            {name: x[0] / np.where(x[1], x[1], np.nan) for name, x in sums.items()}
        )
        by_series.insert(0, "series", [series.name for series in self.series])
        by_series["windows"] = np.bincount(self.windows.series, minlength=len(self.series))
        return scores | {"windows": len(self.windows)}, by_series[by_series["windows"] > 0]

    def _compute_terms(
        self, indices: np.ndarray, candidates: Candidates, standardized: bool
    ) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
        """Yield each score's name, and the `[N, H]` terms of its numerator and its denominator."""
        actual, forecast = self.windows.get_targets(indices), self.model.combine(candidates)
        is_known = ~np.isnan(actual)
        unit = self.windows.get_mean_and_std(indices)[1] if standardized else 1
        changes = self.seasonal_changes[self.windows.series[indices], None]
        points = {"": (forecast.median, forecast.mean)}
        weights = self.model.metadata.blend.weights
        for name in {*BASELINES, "transformer"} | (weights.keys() & {"chronos"}):
            if name in BASELINES or list(weights) != [name]:
                median = candidates.blend_medians({name: 1})
                mean = np.maximum(candidates.means.get(name, median), candidates.floor)
                points[f"{name}_"] = median, mean
        for prefix, (median, mean) in sorted(points.items()):
            errors = np.abs(median - actual)
            yield f"{prefix}mase", (errors / changes, is_known & ~np.isnan(changes))
            yield f"{prefix}mae", (errors / unit, is_known)
            yield f"{prefix}mse", (((mean - actual) / unit) ** 2, is_known)
        yield "bias", (forecast.mean - actual, actual)
        losses = np.zeros_like(actual)
        for decile in DECILES:
            errors = actual - forecast.get_quantile(decile)
            losses += np.maximum(decile * errors, (decile - 1) * errors)
        yield "wql", (2 * losses / len(DECILES), np.abs(actual))
        for level in LEVELS:
            lower, upper = forecast.get_bounds(level)
            yield f"coverage_{level}", ((lower <= actual) & (actual <= upper), is_known)

    def to_frame(self) -> pd.DataFrame:
        """Return the contents of `backtest.csv`. `origin` is the last step that was known."""
        windows, candidates = self.sample
        indices = windows.get_subsample_indices(MAX_SAVED_VALUES)
        actual, horizon = windows.get_targets(indices), windows.spec.horizon
        series, origins = windows.series[indices], windows.origins[indices]
        is_known = ~np.isnan(actual).ravel()
        # The steps of each series from its first origin on, concatenated.
        starts = windows.get_first_origins() - 1
        parts = [x.steps[start:] for x, start in zip(self.series, starts, strict=True)]
        offsets = np.cumsum([0, *map(len, parts[:-1])]) - starts
        steps = parts[0].append(parts[1:])
        origin_rows = (offsets[series] + origins - 1).repeat(horizon)[is_known]
        rows = origin_rows + np.tile(np.arange(1, horizon + 1), len(indices))[is_known]

        forecast = self.model.combine(candidates).select(indices)
        frame = build_forecast_frame(forecast, self.series, series)[is_known]
        frame.insert(0, "origin", steps[origin_rows])
        frame.insert(1, "time", steps[rows])
        frame.insert(3, "actual", actual.ravel()[is_known])
        return round_forecasts(frame)
