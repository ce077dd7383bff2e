"""`torch.func`, second derivatives and `torch.export`, on each kernel."""

import pytest
import torch
from helpers import build_small_model, sentences
from torch import nn
from torch.testing import assert_close

from heedful import Forecaster
from heedful.transformer.kernels import attend, compute_output_loss, dispatch


@pytest.fixture(autouse=True)
def prefer_onednn(monkeypatch):
    monkeypatch.setattr(dispatch, "PREFER_ONEDNN", torch.backends.mkldnn.is_available())


def build_case(name):
    """Return a network and its inputs. The feed-forward layers are large enough for oneDNN."""
    options = {"feedforward": 1024, "activation": "gelu", "encoder_layers": 1, "dropout": 0}
    if name == "forecaster":
        network = Forecaster(16, 2, patch=2, **options)
        nn.init.normal_(network.head.weight, std=0.1)
        return network, (torch.randn(8, 16),)
    options |= {"positions": "relative" if name == "score_bias" else "rotary", "decoder_layers": 1}
    lengths = (100, 7) if name == "long" else (20, 3, 17, 20)
    return build_small_model(**options), (sentences(*lengths), sentences(*lengths[::-1]))


@pytest.mark.parametrize("name", ["short", "long", "score_bias", "forecaster"])
def test_first_and_second_derivatives_equal_those_of_torch_func(name):
    network, inputs = build_case(name)
    parameters = dict(network.named_parameters())

    def compute_loss(parameters):
        return torch.func.functional_call(network, parameters, inputs).square().mean()

    def compute_penalty(parameters):
        gradients = torch.func.grad(compute_loss)(parameters)
        return sum(gradient.square().sum() for gradient in gradients.values()), gradients

    actual_second, actual_first = torch.func.grad(compute_penalty, has_aux=True)(parameters)
    first = torch.autograd.grad(compute_loss(parameters), [*parameters.values()], create_graph=True)
    second = torch.autograd.grad(sum(x.square().sum() for x in first), [*parameters.values()])
    assert_close(tuple(actual_first.values()), first, atol=1e-4, rtol=1e-3)
    assert_close(tuple(actual_second.values()), second, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("batch_size", [1, 8])  # the fused kernel, and the short one
def test_second_derivatives_of_attention_equal_finite_differences(dropout, batch_size):
    inputs = [torch.randn(batch_size, 2, 3, 2).double().requires_grad_() for _ in range(3)]
    mask = torch.ones(1, 1, 3, 3, dtype=torch.bool).tril()

    def attend_seeded(*inputs):
        torch.default_generator.manual_seed(1)
        return attend(*inputs, mask, dropout)

    first_gradients = [
        torch.autograd.grad(attend_seeded(*inputs).square().sum(), inputs, create_graph=flag)
        for flag in (False, True)
    ]
    assert_close(*first_gradients)
    assert torch.autograd.gradgradcheck(attend_seeded, inputs, fast_mode=True)


def test_second_derivatives_of_the_loss_with_tied_embeddings_equal_cross_entropy():
    weight, labels = torch.randn(6, 3).double().requires_grad_(), torch.tensor([2, 0, 5, 1])

    def compute_plain_loss(weight):
        logits = weight[:4] @ weight.T
        return nn.CrossEntropyLoss(ignore_index=0, reduction="sum", label_smoothing=0.1)(
            logits, labels
        )

    def compute_fused_loss(weight):
        return compute_output_loss(weight[None, :4], weight, None, labels, 0.1)

    expected = torch.autograd.functional.hessian(compute_plain_loss, weight)
    assert_close(torch.autograd.functional.hessian(compute_fused_loss, weight), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["score_bias", "forecaster"])
def test_an_exported_program_accepts_other_shapes_and_padding(name):
    network, inputs = build_case(name)
    dynamic = torch.export.Dim.DYNAMIC
    shapes = [{0: dynamic} if name == "forecaster" else {0: dynamic, 1: dynamic} for _ in inputs]
    program = torch.export.export(network.eval(), inputs, dynamic_shapes=shapes).module()
    other_inputs = [torch.randn(3, 16)]
    if name != "forecaster":
        other_inputs = [sentences(2, 6, 4), sentences(7, 1, 3)]
    assert_close(program(*other_inputs), network(*other_inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_decoder_block_compiles_without_graph_breaks():
    network, inputs = build_case("short")
    expected, block = network(*inputs), network.decoder.blocks[0]
    block.forward = torch.compile(block.forward, fullgraph=True, backend="eager")
    assert_close(network(*inputs), expected, atol=1e-4, rtol=1e-4)
