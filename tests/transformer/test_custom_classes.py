"""Users' attention, norm, feed-forward and block classes."""

from pathlib import Path

import pytest
import torch
from helpers import QUICK, build_small_model
from torch import nn

import heedful
from heedful.errors import UserError
from heedful.tasks.networks import check_network
from heedful.transformer.attention import DotProduct
from heedful.transformer.blocks import Block

EXAMPLES = {
    "attention": "my_attention.LocalAttention",
    "norm_class": "my_block.DynamicTanh",
    "feedforward_class": "my_block.SquaredReLUFeedForward",
    "block_class": "my_block.ParallelBlock",
}


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs/examples")


class UnknownArgument(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()


class ReducingNorm(nn.Module):
    def forward(self, x):
        return x.mean(1, keepdim=True)


class UnmaskedAttention(nn.Module):
    def forward(self, query, key, value, mask):
        return (query @ key.mT).softmax(-1) @ value


class ShiftingBlock(Block):
    def forward(self, x, context):
        return super().forward(x + context.layout.pack(context.layout.pad(x).roll(1, 1)), context)


class RepeatingBlock(Block):
    def forward(self, x, context):
        return super().forward(super().forward(x, context), context)


class EncoderOnlyBlock(Block):
    def __init__(self, config, kind):
        super().__init__(config, "encoder")


def test_the_examples_train_load_decode_and_record_attention(train):
    overrides = [f"model.{key}={path}" for key, path in EXAMPLES.items()]
    run = train(*QUICK, "trainer.max_steps=2", "optimizer=muon", *overrides)
    with pytest.raises(UserError, match="--trust"):
        heedful.load(run)
    model = heedful.load(run, trust=True)
    class_names = {type(module).__name__ for module in model.network.modules()}
    assert {path.split(".")[1] for path in EXAMPLES.values()} <= class_names
    weights = model.attention("1 2 3 4 5")["encoder"][0]
    assert weights.shape == (1, 4, 6, 6)
    assert weights.triu(2).any() and not weights.triu(3).any()


def test_constructors_receive_the_arguments_that_they_name():
    kinds, layer_indices = [], []

    def build_attention(kind, head_width):
        kinds.append((kind, head_width))
        return DotProduct()

    def build_block(config, kind, layer_index):
        layer_indices.append(layer_index)
        return Block(config, kind)

    build_small_model(attention=build_attention, block_class=build_block, decoder_layers=1)
    assert kinds == [("encoder", 4), ("encoder", 4), ("decoder", 4), ("cross", 4)]
    assert layer_indices == [0, 1, 0]


@pytest.mark.parametrize(
    "options",
    [
        EXAMPLES,
        {"attention": "my_attention.CosineAttention"},
        {"norm_class": "torch.nn.RMSNorm"},
        {"block_class": f"{__name__}.RepeatingBlock"},
        {"block_class": f"{__name__}.ShiftingBlock", "decoder": "parallel"},
        {"block_class": f"{__name__}.EncoderOnlyBlock", "decoder": None},
    ],
)
def test_valid_classes_pass_the_check_and_the_random_state_is_unchanged(options):
    state = torch.get_rng_state()
    check_network({"width": 16, "decoder": "stepwise"} | options)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm_class": "math.sqrt"}, "model.norm_class=math.sqrt is not a subclass"),
        ({"feedforward_class": f"{__name__}.UnknownArgument"}, "'hidden_size'.*width, feedforward"),
        ({"norm_class": f"{__name__}.ReducingNorm"}, "ReducingNorm.forward must return"),
        ({"attention": f"{__name__}.UnmaskedAttention"}, "cached decoding differ"),
        ({"block_class": f"{__name__}.ShiftingBlock"}, "cached decoding differ"),
        ({"block_class": f"{__name__}.EncoderOnlyBlock"}, "0 CrossAttention layers"),
        ({"attention": "my_attention.CosineAttention", "positions": "alibi"}, "score_bias"),
        ({"heads": 3}, "model.heads=3 does not divide model.width=16"),
    ],
)
def test_an_invalid_class_is_refused_with_the_cause(options, message):
    with pytest.raises(UserError, match=message):
        check_network({"width": 16, "decoder": "stepwise"} | options)
