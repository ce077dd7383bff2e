"""Series, and the windows that are cut from them.

A forecast is made at an origin. It reads the rows before the origin, and is scored on the rest:

    ... x x x x x x | y y y ...
          window      horizon
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.tasks.forecasting.data.features import FeaturePanel
from heedful.transformer.masked_forecaster import Features

Scaler = dict[str, tuple[float, float]]  # each series' mean and standard deviation, by name
MAX_STANDARDIZED_VALUE = 1e12  # the square of a larger value could overflow in fp32
EVALUATION_BATCH_VALUES = 1 << 18  # values in the windows of one batch that needs no gradient


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation without NaNs. The deviation is never 0."""
    known = values[~np.isnan(values)]
    mean, std = float(known.mean()), float(known.std())
    return mean, std if std > 1e-12 * abs(mean) else abs(mean) or 1.0


class Panel:
    """Many series, concatenated in one array. Each begins with a value; a later NaN is a gap."""

    def __init__(self, series: Sequence[np.ndarray], scales: Sequence[tuple[float, float]]) -> None:
        self.lengths = np.array([len(values) for values in series])
        self.starts = self.lengths.cumsum() - self.lengths
        self.mean, self.std = np.array(scales).T
        self.values = np.concatenate(series)
        is_known = ~np.isnan(self.values)
        self.known_counts = np.concatenate([[0], is_known.cumsum()])  # before each index
        self.filled_values = self.values  # forward filled, so that no later value is read
        if not is_known.all():
            self.filled_values = self.values[is_known][self.known_counts[1:] - 1]
        self.first_negative = np.array([np.append(values < 0, True).argmax() for values in series])
        self.features: FeaturePanel | None = None
        self.loss_weights = np.ones(len(series))

    def compute_seasonal_changes(self, stops: np.ndarray, season: int) -> np.ndarray:
        """Return MASE's denominators: each series' mean absolute change over `season` steps.

        Only the rows before `stops` count. The result is NaN for a series that never changed.
        """
        result = []
        for start, stop in zip(self.starts, np.minimum(stops, self.lengths), strict=True):
            lag = season if stop > season else 1
            values = self.values[start : start + stop]
            changes = np.abs(values[lag:] - values[:-lag])
            result.append(np.nanmean(changes) if (changes > 0).any() else np.nan)
        return np.array(result)


class WindowSpec(NamedTuple):
    window: int
    horizon: int
    season: int
    batch_size: int | None = None  # by default, EVALUATION_BATCH_VALUES decides

    @property
    def history(self) -> int:
        """The rows that exponential smoothing reads, which include the network's window."""
        return max(self.window, 6 * self.season)


class Batch(NamedTuple):
    window: Tensor  # [batch, window], standardized
    target: Tensor  # [batch, horizon], standardized; NaN where there is nothing to score
    std: Tensor  # [batch, 1], which converts an error to the user's units
    loss_weight: Tensor  # [batch, 1]
    features: Any  # `Features` for a `MaskedForecaster`, `ChronosFeatures`, or None
    keys: Tensor  # [batch]: integers that change with each step, to divide it among an ensemble

    def select(self, rows: Tensor) -> Batch:
        """Return the windows at `rows`."""
        features = self.features and self.features._make(x[rows] for x in self.features)
        tensors = self.window, self.target, self.std, self.loss_weight
        window, target, std, loss_weight = (x[rows] for x in tensors)
        return Batch(window, target, std, loss_weight, features, self.keys[rows])


