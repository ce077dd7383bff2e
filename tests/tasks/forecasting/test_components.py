"""The forecaster, its windows, its losses and its blend, against independent references."""

from statistics import NormalDist

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from torch import nn
from torch.testing import assert_close

from heedful import Forecaster, UserError
from heedful.data.tables import Series, Table, TableOptions
from heedful.tasks.forecasting.base_predictor import sum_series
from heedful.tasks.forecasting.baselines import compute_intermittent_mean, forecast_by_smoothing
from heedful.tasks.forecasting.blending import Candidates, choose_weights
from heedful.tasks.forecasting.config import ForecasterConfig
from heedful.tasks.forecasting.data.alignment import align_series
from heedful.tasks.forecasting.data.config import TableConfig
from heedful.tasks.forecasting.data.defaults import resolve_data_config
from heedful.tasks.forecasting.data.splits import split_series
from heedful.tasks.forecasting.data.windows import Panel, Windows, WindowSpec
from heedful.tasks.forecasting.intervals import NORMAL_SCORES, Forecast, calibrate_intervals
from heedful.tasks.forecasting.metadata import Intervals
from heedful.tasks.forecasting.module import compute_summed_loss
from heedful.tasks.forecasting.plots import SpacedDateLocator
from heedful.tasks.forecasting.totals import calibrate_totals, sum_forecasts
from heedful.transformer.forecaster import QUANTILES

TORCH_NAMES = {
    "self_attention.query_key_value.": "self_attn.in_proj_",
    "self_attention.output.": "self_attn.out_proj.",
    "feed_forward.up_projection.": "linear1.",
    "feed_forward.down_projection.": "linear2.",
    "self_attention_residual.norm.": "norm1.",
    "feed_forward_residual.norm.": "norm2.",
}


def build_random_network(*shape, **options):
    """Randomize all weights, because a head of zeros would hide errors in other layers."""
    network = Forecaster(*shape, width=8, heads=2, feedforward=12, dropout=0, **options).double()
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.3)
    return network


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_outputs_and_gradients_equal_torchs_encoder(norm):
    textbook = {"positions": "learned", "bias": True, "final_norm": False, "normalize": False}
    network = build_random_network(10, norm=norm, encoder_layers=2, **textbook)
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, batch_first=True, norm_first=norm == "pre")
    reference = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).double()
    pairs = [
        (block.get_parameter(name + kind), reference_layer.get_parameter(other + kind))
        for block, reference_layer in zip(network.encoder.blocks, reference.layers, strict=True)
        for name, other in TORCH_NAMES.items()
        for kind in ("weight", "bias")
    ]
    for source, target in pairs:
        target.detach().copy_(source)
    window = torch.randn(3, 10).double()
    tokens = network.embedding(window[..., None]) + network.encoder.positions.weight
    actual, expected = network(window)[..., 0], network.head(reference(tokens).flatten(1))
    assert_close(actual, expected)
    (actual.square().sum() + expected.square().sum()).backward()
    for source, target in pairs:
        assert_close(source.grad, target.grad)


@pytest.mark.parametrize("tokens", ["patches", "phases"])
def test_a_forecast_follows_its_windows_units_and_ignores_its_batch(tokens):
    network = build_random_network(23, 9, patch=4, tokens=tokens, quantiles=5, shortcut=3).eval()
    window = torch.randn(4, 23).double()
    actual = network(window)
    assert actual.shape == (4, 9, 5) and (actual.diff() >= 0).all()
    assert_close(network(window[2:3]), actual[2:3])
    assert_close(network(1000 * window - 7), 1000 * actual - 7, rtol=1e-4, atol=0.05)
    assert_close(network(torch.full((1, 23), 5.0).double()).mean().item(), 5.0, rtol=0, atol=0.01)


def test_each_phase_continues_its_own_column():
    network = build_random_network(12, 8, patch=4, tokens="phases", positions="none")
    window, order = torch.randn(1, 3, 4).double(), [2, 0, 3, 1]
    actual = network(window[..., order].flatten(1)).view(2, 4)
    assert_close(actual, network(window.flatten(1)).view(2, 4)[:, order])


