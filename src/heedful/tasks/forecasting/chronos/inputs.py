"""The conversion of series and their covariates to the tensors that `Chronos2` takes.

Axes: B batch, V variates, L context length, H horizon. NaN marks an unknown value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
lazy import pandas as pd

from heedful.errors import UserError

CONSTANT_SCALE = 1e-5  # replaces a standard deviation of zero


@dataclass(frozen=True)
class SeriesInput:
    """One series to forecast, in its own units. Every array is one-dimensional.

    A covariate with a numeric dtype is numeric. Any other dtype (str, object, bool) makes it
    categorical, so pass integer category codes as `codes.astype(object)`. A static covariate
    carries no information for Chronos-2, which scales each variate by its own context.

    Attributes:
        history: The target up to the forecast origin, with NaN for a missing value.
        past_covariates: By name, arrays of `len(history)` values.
        future_covariates: By name, arrays of `len(history) + horizon` values.
    """

    history: np.ndarray
    past_covariates: Mapping[str, np.ndarray] = field(default_factory=dict)
    future_covariates: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def variate_count(self) -> int:
        return 1 + len(self.past_covariates) + len(self.future_covariates)


class TrainingBatch(NamedTuple):
    """The arguments of `Chronos2.compute_loss`, scaled and in fp32."""

    context: Tensor  # [B, V, L]
    future: Tensor  # [B, V, H]
    target: Tensor  # [B, H]


@dataclass(frozen=True)
class Scaler:
    """The transform `asinh((x - mean) / scale)` of each variate.

    It runs in fp64, so that small changes in large values are not rounded away.
    """

    mean: np.ndarray  # [B, V, 1]
    scale: np.ndarray  # [B, V, 1]

    @classmethod
    def from_context(cls, context: np.ndarray) -> Scaler:
        """Compute the mean and standard deviation of the observed values in `[B, V, L]`."""
        is_observed = ~np.isnan(context)
        count = is_observed.sum(2, keepdims=True)
        # Subtracting an observed value first makes the deviation of a constant exactly zero.
        offset = np.nan_to_num(np.fmax.reduce(context, 2, keepdims=True))
        shifted = context - offset
        mean = shifted.sum(2, where=is_observed, keepdims=True) / count.clip(1)
        squares = np.square(shifted - mean).sum(2, where=is_observed, keepdims=True)
        scale = np.where(squares > 0, np.sqrt(squares / count.clip(1)), CONSTANT_SCALE)
        return cls(offset + mean, np.where(count > 0, scale, 1))

    def transform(self, values: np.ndarray) -> Tensor:
        """Scale `values`, `[B, V, steps]`."""
        return torch.from_numpy(np.arcsinh((values - self.mean) / self.scale)).float()

    def invert(self, quantiles: Tensor) -> np.ndarray:
        """Convert `quantiles`, `[B, V, H, Q]`, back to the variates' units."""
        standardized = np.sinh(quantiles.cpu().double().numpy())
        return standardized * self.scale[..., None] + self.mean[..., None]


def encode_categories(categories: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Replace each category by the mean of `history` in that category (target encoding).

    The mean of all of `history` counts as one more observation in each category, so it encodes an
    unseen one. A missing value is a category too. `categories` may extend past `history`.
    """
    codes, unique_categories = pd.factorize(categories, use_na_sentinel=False)
    is_observed = ~np.isnan(history)
    observed_codes, observed = codes[: len(history)][is_observed], history[is_observed]
    sums = np.bincount(observed_codes, observed, minlength=len(unique_categories))
    counts = np.bincount(observed_codes, minlength=len(unique_categories))
    return ((sums + observed.mean()) / (counts + 1))[codes]


def _is_numeric(values: np.ndarray) -> bool:
    return np.issubdtype(values.dtype, np.number)


def check_inputs(inputs: Sequence[SeriesInput], horizon: int, context_length: int) -> None:
    """Raise a `UserError` that names the first array in `inputs` that cannot be forecast."""
    for name, value in ("horizon", horizon), ("context_length", context_length):
        if value < 1:
            raise UserError(f"{name}={value} must be at least 1.")
    for index, series in enumerate(inputs):
        length = len(series.history)
        for kind, arrays, expected_length in (
            ("array", {"history": series.history}, length),
            ("past covariate", series.past_covariates, length),
            ("future covariate", series.future_covariates, length + horizon),
        ):
            for name, array in arrays.items():
                values, subject = np.asarray(array), f"The {kind} {name} of series {index}"
                if values.shape != (expected_length,):
                    raise UserError(
                        f"{subject} has the shape {values.shape}, but a history of {length} "
                        f"values and horizon={horizon} require ({expected_length},)."
                    )
                if _is_numeric(values) and np.isinf(values).any():
                    raise UserError(f"{subject} has an infinite value.")
        if np.isnan(np.asarray(series.history, float)[-context_length:]).all():
            raise UserError(
                f"Series {index} has no observed value in its last {context_length} steps."
            )


def stack_variates(
    inputs: Sequence[SeriesInput], horizon: int, context_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unscaled contexts `[B, V, L]` and futures `[B, V, H]`. Variate 0 is the target.

    Shorter histories are padded on the left with NaN. All `inputs` have the same `variate_count`.
    """
    length = min(context_length, max(len(series.history) for series in inputs))
    stacked = np.full((len(inputs), inputs[0].variate_count, length + horizon), np.nan)
    for rows, series in zip(stacked, inputs, strict=True):
        history = np.asarray(series.history, float)
        covariates = [*series.past_covariates.values(), *series.future_covariates.values()]
        first_step, first_column = max(len(history) - length, 0), max(length - len(history), 0)
        for row, values in zip(rows, map(np.asarray, [history, *covariates]), strict=True):
            numbers = values if _is_numeric(values) else encode_categories(values, history)
            row[first_column : first_column + len(numbers) - first_step] = numbers[first_step:]
    return stacked[:, :, :length], stacked[:, :, length:]


def collate_training_batch(
    inputs: Sequence[SeriesInput], targets: Sequence[np.ndarray] | np.ndarray, context_length: int
) -> TrainingBatch:
    """Build a batch for `Chronos2.compute_loss`. No scaling or encoding depends on `targets`.

    Args:
        inputs: Series that end at their forecast origins, all with the same number of covariates.
        targets: `[len(inputs), horizon]`, the values after each history. The loss ignores NaN.
            The horizon should not exceed `Chronos2.max_horizon`.
        context_length: The number of last steps of each history that the network reads.
    """
    target = np.asarray(targets, float)
    if target.ndim != 2 or len(target) != len(inputs):
        raise UserError(f"targets has the shape {target.shape}, not ({len(inputs)}, horizon).")
    if len(variate_counts := {series.variate_count for series in inputs}) != 1:
        raise UserError(f"A batch requires one variate_count, not {sorted(variate_counts)}.")
    check_inputs(inputs, target.shape[1], context_length)
    context, future = stack_variates(inputs, target.shape[1], context_length)
    scaler = Scaler.from_context(context)
    scaled_target = scaler.transform(target[:, None])[:, 0]
    return TrainingBatch(scaler.transform(context), scaler.transform(future), scaled_target)
