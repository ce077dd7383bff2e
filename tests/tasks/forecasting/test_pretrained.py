"""Chronos-2 on tables: without training, in a blend, and fine-tuned."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import heedful
from heedful.files import write_json
from heedful.tasks.forecasting.chronos import ChronosPredictor, SeriesInput, load_chronos
from heedful.tasks.forecasting.metadata import Blend

WIDTH, PATCH, LEVELS = 8, 4, [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
DAYS = pd.date_range("2024-01-01", periods=205)
PRICES = np.random.default_rng(0).random(205)
PLAN = pd.DataFrame({"date": DAYS, "sales": (50 - 20 * PRICES), "price": PRICES})
PLAN.loc[200:, "sales"] = np.nan
KEYS = ("data.target=sales", "data.horizon=5", "logger.tensorboard=false")


@pytest.fixture(scope="module")
def chronos_directory(tmp_path_factory):
    """A model of one block with random weights, in the published layout."""
    directory, generator = tmp_path_factory.mktemp("chronos"), torch.Generator().manual_seed(0)
    forecasting = dict.fromkeys(
        ["input_patch_size", "input_patch_stride", "output_patch_size"], PATCH
    )
    forecasting |= {"context_length": 64, "max_output_patches": 2, "quantiles": LEVELS}
    config = dict.fromkeys(["d_model", "d_kv", "d_ff"], WIDTH) | {
        "architectures": ["Chronos2Model"],
        "chronos_config": forecasting | {"use_reg_token": True, "use_arcsinh": True},
        **{"num_layers": 1, "num_heads": 1, "rope_theta": 100, "layer_norm_epsilon": 1e-6},
        **{"feed_forward_proj": "relu", "dropout_rate": 0.1},
    }
    write_json(directory / "config.json", config)
    block = "encoder.block.0.layer"
    shapes = {"shared.weight": (2, WIDTH), "encoder.final_layer_norm.weight": (WIDTH,)}
    shapes |= {f"{block}.{index}.layer_norm.weight": (WIDTH,) for index in range(3)}
    matrices = [f"{index}.self_attention.{name}" for index in "01" for name in "qkvo"]
    shapes |= {f"{block}.{x}.weight": (WIDTH, WIDTH) for x in [*matrices, "2.mlp.wi", "2.mlp.wo"]}
    for side, inputs, outputs in (("input", 3 * PATCH, WIDTH), ("output", WIDTH, 7 * PATCH)):
        layers = {
            "hidden": (WIDTH, inputs),
            "output": (outputs, WIDTH),
            "residual": (outputs, inputs),
        }
        for layer, shape in layers.items():
            prefix = f"{side}_patch_embedding.{layer}_layer"
            shapes |= {f"{prefix}.weight": shape, f"{prefix}.bias": shape[:1]}
    weights = {name: 0.3 * torch.randn(x, generator=generator) for name, x in shapes.items()}
    save_file(weights, directory / "model.safetensors")
    return directory


def predict_directly(directory, levels):
    series = SeriesInput(PLAN["sales"][:200].to_numpy(), future_covariates={"price": PRICES})
    forecast = ChronosPredictor(load_chronos(directory)).predict([series], 5)
    return np.column_stack([forecast.compute_mean()[0], forecast.compute_quantiles(levels)[0]])


def test_a_zero_shot_forecast_is_the_networks_own(chronos_directory, cli):
    PLAN.to_csv("plan.csv", index=False)
    command = ("forecast", chronos_directory, "plan.csv", "data.target=sales")
    status, text, message = cli(*command, "--horizon", 5, "--quantiles", 0.3)
    frame = pd.read_csv(io.StringIO(text), parse_dates=["time"])
    assert status == 0 and "'price'" in message and frame["time"].tolist() == list(DAYS[200:])
    columns = ["forecast", "median", "upper_80", "quantile_0.3"]
    expected = predict_directly(chronos_directory, [0.5, 0.9, 0.3])
    np.testing.assert_allclose(frame[columns], expected, rtol=1e-5)
    assert "--horizon N" in cli(*command)[2]


@pytest.mark.slow
def test_a_blend_weights_chronos_on_validation_and_keeps_its_files(
    chronos_directory, train, monkeypatch
):
    keys = (*KEYS, f"model.blend_with={chronos_directory}", "model.ensemble=1")
    run = train(*keys, "trainer.max_steps=40", frame=PLAN)
    assert heedful.load(run).model.metadata.blend.weights.get("chronos", 0) < 0.1
    blend = Blend(weights={"chronos": 1})
    monkeypatch.setattr("heedful.tasks.forecasting.backtest_stage.fit_blend", lambda *_: blend)
    run = train(*keys, "trainer.max_steps=0", frame=PLAN)
    assert heedful.evaluate(run)["test/mae"] == pytest.approx(run.metrics["test/mae"], rel=1e-5)
    forecast = heedful.load(shutil.copytree(run / "model", "copy")).forecast(PLAN)
    expected = predict_directly(chronos_directory, [0.5])
    np.testing.assert_allclose(forecast[["forecast", "median"]], expected, rtol=1e-5)


@pytest.mark.slow
def test_fine_tuning_lowers_the_loss_and_lora_is_merged(chronos_directory, train):
    keys = (*KEYS, f"model.start_from={chronos_directory}", "model.blend=false")
    untrained = train(*keys, "trainer.max_steps=0", frame=PLAN)
    assert untrained.config["optimizer"]["lr"] == 1e-5
    expected = predict_directly(chronos_directory, [0.5])
    forecast = heedful.load(untrained).forecast()
    np.testing.assert_allclose(forecast[["forecast", "median"]], expected, rtol=1e-5)
    initial = load_file(untrained / "model" / "weights.safetensors")
    for rank in ("null", 2):
        overrides = f"model.lora_rank={rank}", "trainer.max_steps=12", "optimizer.lr=0.03"
        run = train(*keys, *overrides, frame=PLAN)
        assert run.metrics["val/loss"] < 0.97 * untrained.metrics["val/loss"]
        weights = load_file(run / "model" / "weights.safetensors")
        assert weights.keys() == initial.keys()
        name = "chronos.norm.weight"
        assert weights[name].equal(initial[name]) == (rank == 2)
