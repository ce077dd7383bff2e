"""The forecast of the sum over series.

Expected values add up, but interval widths do not. With a correlation `r` between the errors of any
two series, the squared width of the sum is `(1 - r) * sum(width²) + r * sum(width)²`.
"""

import numpy as np
import pandas as pd

from heedful.tasks.forecasting.intervals import (
    NORMAL_SCORES,
    Forecast,
    calibrate_intervals,
    scale_half_widths,
)
from heedful.tasks.forecasting.metadata import Intervals


def _sum_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` that have the same group. NaN counts as 0."""
    sums = pd.DataFrame(values.reshape(len(values), -1)).groupby(groups).sum().to_numpy()
    return sums.reshape(-1, *values.shape[1:])


def _add_half_widths(half_widths: np.ndarray, groups: np.ndarray, correlation: float) -> np.ndarray:
    symmetric = (half_widths + half_widths[..., ::-1]) / 2  # a sum is less skewed than its terms
    independent = _sum_groups(symmetric**2, groups)
    correlated = _sum_groups(symmetric, groups) ** 2
    return np.sqrt((1 - correlation) * independent + correlation * correlated)


def sum_forecasts(forecast: Forecast, intervals: Intervals) -> Forecast:
    """Return the forecast of the sum of all rows of `forecast`. Its median is its mean."""
    if len(forecast.mean) == 1:
        return forecast
    groups = np.zeros(len(forecast.mean))
    half_widths = _add_half_widths(forecast.half_widths, groups, intervals.total_correlation)
    scale = intervals.total_scale
    if scale:  # another horizon repeats the factors of the last step
        scale = [scale[min(step, len(scale) - 1)] for step in range(forecast.mean.shape[1])]
    mean = forecast.mean.sum(0, keepdims=True)
    floor = forecast.floor.sum(0, keepdims=True)
    return Forecast(mean, mean, scale_half_widths(half_widths, scale), floor)


def calibrate_totals(
    forecast: Forecast, actual: np.ndarray, origins: np.ndarray, row_count: int
) -> tuple[float, list[list[float]]]:
    """Return `Intervals.total_correlation` and `.total_scale` for a backtest.

    Windows with equal `origins` are summed. `row_count` is the number of scored rows in a series.
    """
    errors = actual - forecast.mean
    half_widths = forecast.half_widths + 0 * errors[..., None]  # NaN where there is no error
    is_scored = _sum_groups(~np.isnan(errors), origins) > 0
    total_errors = np.where(is_scored, _sum_groups(errors, origins), np.nan)
    independent, correlated = (
        np.square(_add_half_widths(half_widths, origins, value)[..., 1] / NORMAL_SCORES[3]).sum()
        for value in (0, 1)
    )
    excess = np.nansum(total_errors**2) - independent
    correlation = float(np.clip(excess / max(correlated - independent, 1e-300), 0, 1))
    total_widths = _add_half_widths(half_widths, origins, correlation)
    return correlation, calibrate_intervals(total_widths, total_errors, row_count)
