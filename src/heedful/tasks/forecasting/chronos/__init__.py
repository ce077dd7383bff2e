"""Forecasting with the pretrained Chronos-2, on NumPy arrays. See docs/chronos.md.

Zero-shot:

    network = load_chronos(directory)
    inputs = [SeriesInput(sales, future_covariates={"price": prices})]
    forecast = ChronosPredictor(network).predict(inputs, horizon=28)
    forecast.compute_quantiles([0.1, 0.5, 0.9])  # [series, horizon, 3]
    forecast.compute_mean()  # [series, horizon]

Fine-tuning, after `network.train()` and, for LoRA, `add_lora(network, rank)`:

    batch = collate_training_batch(inputs, targets, context_length=512)
    network.compute_loss(*batch).backward()

To save a network, store its parameters and `network.options`, which is JSON-able. To load it, copy
the parameters into `Chronos2(**options)`. `heedful.storage.models` reads and writes such files.
"""

from heedful.tasks.forecasting.chronos.inputs import (
    SeriesInput,
    TrainingBatch,
    collate_training_batch,
)
from heedful.tasks.forecasting.chronos.loading import load_chronos
from heedful.tasks.forecasting.chronos.predictor import ChronosPredictor
from heedful.tasks.forecasting.chronos.quantiles import QuantileForecast
from heedful.transformer.chronos import Chronos2

__all__ = [
    "Chronos2",
    "ChronosPredictor",
    "QuantileForecast",
    "SeriesInput",
    "TrainingBatch",
    "collate_training_batch",
    "load_chronos",
]
