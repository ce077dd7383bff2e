"""Fit a model's blend and intervals on backtests, whose rows the network was not trained on."""

from collections.abc import Sequence

import numpy as np

from heedful.tasks.forecasting.backtest import Backtest
from heedful.tasks.forecasting.blending import Candidates, choose_weights, fit_history_weight
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.intervals import calibrate_intervals, scale_half_widths
from heedful.tasks.forecasting.metadata import Blend, Intervals
from heedful.tasks.forecasting.model import BlendedModel
from heedful.tasks.forecasting.totals import calibrate_totals

MAX_CONSTANT_SHARE = 0.1  # of the steps of a random walk


def _concatenate_samples(
    backtests: Sequence[Backtest],
) -> tuple[Sequence[Windows], Candidates, np.ndarray]:
    """Return the sampled windows of each backtest, and all their candidates and actual values."""
    all_windows, parts = zip(*(backtest.sample for backtest in backtests), strict=True)
    actual = np.concatenate([x.get_targets(np.arange(len(x))) for x in all_windows])
    return all_windows, Candidates.concatenate(parts), actual


def fit_blend(backtests: Sequence[Backtest], shrinkage: float) -> Blend:
    """Return the blend for the scale-free errors of `backtests`. See `model.blend_shrinkage`."""
    all_windows, candidates, actual = _concatenate_samples(backtests)
    scale = np.concatenate(
        [(x.panel.std / x.panel.loss_weights)[x.series, None] for x in all_windows]
    )
    # Series share the surprises of a period, so many series do not replace a longer time span.
    step_count = sum(int((x.stops[x.series] - x.origins).max()) for x in all_windows)
    horizon_count = step_count / actual.shape[1]
    max_confidence = horizon_count / (horizon_count + shrinkage)
    row_count = sum(windows.count_rows() for windows in all_windows)
    weights = choose_weights(candidates, actual, scale, row_count, max_confidence)
    history_weight = fit_history_weight(candidates, weights, actual, scale)
    # A network that loses to the naive forecast has no credible quantiles either. But a series
    # that often stays constant is no random walk: its recent changes may all be zero.
    changes = np.diff(np.hstack([candidates.medians["naive"][:, :1], actual]))
    is_random_walk = list(weights) == ["naive"] and (changes == 0).mean() < MAX_CONSTANT_SHARE
    return Blend(
        weights=weights, history_weight=history_weight, is_random_walk=bool(is_random_walk)
    )


def fit_intervals(model: BlendedModel, backtests: Sequence[Backtest]) -> Intervals:
    """Return the calibration at which the blend of `model` covers its errors on `backtests`."""
    all_windows, candidates, actual = _concatenate_samples(backtests)
    forecast = model.combine(candidates)
    row_count = sum(backtest.windows.count_rows() for backtest in backtests)
    half_widths = candidates.blend_half_widths(model.metadata.blend)
    errors, max_drops = actual - forecast.median, forecast.median - forecast.floor
    scale = calibrate_intervals(half_widths, errors, row_count, max_drops)

    forecast = forecast._replace(half_widths=scale_half_widths(half_widths, scale))
    distances = [x.stops[x.series] - x.origins for x in all_windows]  # equal for the same date
    origins = np.concatenate([x * len(distances) + index for index, x in enumerate(distances)])
    step_count = sum(int(x.max()) for x in distances)
    correlation, total_scale = calibrate_totals(forecast, actual, origins, step_count)
    return Intervals(scale=scale, total_scale=total_scale, total_correlation=correlation)
