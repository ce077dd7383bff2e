"""Chronos-2 beside the official package, on small random weights."""

import json
import shutil

import numpy as np
import pytest
import torch

from heedful.errors import UserError
from heedful.tasks.forecasting.chronos import (
    ChronosPredictor,
    SeriesInput,
    collate_training_batch,
    load_chronos,
)

LEVELS = [0.01, *(i / 10 for i in range(1, 10)), 0.99]
MAX_HORIZON = 12


@pytest.fixture(scope="module")
def reference():
    chronos2 = pytest.importorskip("chronos.chronos2")
    forecasting = {
        "context_length": 48,
        "input_patch_size": 4,
        "input_patch_stride": 4,
        "output_patch_size": 4,
        "max_output_patches": MAX_HORIZON // 4,
        "quantiles": LEVELS,
        "time_encoding_scale": 64,
        "use_arcsinh": True,
        "use_reg_token": True,
    }
    config = chronos2.Chronos2CoreConfig(
        d_model=16,
        d_kv=6,
        d_ff=24,
        num_layers=2,
        num_heads=2,
        rope_theta=100.0,
        chronos_config=forecasting,
    )
    torch.manual_seed(0)
    model = chronos2.Chronos2Model(config).eval()
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1 if "norm" in name else 0, std=0.2)
    return chronos2.Chronos2Pipeline(model)


@pytest.fixture(scope="module")
def model_directory(reference, tmp_path_factory):
    directory = tmp_path_factory.mktemp("chronos")
    reference.model.save_pretrained(directory)
    return directory


def generate_series(length, horizon, has_covariates):
    generator = np.random.default_rng(length)
    history = 50 + generator.normal(size=length).cumsum()
    if length > 20:
        history[[0, -1]] = history[-18:-7] = np.nan  # the gap covers whole patches
    if not has_covariates:
        return SeriesInput(history)
    price = generator.normal(size=length + horizon)
    price[3:14] = price[-2] = np.nan
    event = generator.choice(np.array(["sale", "none", None]), length + horizon)
    event[-1] = "unseen"
    past_covariates = {
        "visits": generator.poisson(5, length),
        "rain": generator.random(length) < 0.5,
        "empty": np.full(length, np.nan),
    }
    return SeriesInput(history, past_covariates, {"price": price, "event": event})


def convert_input(series):
    length, known = len(series.history), series.future_covariates
    return {
        "target": series.history,
        "past_covariates": series.past_covariates | {k: v[:length] for k, v in known.items()},
        "future_covariates": {k: v[length:] for k, v in known.items()},
    }


@pytest.mark.filterwarnings("ignore:We recommend keeping prediction length")
@pytest.mark.parametrize("has_covariates", [False, True])
@pytest.mark.parametrize(
    ("horizon", "context_length"), [(1, None), (7, 22), (MAX_HORIZON, None), (30, None)]
)
def test_forecasts_equal_reference(
    reference, model_directory, has_covariates, horizon, context_length
):
    inputs = [generate_series(length, horizon, has_covariates) for length in (33, 70, 17, 24)]
    expected = reference.predict(
        [convert_input(series) for series in inputs], horizon, context_length=context_length
    )
    predictor = ChronosPredictor(load_chronos(model_directory))
    forecast = predictor.predict(inputs, horizon, context_length=context_length)
    np.testing.assert_allclose(forecast.values, torch.cat(expected).mT, rtol=5e-5)


@pytest.mark.parametrize("has_covariates", [False, True])
def test_loss_and_gradients_equal_reference(reference, model_directory, has_covariates):
    inputs = [generate_series(length, 8, has_covariates) for length in (33, 17)]
    targets = 50 + torch.randn(2, 8)
    network = load_chronos(model_directory)
    loss = network.compute_loss(*collate_training_batch(inputs, targets.numpy(), 48))
    loss.backward()

    dataset = pytest.importorskip("chronos.chronos2.dataset").Chronos2Dataset(
        [convert_input(series) for series in inputs], 48, 8, 64, 4, mode="test"
    )
    (batch,) = dataset
    del batch["target_idx_ranges"]
    variate_count = inputs[0].variate_count
    batch["future_target"] = torch.full((2 * variate_count, 8), torch.nan)
    batch["future_target"][::variate_count] = targets
    reference.model.zero_grad()
    expected_loss = reference.model(**batch).loss * variate_count  # it also counts covariates
    expected_loss.backward()

    torch.testing.assert_close(loss, expected_loss)
    for layer, expected_layer in [
        (network.embedding.up_projection, reference.model.input_patch_embedding.hidden_layer),
        (
            network.blocks[0].variate_attention.output,
            reference.model.encoder.block[0].layer[1].self_attention.o,
        ),
    ]:
        torch.testing.assert_close(
            layer.weight.grad, expected_layer.weight.grad, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["ChronosBoltModelForForecasting"]}, "architecture ChronosBolt"),
        ({"feed_forward_proj": "gelu"}, "feed_forward_proj=gelu"),
        ({"num_layers": 1}, "model.safetensors"),
        ({"num_layers": 3}, "model.safetensors"),
        ({"d_ff": 32}, "model.safetensors"),
    ],
)
def test_unsupported_config_is_rejected(model_directory, tmp_path, change, message):
    path = shutil.copytree(model_directory, tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_chronos(path.parent)


def test_missing_or_truncated_weights_are_rejected(model_directory, tmp_path):
    path = shutil.copytree(model_directory, tmp_path / "model") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="truncated"):
        load_chronos(path.parent)
    path.rename(path.with_name("pytorch_model.bin"))
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        load_chronos(path.parent)
