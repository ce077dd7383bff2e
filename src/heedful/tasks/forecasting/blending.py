"""The forecasts of each method, and the weights that combine them. Axes: N windows, H horizon."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from heedful.tasks.forecasting.metadata import Blend

METHOD_NAMES = {
    "transformer": "the Transformer",
    "chronos": "Chronos-2",
    "smoothing": "exponential smoothing",
    "regression": "linear regression",
    "naive": "the naive forecast (the last value)",
    "seasonal_naive": "the seasonal-naive forecast (the last season)",
}
BASELINES = ("naive", "seasonal_naive")
# On a random walk, chance alone gives other methods a few percent over the naive forecast.
MIN_RELATIVE_IMPROVEMENT = 0.05
WEIGHT_GRID = 10  # the weights that are tried are multiples of its inverse

Weights = dict[str, float]


class Candidates(NamedTuple):
    """The forecasts of some windows by each method, in the user's units."""

    medians: dict[str, np.ndarray]  # [N, H], by method
    means: dict[str, np.ndarray]  # [N, H], for the methods that estimate one beside the median
    half_widths: dict[str, np.ndarray]  # [N, H, 4], uncalibrated: networks' and a random walk's
    floor: np.ndarray  # [N, 1]: 0 for a series that has never been negative, otherwise -inf
    intermittent_mean: np.ndarray  # [N, 1]; NaN unless the window's history is intermittent

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        """Join `parts` along the window axis. Only the methods that all parts have are kept."""
        fields: list[Any] = [
            {
                name: np.concatenate([part[name] for part in values])
                for name in values[0]
                if all(name in x for x in values)
            }
            if isinstance(values[0], dict)
            else np.concatenate(values)
            for values in zip(*parts, strict=True)
        ]
        return cls(*fields)

    def blend_medians(self, weights: Weights) -> np.ndarray:
        """Return the weighted sum of the medians, `[N, H]`."""
        median = sum(weight * self.medians[name] for name, weight in weights.items())
        return np.maximum(median, self.floor)

    def blend_half_widths(self, blend: Blend) -> np.ndarray:
        """Return the weighted mean of the networks' half widths or, without one, the main one's."""
        if blend.is_random_walk:
            return self.half_widths["random_walk"]
        shares = {name: blend.weights[name] for name in self.half_widths if name in blend.weights}
        shares = shares or {"transformer": 1.0}
        total = np.sum([share * self.half_widths[name] for name, share in shares.items()], axis=0)
        return total / sum(shares.values())

    def blend_means(self, blend: Blend) -> np.ndarray:
        """Return the expected values, `[N, H]`."""
        means = self.medians | self.means
        mean = sum(weight * means[name] for name, weight in blend.weights.items())
        mean = np.maximum(mean, self.floor)
        return mean + blend.history_weight * np.nan_to_num(self.intermittent_mean - mean)


def choose_weights(
    candidates: Candidates,
    actual: np.ndarray,
    scale: np.ndarray,
    row_count: int,
    max_confidence: float = 1,
) -> Weights:
    """Weight the methods by their errors over `scale`, unless a baseline is as good.

    With a small `row_count`, each weight follows its method's own error. With more, the weights
    move to the combination with the lowest error, which would otherwise be fitted to noise. They
    move at most `max_confidence` of the way.
    """

    def compute_error(weights: Weights) -> float:
        return float(np.nanmean(np.abs(candidates.blend_medians(weights) - actual) / scale))

    errors = {name: compute_error({name: 1}) for name in candidates.medians}
    methods = [name for name in errors if name not in BASELINES]
    scores = np.array([max(errors[name], 1e-12) ** -4 for name in methods])
    shares = scores / scores.sum()
    sample_size = row_count / actual.shape[1] ** 0.5  # as in `calibrate_intervals`
    if confidence := np.clip((sample_size - 50) / 400, 0, max_confidence):
        counts = product(range(WEIGHT_GRID + 1), repeat=len(methods))
        grid = np.array([each for each in counts if sum(each) == WEIGHT_GRID]) / WEIGHT_GRID
        best = min(grid, key=lambda row: compute_error(dict(zip(methods, row, strict=True))))
        shares += confidence * (best - shares)
    shares = np.diff(shares.cumsum().round(2), prepend=0).round(2)  # they still sum to 1
    mixture = {name: float(share) for name, share in zip(methods, shares, strict=True) if share}
    naive_error, seasonal_error = (errors[name] for name in BASELINES)
    # Smoothing follows the mean, which spoils the mixture's median where most values are zero.
    for weights, margin in ((mixture, 1), ({"transformer": 1.0}, 2)):
        max_error = min((1 - margin * MIN_RELATIVE_IMPROVEMENT) * naive_error, seasonal_error)
        if compute_error(weights) < max_error:
            return weights
    is_seasonal = seasonal_error < (1 - MIN_RELATIVE_IMPROVEMENT) * naive_error
    return {"seasonal_naive" if is_seasonal else "naive": 1.0}


def fit_history_weight(
    candidates: Candidates, weights: Weights, actual: np.ndarray, scale: np.ndarray
) -> float:
    """Return `Blend.history_weight`, by least squares on the intermittent windows."""
    mean = candidates.blend_means(Blend(weights=weights))
    differences = (candidates.intermittent_mean - mean + 0 * actual) / scale
    sum_of_squares = np.nansum(differences**2)
    if not sum_of_squares:
        return 0.0
    weight = np.nansum(differences * (actual - mean) / scale) / sum_of_squares
    # A median underestimates intermittent demand, so it is replaced whole if it is the worse.
    if weight > 0.5 and not candidates.means.keys() >= weights.keys():
        return 1.0
    return float(np.clip(weight, 0, 1).round(2))


def format_ensemble_weights(weights: Weights, network_name: str) -> str:
    """Return the methods in words, with their shares if there are several."""
    names = METHOD_NAMES | {"transformer": network_name}
    if len(weights) == 1:
        return names[next(iter(weights))]
    *others, last = (f"{names[name]} ({share:.0%})" for name, share in weights.items())
    return f"{', '.join(others)} and {last}"
