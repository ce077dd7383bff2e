"""The Chronos-2 network, and the kernels that its predictor uses."""

import json

import pytest
import torch
from torch import nn

from heedful.transformer.chronos import Chronos2, compute_quantile_loss
from heedful.transformer.kernels import Linear, dispatch, int8
from heedful.transformer.kernels.int8 import Int8Linear, quantize_linears
from heedful.transformer.kernels.sparse import SparseInputLinear

requires_int8 = pytest.mark.skipif(not int8.CPU_HAS_FAST_INT8, reason="requires oneDNN and AVX2")


@pytest.fixture
def network():
    return Chronos2(
        layers=2,
        patch_length=4,
        quantile_levels=(0.1, 0.5, 0.9),
        max_context_length=32,
        max_horizon=8,
        time_scale=32,
        width=16,
        heads=2,
        feedforward=24,
    ).eval()


def generate_inputs(variate_count):
    context, future = torch.randn(3, variate_count, 22), torch.randn(3, variate_count, 6)
    context[0, :, :9] = context[1, 0, 6:14] = future[:, 0] = torch.nan
    return context, future


@pytest.mark.parametrize("rounds_rows", [False, True])
@pytest.mark.parametrize("variate_count", [1, 3])
def test_output_does_not_depend_on_batch_or_padding(
    network, variate_count, rounds_rows, monkeypatch
):
    context, future = generate_inputs(variate_count)
    expected = network(context[:1, :, 9:], future[:1])
    monkeypatch.setattr(dispatch, "PREFER_ONEDNN", rounds_rows)
    torch.testing.assert_close(network(context, future)[:1], expected)


def test_output_does_not_depend_on_covariate_order(network):
    context, future = generate_inputs(3)
    order = [0, 2, 1]
    expected = network(context, future)[:, order]
    torch.testing.assert_close(network(context[:, order], future[:, order]), expected)


@pytest.mark.parametrize("variate_count", [1, 3])
def test_folding_preserves_output(network, variate_count):
    inputs = generate_inputs(variate_count)
    expected = network(*inputs)
    for block in network.blocks:
        block.variate_attention.fold()
    torch.testing.assert_close(network(*inputs), expected)


@pytest.mark.parametrize("uses_autocast", [False, True])
def test_every_parameter_has_a_finite_nonzero_gradient(network, uses_autocast):
    target = torch.randn(3, 6)
    target[0, 2] = torch.nan
    with torch.autocast("cpu", enabled=uses_autocast):
        loss = network.train().compute_loss(*generate_inputs(2), target)
    loss.backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


def test_options_rebuild_the_network(network):
    rebuilt = Chronos2(**json.loads(json.dumps(network.options))).eval()
    rebuilt.load_state_dict(network.state_dict())
    inputs = generate_inputs(2)
    assert torch.equal(rebuilt(*inputs), network(*inputs))


def test_quantile_loss_ignores_missing_targets():
    quantiles, levels = torch.tensor([[0.0, 3.0], [5.0, 6.0]]), (0.1, 0.8)
    loss = compute_quantile_loss(quantiles, torch.tensor([1.0, torch.nan]), levels)
    assert loss.item() == pytest.approx(2 * (0.1 * 1 + 0.2 * 2))
    assert compute_quantile_loss(quantiles, torch.full((2,), torch.nan), levels) == 0


@pytest.mark.parametrize("density", [0, 0.05, 0.9])
def test_sparse_product_equals_dense_product(density):
    x, weight = torch.randn(9, 64) * (torch.rand(9, 64) < density), torch.randn(24, 64)
    x[[0, 4, -1]] = 0
    torch.testing.assert_close(SparseInputLinear(weight)(x), x @ weight.T)


@requires_int8
def test_int8_product_is_accurate_in_each_row():
    layer = nn.Linear(96, 40)
    x = torch.randn(2, 4, 96) * torch.tensor([1e-4, 1, 1e4, 0])[:, None]
    quantized = Int8Linear(layer.weight, layer.bias)
    errors = (quantized(x) - layer(x)).norm(dim=2)
    assert (errors <= 0.03 * (layer(x) - layer.bias).norm(dim=2)).all()
    torch.testing.assert_close(quantized(x[0, 1]), quantized(x)[0, 1])


@requires_int8
def test_int8_product_does_not_saturate():
    x, weight = torch.ones(32, 256), torch.ones(16, 256)
    x[:, 0] = 0
    torch.testing.assert_close(Int8Linear(weight)(x), x @ weight.T)


@requires_int8
@pytest.mark.parametrize(
    ("has_fast_int8", "row_count", "expected_type"),
    [(True, 256, Int8Linear), (True, 1, Linear), (False, 256, Linear)],
)
def test_only_faster_layers_are_quantized(has_fast_int8, row_count, expected_type, monkeypatch):
    monkeypatch.setattr(int8, "CPU_HAS_FAST_INT8", has_fast_int8)
    module = nn.Sequential(Linear(8, 256), nn.Sequential(Linear(256, 512)))
    quantize_linears(module, row_count)
    assert (type(module[0]), type(module[1][0])) == (Linear, expected_type)