class Windows:
    """One window at each origin. No target lies at or after `stops`, the end of the split.

    `series` and `origins` have an element for each window, and `stops` has one for each series.
    """

    def __init__(
        self,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        stops: np.ndarray,
        spec: WindowSpec,
    ) -> None:
        self.panel, self.series, self.origins, self.stops = panel, series, origins, stops
        self.spec = spec
        start = panel.starts[series] + origins
        stop = start + np.minimum(spec.horizon, stops[series] - origins)
        self.target_counts = panel.known_counts[stop] - panel.known_counts[start]

    @classmethod
    def from_range(
        cls,
        panel: Panel,
        starts: np.ndarray,
        stops: np.ndarray,
        spec: WindowSpec,
        min_steps: int = 1,
        stride: int = 1,
    ) -> Windows:
        """Build the windows whose origin is at least `starts` and `min_steps` before `stops`.

        Origins are counted back from `stops`, which may lie after the end of a series, so that the
        latest rows are always scored. A window without a target is left out.
        """
        counts = np.maximum((stops - min_steps - starts) // stride + 1, 0)
        series = np.arange(len(counts), dtype=np.int32).repeat(counts)
        ranks = counts.cumsum()[series] - 1 - np.arange(len(series))
        origins = ((stops - min_steps)[series] - stride * ranks).astype(np.int32)
        is_inside = (origins > 0) & (origins < panel.lengths[series])
        stops = np.clip(stops, 0, panel.lengths)
        windows = cls(panel, series[is_inside], origins[is_inside], stops, spec)
        return windows.select(windows.target_counts > 0)

    def __len__(self) -> int:
        return len(self.origins)

    def select(self, indices: np.ndarray | slice) -> Windows:
        """Return the windows at `indices`, which may be a mask."""
        series, origins = self.series[indices], self.origins[indices]
        return Windows(self.panel, series, origins, self.stops, self.spec)

    def get_subsample_indices(self, max_values: int) -> np.ndarray:
        """Return the indices of every n-th origin from the last, for about `max_values` targets."""
        interval = max(-(-len(self) * self.spec.horizon // max_values), 1)
        distances = self.stops[self.series] - self.origins
        kept = np.unique(distances)[:: get_coprime(interval, self.spec.season)]
        return np.flatnonzero(np.isin(distances, kept))

    def make_batches(self, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return the indices of each batch, shuffled by `random`."""
        order = np.arange(len(self)) if random is None else random.permutation(len(self))
        size = self.spec.batch_size or max(
            1, EVALUATION_BATCH_VALUES // (self.spec.history + self.spec.horizon + 200)
        )
        return [order[start : start + size] for start in range(0, len(order), size)]

    def get_first_origins(self) -> np.ndarray:
        """Return each series' first origin or, if it has no window, its stop."""
        first_origins = self.stops.copy()
        np.minimum.at(first_origins, self.series, self.origins)
        return first_origins

    def count_rows(self) -> int:
        """Count the distinct rows that are targets, gaps included."""
        return int((self.stops - self.get_first_origins()).sum())

    def count_targets(self, indices: np.ndarray) -> float:
        """Return the number of targets in the windows at `indices`."""
        return float(self.target_counts[indices].sum())

    def get_past_rows(self, indices: np.ndarray, length: int) -> np.ndarray:
        """Return the `length` row numbers before each origin. A short series repeats a season."""
        origins = self.origins[indices, None]
        rows = origins + np.arange(-length, 0)
        if (rows[:, 0] < 0).any():
            rows = np.where(rows < 0, rows % np.minimum(self.spec.season, origins), rows)
        return rows

    def get_past(self, indices: np.ndarray, length: int, filled: bool = True) -> np.ndarray:
        """Return the `length` values before each origin, in the user's units.

        Unless `filled`, gaps and the steps before the start of a series are NaN.
        """
        rows = self.get_past_rows(indices, length) + self.panel.starts[self.series[indices], None]
        if filled:
            return self.panel.filled_values[rows]
        is_before_start = np.arange(length, 0, -1) > self.origins[indices, None]
        return np.where(is_before_start, np.nan, self.panel.values[rows])

    def get_targets(self, indices: np.ndarray) -> np.ndarray:
        """Return the values from each origin on; NaN in gaps and after the end of the split."""
        series = self.series[indices, None]
        rows = self.origins[indices, None] + np.arange(self.spec.horizon)
        values = self.panel.values.take(self.panel.starts[series] + rows, mode="clip")
        return np.where(rows < self.stops[series], values, np.nan)

    def get_mean_and_std(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the statistics that standardize each window's series, as `[batch, 1]` arrays."""
        series = self.series[indices, None]
        return self.panel.mean[series], self.panel.std[series]

    def collate(self, indices: np.ndarray, seed: Sequence[int] = ()) -> Batch:
        """Return the standardized tensors of the windows at `indices`."""
        mean, std = self.get_mean_and_std(indices)
        past, future = (
            ((values - mean) / std).clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)
            for values in (self.get_past(indices, self.spec.window), self.get_targets(indices))
        )
        arrays = past, future, std, self.panel.loss_weights[self.series[indices], None]
        tensors = [torch.from_numpy(array).float() for array in arrays]
        features = None
        if self.panel.features:
            past_rows = self.get_past_rows(indices, self.spec.window)
            future_rows = self.origins[indices, None] + np.arange(self.spec.horizon)
            parts = self.panel.features.gather(self.series[indices], past_rows, future_rows)
            zero = (-mean / std).clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)
            features = Features(*map(torch.from_numpy, (*parts, zero.astype(np.float32))))
        step = seed[1] if seed else 0  # the rest of `seed` differs between ranks
        return Batch._make([*tensors, features, torch.from_numpy(indices + step)])


def get_coprime(stride: int, season: int) -> int:
    """Return the first number from `stride` on whose multiples reach every phase of `season`."""
    while np.gcd(stride, season) > 1:
        stride += 1
    return stride