@pytest.mark.parametrize("name", ["mse", "mae", "spectral", "quantile"])
def test_losses_equal_their_formulas_and_skip_gaps(name):
    outputs = torch.randn(1, 4, 5 if name == "quantile" else 1, requires_grad=True)
    target = torch.tensor([[0.5, torch.nan, -1, 2]])
    error = np.nan_to_num((target[..., None] - outputs).detach().numpy()[0])
    expected = {
        "mse": (error**2).sum(),
        "mae": abs(error).sum(),
        "spectral": 4 * abs(np.fft.rfft(error[:, 0]) / 2).mean(),
        "quantile": (error * (np.array(QUANTILES) - (error < 0))).mean(1).sum(),
    }
    loss = compute_summed_loss(name, outputs, target)
    loss.backward()
    assert loss.item() == pytest.approx(expected[name], rel=1e-5)
    assert outputs.grad.isfinite().all() and not outputs.grad[0, 1].any()


series_with_gaps = st.lists(st.floats(-9, 9) | st.just(np.nan), max_size=25).map(
    lambda x: np.array([1, *x])
)


@given(st.lists(series_with_gaps, min_size=1, max_size=3), *[st.integers(1, 7)] * 5)
def test_windows_equal_a_plain_loop(series, window, horizon, season, stride, batch_size):
    panel = Panel(series, [(0, 1)] * len(series))
    stops, shape = panel.lengths - 1, WindowSpec(window, horizon, season, batch_size)
    windows = Windows.from_range(panel, np.ones_like(stops), stops, shape, stride=stride)
    expected = [
        (i, origin)
        for i, values in enumerate(series)
        for origin in reversed(range(stops[i] - 1, 0, -stride))
        if not np.isnan(values[: stops[i]][origin : origin + horizon]).all()
    ]
    assert list(zip(windows.series, windows.origins, strict=True)) == expected
    batches = windows.make_batches(np.random.default_rng(0))
    assert sorted(i for batch in batches for i in batch) == list(range(len(expected)))
    for position, (i, origin) in enumerate(expected):
        index, before = np.array([position]), series[i][:origin]
        filled = [next(x for x in before[n::-1] if not np.isnan(x)) for n in range(origin)]
        padding = filled[:season] * window
        assert windows.get_past(index, window)[0].tolist() == (padding + filled)[-window:]
        target = [*series[i][origin : stops[i]], *[np.nan] * horizon][:horizon]
        np.testing.assert_array_equal(windows.get_targets(index)[0], target)
        assert windows.count_targets(index) == np.isfinite(target).sum()


def build_splits(*all_values, season=1, **keys):
    series = [Series(str(index), values, None) for index, values in enumerate(all_values)]
    table = Table(series, None, season, TableOptions(), {})
    config = resolve_data_config(TableConfig(file="x", **keys), table)
    return split_series(align_series(table, None, config.horizon), config)


@given(st.integers(10, 3000), st.integers(1, 200), st.sampled_from([1, 7, 12, 52]))
def test_any_length_is_split_by_time_or_refused(rows, horizon, season):
    if rows < 2 * horizon:
        with pytest.raises(UserError, match=f"at least {2 * horizon} rows"):
            build_splits(np.arange(rows, dtype=float), season=season, horizon=horizon)
        return
    splits = build_splits(np.arange(rows, dtype=float), season=season, horizon=horizon)
    parts = (splits.train, splits.validation, splits.test)
    train, validation, test = (part.get_targets(np.arange(len(part))) for part in parts)
    assert np.nanmax(train) < np.nanmin(validation) <= np.nanmax(validation) < np.nanmin(test)
    assert np.nanmax(test) == rows - 1
    assert splits.scaler["0"][0] == np.nanmax(train) / 2


def test_series_too_short_to_split_are_left_out_of_the_backtest():
    splits = build_splits(np.arange(100.0), np.ones(1), np.arange(90.0), horizon=5)
    assert list(splits.scaler) == ["0", "2"]


@pytest.mark.parametrize("grows", [False, True])
def test_smoothing_continues_a_trend_and_a_season_across_gaps(grows):
    steps = torch.arange(82).double()
    values = 5 + 0.02 * steps + torch.tensor([0.3, -0.1, 0, -0.4, 0.2])[steps.long() % 5]
    values = values.exp() if grows else values
    past = values[None, :72].clone()
    past[0, :7] = past[0, 40] = torch.nan
    assert_close(forecast_by_smoothing(past, 10, 5)[0], values[72:], rtol=1e-6, atol=0)


