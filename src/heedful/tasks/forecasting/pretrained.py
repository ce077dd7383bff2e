"""Chronos-2 on windows: the network that a run fine-tunes, or a member of its blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.tasks.forecasting.chronos import (
    Chronos2,
    ChronosPredictor,
    QuantileForecast,
    SeriesInput,
    TrainingBatch,
)
from heedful.tasks.forecasting.chronos.inputs import Scaler, stack_variates
from heedful.tasks.forecasting.data.windows import Batch, Windows
from heedful.transformer.forecaster import QUANTILES

MEMBER_CONTEXT_LENGTH = 1024  # the fewest rows that it reads as a member of a blend


class ChronosFeatures(NamedTuple):
    scaled: TrainingBatch
    # Both [batch, 1]. They convert the network's scale to that of `Batch.target`.
    mean: Tensor
    scale: Tensor


def summarize_forecast(forecast: QuantileForecast) -> np.ndarray:
    """Return `[windows, horizon, 6]`: the values at `QUANTILES`, then the expected value."""
    return np.dstack([forecast.compute_quantiles(QUANTILES), forecast.compute_mean()])


def build_chronos_inputs(
    windows: Windows, indices: np.ndarray, context_length: int
) -> list[SeriesInput]:
    """Return the last `context_length` rows before each origin, with their covariates."""
    panel, features, inputs = windows.panel, windows.panel.features, []
    for series, origin in zip(windows.series[indices], windows.origins[indices], strict=True):
        rows = np.arange(max(origin - context_length, 0), origin)
        history = panel.values[panel.starts[series] + rows]
        if np.isnan(history).all():
            history = panel.filled_values[panel.starts[series] + rows]
        covariates: dict[str, dict[str, np.ndarray]] = {"past": {}, "future": {}, "static": {}}
        for covariate in features.spec.covariates if features else ():
            assert features
            start = features.starts[series] + rows[0]
            length = len(rows) + windows.spec.horizon * (covariate.role == "future")
            values = features.columns[covariate.name][start : start + length]
            is_numeric = covariate.categories is None
            covariates[covariate.role][covariate.name] = values.astype(
                float if is_numeric else object
            )
        inputs.append(SeriesInput(history, covariates["past"], covariates["future"]))
    return inputs


def predict_with_chronos(
    predictor: ChronosPredictor, windows: Windows, indices: np.ndarray, context_length: int
) -> QuantileForecast:
    """Return the forecasts of the windows at `indices`, in the user's units."""
    inputs = build_chronos_inputs(windows, indices, context_length)
    return predictor.predict(inputs, windows.spec.horizon, context_length=context_length)


class ChronosWindows:
    """The examples of `windows`, in batches that have `ChronosFeatures`."""

    def __init__(self, windows: Windows, batch_size: int) -> None:
        self.windows = windows.select(slice(None))
        self.windows.spec = windows.spec._replace(batch_size=batch_size)
        self.make_batches = self.windows.make_batches
        self.count_targets = self.windows.count_targets

    def collate(self, indices: np.ndarray, seed: Sequence[int] = ()) -> Batch:
        windows, spec = self.windows, self.windows.spec
        inputs = build_chronos_inputs(windows, indices, spec.window)
        context, future = stack_variates(inputs, spec.horizon, spec.window)
        scaler = Scaler.from_context(context)
        target = scaler.transform(windows.get_targets(indices)[:, None])[:, 0]
        scaled = TrainingBatch(scaler.transform(context), scaler.transform(future), target)
        mean, std = windows.get_mean_and_std(indices)
        statistics = (scaler.mean[:, 0] - mean) / std, scaler.scale[:, 0] / std
        features = ChronosFeatures(scaled, *(torch.from_numpy(x).float() for x in statistics))
        return windows.collate(indices)._replace(features=features)


class ChronosForecaster(nn.Module):
    """Gives `chronos` the outputs of `MaskedForecaster`. `window` is its context length."""

    def __init__(self, chronos: Chronos2, window: int) -> None:
        super().__init__()
        self.chronos, self.window = chronos, window
        # Each output is a linear function of the sorted quantiles.
        levels = chronos.quantile_levels
        steps = np.triu(np.ones((len(levels), len(levels))))
        outputs = summarize_forecast(QuantileForecast(levels, steps[None]))[0]
        self.output_weights = np.linalg.solve(steps, outputs).tolist()

    def forward(self, window: Tensor, features: ChronosFeatures) -> Tensor:
        quantiles = self.chronos(*features.scaled[:2])[:, 0].float().sort().values.sinh()
        outputs = quantiles @ quantiles.new_tensor(self.output_weights)
        return outputs * features.scale[..., None] + features.mean[..., None]

    def compute_loss(self, features: ChronosFeatures) -> Tensor:
        """Return the pinball loss of pretraining, summed over the targets."""
        target_count = (~features.scaled.target.isnan()).sum()
        mean_loss = self.chronos.compute_loss(*features.scaled)
        return mean_loss * target_count / (2 * len(self.chronos.quantile_levels))
