"""Prediction, training batches and quantile forecasts of Chronos-2."""

import numpy as np
import pytest
import torch
from scipy import stats

from heedful.errors import UserError
from heedful.storage.migrations import FORMAT
from heedful.storage.models import load_weights, write_model
from heedful.tasks.forecasting.chronos import (
    Chronos2,
    ChronosPredictor,
    QuantileForecast,
    SeriesInput,
    collate_training_batch,
)
from heedful.transformer.kernels import int8
from heedful.transformer.lora import add_lora, merge_lora

LEVELS = (0.01, *(i / 20 for i in range(1, 20)), 0.99)
HISTORY = 10 + np.sin(np.arange(30))


@pytest.fixture
def network():
    return Chronos2(
        layers=3,
        patch_length=4,
        quantile_levels=LEVELS,
        max_context_length=32,
        max_horizon=8,
        time_scale=32,
        width=16,
        heads=2,
        feedforward=24,
    )


def predict(network, history=HISTORY, **options):
    return ChronosPredictor(network, **options).predict([SeriesInput(history)], 4).values


@pytest.mark.parametrize("horizon", [5, 11])
def test_batches_are_bounded_and_preserve_order(network, horizon, monkeypatch):
    monkeypatch.setattr("heedful.tasks.forecasting.chronos.predictor.CPU_BATCH_TOKENS", 24)
    generator = np.random.default_rng(0)
    inputs = [
        SeriesInput(
            generator.normal(size=length),
            future_covariates={"x": generator.normal(size=length + horizon)} if length % 2 else {},
        )
        for length in (40, 1, 12, 9, 2, 30, 100)
    ]
    predictor, batch_sizes = ChronosPredictor(network), []
    forecast = predictor.predict(inputs, horizon, on_progress=batch_sizes.append)
    expected = np.concatenate([predictor.predict([x], horizon).values for x in inputs])
    np.testing.assert_allclose(forecast.values, expected, atol=1e-4)
    assert sum(batch_sizes) == len(inputs) and 1 < max(batch_sizes) < 4


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e30, 0), (1, 1e9)])
def test_forecast_follows_the_units_of_the_series(network, scale, offset):
    rescaled = (predict(network, HISTORY * scale + offset) - offset) / scale
    np.testing.assert_allclose(rescaled, predict(network), atol=1e-4)


@pytest.mark.parametrize("value", [0, 0.1, 1e9 + 0.1])
def test_constant_series_has_a_constant_forecast(network, value):
    np.testing.assert_allclose(predict(network, np.full(30, value)) - value, 0, atol=1e-3)


@pytest.mark.parametrize(
    ("series", "horizon", "message"),
    [
        (SeriesInput(HISTORY), 0, "horizon=0"),
        (SeriesInput(np.array([])), 2, "Series 1 has no observed value"),
        (SeriesInput(np.r_[1, np.full(32, np.nan)]), 2, "no observed value in its last 32"),
        (SeriesInput(np.array([1, np.inf])), 2, "history of series 1 has an infinite"),
        (SeriesInput(HISTORY, {"rain": np.ones(32)}), 2, r"rain of series 1 .* \(30,\)"),
        (SeriesInput(HISTORY, {}, {"price": np.ones(30)}), 2, r"price of series 1 .* \(32,\)"),
    ],
)
def test_invalid_input_is_rejected(network, series, horizon, message):
    with pytest.raises(UserError, match=message):
        ChronosPredictor(network).predict([SeriesInput(HISTORY), series], horizon)


@pytest.mark.skipif(not int8.CPU_HAS_FAST_INT8, reason="requires oneDNN and AVX2")
def test_fast_forecast_is_close_and_leaves_the_network_unchanged(network, monkeypatch):
    monkeypatch.setattr(int8, "is_int8_faster", lambda *_: True)
    expected, description = predict(network), repr(network)
    assert 0 < np.abs(predict(network, fast=True) - expected).mean() < 0.02
    assert repr(network) == description and network.training


def test_forecast_is_the_same_in_a_mixed_precision_validation_loop(network):
    add_lora(network, rank=2)
    expected = predict(network)
    with torch.inference_mode(), torch.autocast("cpu"):
        np.testing.assert_array_equal(predict(network), expected)


def test_training_inputs_do_not_depend_on_targets():
    inputs = [SeriesInput(HISTORY, {"day": np.array(list("abc") * 10)})]
    batch, other = (collate_training_batch(inputs, [[x, 1, 2]], 16) for x in (0, 1000))
    torch.testing.assert_close(batch[:2], other[:2], equal_nan=True, rtol=0, atol=0)
    assert batch.context.shape == (1, 2, 16) and batch.future.isnan().all()


def test_training_batch_requires_equal_variate_counts():
    inputs = [SeriesInput(HISTORY), SeriesInput(HISTORY, {"x": HISTORY})]
    with pytest.raises(UserError, match=r"\[1, 2\]"):
        collate_training_batch(inputs, np.ones((2, 3)), 16)


def test_lora_fine_tuning_is_used_and_saved(network, tmp_path):
    target = np.full((1, 4), 11.0)
    initial_error = np.abs(predict(network) - 11).mean()
    add_lora(network, rank=2)
    batch = collate_training_batch([SeriesInput(HISTORY)], target, 32)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(20):
        optimizer.zero_grad()
        network.compute_loss(*batch).backward()
        optimizer.step()
    forecast = predict(network)
    assert np.abs(forecast - 11).mean() < initial_error / 2
    assert not network.register_token.requires_grad

    merge_lora(network)
    with write_model(tmp_path / "model", network, {"network": network.options}):
        pass
    loaded = Chronos2(**network.options)
    load_weights(loaded, tmp_path / "model", FORMAT)
    np.testing.assert_array_equal(predict(loaded), forecast)


def test_quantiles_of_a_normal_distribution_are_recovered():
    distribution, levels = stats.norm(5, 2), [0.0001, 0.01, 0.33, 0.5, 0.995]
    forecast = QuantileForecast(LEVELS, distribution.ppf(LEVELS)[::-1])  # the quantiles cross
    np.testing.assert_allclose(
        forecast.compute_quantiles(levels), distribution.ppf(levels), atol=0.005
    )
    with pytest.raises(UserError, match="level 1 "):
        forecast.compute_quantiles([1])


@pytest.mark.parametrize("distribution", [stats.norm(5, 2), stats.lognorm(0.7), stats.expon()])
def test_mean_is_close_to_the_true_mean(distribution):
    forecast = QuantileForecast(LEVELS, distribution.ppf(LEVELS))
    assert forecast.compute_mean() == pytest.approx(distribution.mean(), rel=0.015)