def test_shrinkage_keeps_weight_on_a_method_that_is_nearly_the_best():
    errors = {"transformer": 1.1, "smoothing": 1, "naive": 3, "seasonal_naive": 3}
    forecasts = {name: np.full((1, 1), error) for name, error in errors.items()}
    zero = np.zeros((1, 1))
    arguments = Candidates(forecasts, {}, zero, zero, zero), zero, zero + 1, 10_000
    assert choose_weights(*arguments) == {"smoothing": 1}
    # Half of the weight that the errors alone give: 1.1**-4 / (1.1**-4 + 1) = 0.41.
    assert choose_weights(*arguments, max_confidence=0.5) == {"transformer": 0.2, "smoothing": 0.8}


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((1, 1, 3, 2), {"transformer": 0.5, "smoothing": 0.5}),
        ((1, 9, 3, 2), {"transformer": 1}),
        ((1, 1, 1.02, 2), {"naive": 1}),
        ((1, 1, 3, 0.9), {"seasonal_naive": 1}),
        ((1, 1.3, 1.12, 2), {"transformer": 1}),
        ((0, 0, 0, 0), {"naive": 1}),
    ],
)
def test_a_baseline_that_is_not_clearly_beaten_is_used(errors, expected):
    names = ("transformer", "smoothing", "naive", "seasonal_naive")
    forecasts = {name: np.full((1, 1), error) for name, error in zip(names, errors, strict=True)}
    zero = np.zeros((1, 1))
    assert (
        choose_weights(Candidates(forecasts, {}, zero, zero, zero), zero, zero + 1, 1) == expected
    )


def test_calibration_finds_the_normal_quantiles_of_each_step():
    errors = np.random.default_rng(0).normal(size=(20_000, 2)) * [1, 3]
    scale = calibrate_intervals(np.ones((20_000, 2, 4)), errors, row_count=20_000)
    np.testing.assert_allclose(scale, np.outer([1, 3], [1.2816, 1.96]), rtol=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"patch": 1}, "limit is 2,048"),
        ({"patch": 9000}, "longer than"),
        ({"width": 32768}, "head"),
    ],
)
def test_a_model_past_the_limits_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        ForecasterConfig(**keys).resolve_defaults(5000, 10_000, 1, 1000)


def test_resolving_defaults_leaves_the_config_unchanged():
    config = ForecasterConfig()
    assert config.resolve_defaults(64, 8, 1, 1000).patch == 8
    assert config == ForecasterConfig()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0, 4, 0] * 10, 1),
        ([0] * 40 + [4, 0] * 10, 2),  # not yet on sale
        ([4, 0] * 10 + [0] * 40, np.nan),  # discontinued
        ([1, 2, 3, 2, 0] * 8, np.nan),
        ([0, 0, -4, 1] * 10, np.nan),
        ([0] * 40, np.nan),
        ([9, 0] * 50 + [2, 0] * 150, 300 / 301),  # only the last 150 events count
    ],
)
def test_intermittent_mean(values, expected):
    np.testing.assert_equal(compute_intermittent_mean(np.array([values], float)), [[expected]])


def build_normal_forecast(*shape):
    zeros, half_widths = np.zeros(shape), np.abs(NORMAL_SCORES[[0, 1, 3, 4]])
    return Forecast(zeros, zeros, zeros[..., None] + half_widths, zeros[:, :1] - np.inf)


@given(st.floats(0.001, 0.999))
def test_any_quantile_of_a_normal_forecast_is_exact(level):
    actual = build_normal_forecast(1, 1).get_quantile(level).item()
    assert actual == pytest.approx(NormalDist().inv_cdf(level))


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
def test_interval_of_a_total_follows_the_correlation_of_the_errors(correlation):
    random, origins = np.random.default_rng(0), np.arange(2000).repeat(10)
    errors = random.normal(0, correlation**0.5, (2000, 1))[origins]
    errors += random.normal(0, (1 - correlation) ** 0.5, errors.shape)
    estimate, scale = calibrate_totals(build_normal_forecast(20_000, 1), errors, origins, 2000)
    intervals = Intervals(total_correlation=estimate, total_scale=scale)
    upper = sum_forecasts(build_normal_forecast(10, 1), intervals).get_bounds(80)[1].item()
    assert upper == pytest.approx(1.2816 * (10 + 90 * correlation) ** 0.5, rel=0.06)


def test_the_plotted_total_aligns_series_at_their_end():
    series = [Series("a", np.array([10.0, np.nan]), None), Series("b", np.arange(1.0, 4), None)]
    assert sum_series(series).values.tolist() == [1, 12, 3]


def test_date_ticks_are_not_adjacent_at_the_end_of_a_month():
    axes = Figure().subplots()
    axes.plot(np.array(["2012-12-24", "2013-01-04"], "datetime64[D]"), [0, 1])
    axes.xaxis.set_major_locator(SpacedDateLocator(minticks=3, maxticks=8))
    assert np.diff(axes.get_xticks()).tolist() == [2, 2, 3, 2]
