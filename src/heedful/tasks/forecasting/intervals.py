"""Prediction intervals: their calibration, other quantiles, and those of a sum over series.

Axes: N windows, H horizon. The four bounds are lower 95, lower 80, upper 80 and upper 95.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from heedful.transformer.forecaster import QUANTILES

LEVELS = (80, 95)
# Few errors understate the tails, as a normal distribution understates Student's t. By level:
SMALL_SAMPLE_CORRECTION = (1.5, 3.5)
MIN_HALF_WIDTH = 1e-200  # a series that is forecast exactly has intervals of width 0
NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in QUANTILES])


class Forecast(NamedTuple):
    """A predictive distribution for each step of some windows."""

    mean: np.ndarray  # [N, H]
    median: np.ndarray  # [N, H]
    half_widths: np.ndarray  # [N, H, 4], from the median to each bound
    floor: np.ndarray  # [N, 1], the lowest possible value

    def select(self, indices: np.ndarray) -> Forecast:
        """Return the forecasts of the windows at `indices`."""
        return Forecast(*(array[indices] for array in self))

    def get_quantile(self, level: float) -> np.ndarray:
        """Return the quantile at `level`, `[N, H]`. It is piecewise linear in the normal score."""
        score = NormalDist().inv_cdf(level)
        inner, outer = (1, 0) if score < 0 else (2, 3)
        inner_score, outer_score = NORMAL_SCORES[3:]
        inner_width, outer_width = self.half_widths[..., inner], self.half_widths[..., outer]
        if abs(score) <= inner_score:
            distance = inner_width * (abs(score) / inner_score)
        else:
            fraction = (abs(score) - inner_score) / (outer_score - inner_score)
            distance = inner_width + fraction * (outer_width - inner_width)
        return np.maximum(self.median + np.sign(score) * distance, self.floor)

    def get_bounds(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper bound of the central interval of `level` percent."""
        return self.get_quantile((100 - level) / 200), self.get_quantile((100 + level) / 200)


def compute_half_widths(outputs: np.ndarray) -> np.ndarray:
    """Return the distances from the median to the four bounds, for a network's `outputs`."""
    return np.abs(outputs[..., [0, 1, 3, 4]] - outputs[..., 2:3])


def compute_random_walk_half_widths(past: np.ndarray, horizon: int) -> np.ndarray:
    """Return the `[N, H, 4]` half widths of a random walk whose steps are the changes of `past`."""
    step_std = np.sqrt(np.square(np.diff(past, prepend=past[:, :1])).mean(1))
    std = step_std[:, None] * np.sqrt(np.arange(1, horizon + 1))
    return std[..., None] * np.abs(NORMAL_SCORES[[0, 1, 3, 4]])


def extend_to_floor(half_widths: np.ndarray, median: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Widen each lower bound that is nearly at `floor`, so that the interval includes the floor."""
    lower, upper = half_widths[..., :2], half_widths[..., :1:-1]
    is_at_floor = (median - floor)[..., None] - lower < 0.05 * upper
    return np.dstack([np.where(is_at_floor, lower + upper, lower), half_widths[..., 2:]])


def smooth_interval_widths(half_widths: np.ndarray) -> np.ndarray:
    """Average `half_widths` with a symmetric least-squares fit of `log(width) = a + b * √step`.

    This reduces the variance of quantiles that were learnt from few rows.
    """
    basis = np.sqrt(np.arange(half_widths.shape[1]))[:, None] ** [0, 1]
    coefficients = np.linalg.pinv(basis) @ np.log((half_widths + half_widths[..., ::-1]) / 2)
    return (half_widths + np.exp(basis @ coefficients)) / 2


def scale_half_widths(
    half_widths: np.ndarray, scale: Sequence[Sequence[float]] | None
) -> np.ndarray:
    """Multiply `half_widths` by the result of `calibrate_intervals`, and keep the bounds sorted."""
    scaled = half_widths * (np.array(scale)[:, [1, 0, 0, 1]] if scale else 1)
    scaled[..., [0, 3]] = np.maximum(scaled[..., [0, 3]], scaled[..., [1, 2]])
    return scaled


def calibrate_intervals(
    half_widths: np.ndarray,
    errors: np.ndarray,
    row_count: int,
    max_drops: np.ndarray | float = np.inf,
) -> list[list[float]]:
    """Return `[H, 2]`: the factors on `half_widths` at which each interval covers its level.

    This is conformal prediction. `errors` is actual minus forecast, NaN where unknown, and covers
    `row_count` distinct rows. With many rows, near and far steps get their own factors.
    `max_drops` is the distance from each forecast down to its floor.
    """
    horizon = int(np.flatnonzero(~np.isnan(errors).all(0))[-1]) + 1  # the last scored step
    # The errors of adjacent steps are correlated, so fewer are independent than there are rows.
    sample_size = min(row_count / horizon**0.5, int(np.count_nonzero(~np.isnan(errors))))
    group_count = int(np.clip(sample_size // 30, 1, 8))
    edges = np.unique(np.round(np.linspace(0, 1, group_count + 1) ** 2 * horizon).astype(int))
    scale = np.ones((errors.shape[1], len(LEVELS)))
    for column, level in enumerate(LEVELS):
        lower, upper = half_widths[..., 1 - column], half_widths[..., 2 + column]
        ratios = np.abs(errors) / np.maximum(np.where(errors < 0, lower, upper), MIN_HALF_WIDTH)
        correction = 1 + SMALL_SAMPLE_CORRECTION[column] / sample_size
        # No value lies below a bound at the floor, and the upper bound must not shrink for that.
        floor_share = (lower >= max_drops)[~np.isnan(errors)].mean()
        coverage = 1 - (1 - level / 100) * (1 - floor_share / 2)
        for start, stop in pairwise(edges):
            if not np.isnan(group := ratios[:, start:stop]).all():
                scale[start:, column] = correction * np.nanquantile(group, coverage)
    return scale.tolist()
