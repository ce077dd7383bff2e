"""Significance tests. Each returns a two-sided p-value."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

lazy import numpy as np
lazy from scipy.special import stdtr  # Student's t distribution; `scipy.stats` imports slowly

SIGNIFICANCE_LEVEL = 0.05


def _compute_t_p_value(mean: float, variance_of_mean: float, degrees_of_freedom: float) -> float:
    if variance_of_mean <= 0:
        return float(mean == 0)
    return float(2 * stdtr(degrees_of_freedom, -abs(mean) / math.sqrt(variance_of_mean)))


def compute_welch_p_value(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Test whether two samples have the same mean. Return None if either has under two values."""
    if min(len(a), len(b)) < 2 or not all(map(math.isfinite, [*a, *b])):
        return None
    variance_a, variance_b = variance(a) / len(a), variance(b) / len(b)
    share_a = variance_a / (variance_a + variance_b or 1)
    degrees_of_freedom = 1 / (share_a**2 / (len(a) - 1) + (1 - share_a) ** 2 / (len(b) - 1))
    return _compute_t_p_value(fmean(a) - fmean(b), variance_a + variance_b, degrees_of_freedom)


def compute_diebold_mariano_p_value(loss_differences: np.ndarray, overlap: int) -> float:
    """Test whether two forecasters have the same expected loss.

    `loss_differences` has one value for each forecast origin, in time order. `overlap` is the
    largest number of forecasts that cover one time, and must be less than the number of origins.

    The variance sums the autocovariances below that lag, with the small-sample correction of
    Harvey, Leybourne and Newbold (1997). Two changes keep false positives near the stated level on
    short backtests: the sum is at least its Bartlett-weighted version, which is never negative, and
    the degrees of freedom count only the forecasts that do not overlap.
    """
    count, mean = len(loss_differences), float(loss_differences.mean())
    centered, lags = loss_differences - mean, np.arange(overlap)
    autocovariances = np.array([centered[lag:] @ centered[: count - lag] for lag in lags]) / count
    autocovariances[1:] *= 2  # for the negative lags
    long_run_variance = max(autocovariances.sum(), autocovariances @ (1 - lags / overlap))
    correction = (count - overlap) * (count - overlap + 1) / count**2
    degrees_of_freedom = max(count / overlap - 1, 1)
    return _compute_t_p_value(mean, long_run_variance / count / correction, degrees_of_freedom)
