"""Distributions that are given by their quantiles at fixed levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from heedful.errors import UserError

_NORMAL = NormalDist()


@dataclass(frozen=True)
class QuantileForecast:
    """The forecast distribution of each series at each step.

    The quantile function is linear between `levels`. Outside them, each tail is that of the normal
    distribution through the two outermost quantiles.

    Attributes:
        levels: The network's increasing quantile levels.
        values: `[series, horizon, len(levels)]`, as the network gave them. They can cross, so the
            methods sort them first, which never increases the pinball loss.
    """

    levels: tuple[float, ...]
    values: np.ndarray

    def compute_quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """Return the quantiles at `levels`, each between 0 and 1: `[series, horizon, levels]`."""
        return interpolate_quantiles(np.sort(self.values), self.levels, levels)

    def compute_mean(self) -> np.ndarray:
        """Return the expected values, the quantile functions' integrals: `[series, horizon]`."""
        lowest, highest = self.levels[0], self.levels[-1]
        weights = np.trapezoid(np.eye(len(self.levels)), self.levels)
        # A normal tail's mean is its quantile at the z-score density(boundary) / mass.
        for boundary, mass, sign in (lowest, lowest, -1), (highest, 1 - highest, 1):
            z_score = sign * _NORMAL.pdf(_NORMAL.inv_cdf(boundary)) / mass
            weights += mass * _compute_weights(self.levels, _NORMAL.cdf(z_score))
        return np.sort(self.values) @ weights


def _compute_weights(levels: Sequence[float], new_level: float) -> np.ndarray:
    """Return the weights that combine the quantiles at `levels` into the one at `new_level`."""
    if not 0 < new_level < 1:
        raise UserError(f"The quantile level {new_level} must be above 0 and below 1.")
    identity = np.eye(len(levels))
    if levels[0] <= new_level <= levels[-1]:
        return np.array([np.interp(new_level, levels, row) for row in identity])
    outer, inner = (0, 1) if new_level < levels[0] else (-1, -2)
    new_z, outer_z, inner_z = map(_NORMAL.inv_cdf, (new_level, levels[outer], levels[inner]))
    fraction = (new_z - inner_z) / (outer_z - inner_z)
    return fraction * identity[outer] + (1 - fraction) * identity[inner]


def interpolate_quantiles(
    values: np.ndarray, levels: Sequence[float], new_levels: Sequence[float]
) -> np.ndarray:
    """Map `values`, `[..., len(levels)]`, to `[..., len(new_levels)]`. See `QuantileForecast`."""
    weights = [_compute_weights(levels, new_level) for new_level in new_levels]
    return values @ np.reshape(weights, (-1, len(levels))).T


def _compute_masses(levels: Sequence[float]) -> np.ndarray:
    """Return a weight for each level: the distance between its neighbours, with 0 and 1 added."""
    boundaries = np.array([0, *levels, 1])
    return boundaries[2:] - boundaries[:-2]


def mix_quantiles(
    values: np.ndarray, path_levels: Sequence[float], levels: Sequence[float]
) -> np.ndarray:
    """Return the quantiles `[..., Q]` of a mixture of forecasts `[..., paths, Q]`, at `levels`.

    Each forecast continues the path at one of `path_levels`. Each value is treated as a sample,
    weighted by the masses of its path and its level.
    """
    weights = np.outer(_compute_masses(path_levels), _compute_masses(levels)).ravel()
    samples = values.reshape(-1, len(weights))
    order = samples.argsort()
    cumulative_weights = weights[order].cumsum(1) / weights.sum()
    sorted_samples = np.take_along_axis(samples, order, 1)
    rows = zip(cumulative_weights, sorted_samples, strict=True)
    return np.reshape([np.interp(levels, *row) for row in rows], (*values.shape[:-2], -1))
