"""Each architecture option against a direct implementation of its formula, and with the cache."""

import math
from dataclasses import asdict

import pytest
import torch
from helpers import build_small_model, sentences
from torch import nn
from torch.testing import assert_close

from heedful import Forecaster
from heedful.decoding.incremental import IncrementalDecoder
from heedful.transformer.positions import ALiBi
from heedful.transformer.translator import END, PAD, START

OPTIONS = [
    {},
    {"norm": "post", "positions": "learned", "bias": True},
    {"norm_type": "rms", "positions": "none"},
    {"norm_type": "rms", "norm_eps": 0.1, "norm": "post", "bias": True},
    {"activation": "silu", "norm_eps": 0.1},
    {"activation": "swiglu", "bias": True},
    {"activation": "geglu"},
    {"activation": "geglu", "gelu_approximation": "tanh"},
    {"kv_heads": 2},
    {"kv_heads": 1, "positions": "rotary", "rotary_base": 50},
    {"qk_norm": True, "positions": "rotary"},
    {"heads": 3, "head_width": 6, "attention_scale": 1},
    {"positions": "alibi"},
    {"positions": "relative", "relative_buckets": 8, "relative_max_distance": 11},
    {"positions": "relative", "kv_heads": 2, "qk_norm": True, "attention_scale": 0.7},
]
for_each_option = pytest.mark.parametrize("options", OPTIONS, ids=str)


class ReferenceStack:
    """A stack for one unpadded sequence, written from the papers with a loop over heads."""

    def __init__(self, stack, config, causal=False):
        self.stack, self.config, self.causal = stack, config, causal
        self.head_width = config.head_width or config.width // config.heads

    def normalize(self, norm, x, rms=False):
        if not rms and self.config.norm_type == "layer":
            x = x - x.mean(1, keepdim=True)
        x = norm.weight * x / (x.square().mean(1, keepdim=True) + self.config.norm_eps).sqrt()
        return x if getattr(norm, "bias", None) is None else x + norm.bias

    def rotate_pairs(self, x):
        half = self.head_width // 2
        frequencies = self.config.rotary_base ** -(torch.arange(half) / half)
        rotations = torch.exp(1j * torch.arange(len(x))[:, None] * frequencies)
        rotated = torch.complex(x[:, :half], x[:, half:]) * rotations
        return torch.cat([rotated.real, rotated.imag], 1)

    def find_bucket(self, query_position, key_position):
        count = self.config.relative_buckets // (1 if self.causal else 2)
        exact, distance = count // 2, abs(query_position - key_position)
        ratio = self.config.relative_max_distance / exact
        starts = [exact * ratio ** (i / (count - exact)) for i in range(count - exact)]
        bucket = sum(start <= distance for start in [*range(exact), *starts]) - 1
        return bucket + count * (key_position > query_position and not self.causal)

    def compute_bias(self, head, length):
        positions = torch.arange(length)
        if self.config.positions == "alibi":
            slope = 2 ** (-8 * (head + 1) / self.config.heads)
            return -slope * (positions[:, None] - positions).abs()
        if self.config.positions == "relative":
            buckets = [[self.find_bucket(i, j) for j in range(length)] for i in range(length)]
            return self.stack.position_bias.embedding.weight[torch.tensor(buckets), head]
        return 0

    def compute_attention(self, layer, x, encoded=None):
        config, is_self = self.config, encoded is None
        if is_self:
            vectors = layer.query_key_value(x).split(self.head_width, 1)
        else:
            vectors = layer.query(x).split(self.head_width, 1)
            vectors += layer.key_value(encoded).split(self.head_width, 1)
        kv_heads, outputs = config.kv_heads or config.heads, []
        for head in range(config.heads):
            key_index = config.heads + head * kv_heads // config.heads
            query, key, value = vectors[head], vectors[key_index], vectors[key_index + kv_heads]
            if config.qk_norm:
                query = self.normalize(layer.query_norm, query, rms=True)
                key = self.normalize(layer.key_norm, key, rms=True)
            if is_self and config.positions == "rotary":
                query, key = self.rotate_pairs(query), self.rotate_pairs(key)
            scores = query @ key.T * (config.attention_scale or self.head_width**-0.5)
            if is_self:
                scores = scores + self.compute_bias(head, len(x))
            if is_self and self.causal:
                scores = scores + torch.full_like(scores, -math.inf).triu(1)
            outputs.append(scores.softmax(1) @ value)
        return layer.output(torch.cat(outputs, 1))

    def compute_feed_forward(self, layer, x):
        activation, up = self.config.activation, layer.up_projection(x)
        z = layer.gate_projection(x) if activation.endswith("glu") else up
        if activation == "relu":
            gate = z > 0
        elif activation in ("silu", "swiglu"):
            gate = z.sigmoid()
        elif self.config.gelu_approximation == "tanh":
            gate = (1 + (math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)).tanh()) / 2
        else:
            gate = (1 + (z / math.sqrt(2)).erf()) / 2
        return layer.down_projection(z * gate * (up if activation.endswith("glu") else 1))

    def __call__(self, x, encoded=None):
        if self.config.positions in ("sinusoidal", "learned"):
            x = x + self.stack.positions(torch.arange(len(x)))
        for block in self.stack.blocks:
            for name, compute, *arguments in (
                ("self_attention", self.compute_attention),
                ("cross_attention", self.compute_attention, encoded),
                ("feed_forward", self.compute_feed_forward),
            ):
                if layer := getattr(block, name):
                    norm = getattr(block, f"{name}_residual").norm
                    if self.config.norm == "pre":
                        x = x + compute(layer, self.normalize(norm, x), *arguments)
                    else:
                        x = self.normalize(norm, x + compute(layer, x, *arguments))
        return self.normalize(self.stack.norm, x)


def randomize_parameters(model):
    for parameter in model.double().parameters():
        nn.init.normal_(parameter, std=0.4)
    return model


def assert_outputs_and_gradients_close(model, actual, expected):
    direction = torch.randn_like(actual)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(x, [*model.parameters()], direction, materialize_grads=True)
        for x in (actual, expected)
    )
    assert_close((actual, actual_gradients), (expected, expected_gradients), atol=1e-5, rtol=1e-4)


@for_each_option
@pytest.mark.parametrize("decoder", ["stepwise", "parallel"])
def test_a_translator_equals_the_formula(options, decoder):
    model = randomize_parameters(build_small_model(decoder=decoder, **options))
    assert options.items() <= asdict(model.config).items()
    sources, targets = sentences(9, 14, 1, 3, 2, 2), sentences(13, 2, 5, 15, 1, 1)
    source, target = (model.embedding(x[0, x[0] != PAD]) * 4 for x in (sources, targets))
    encoded = ReferenceStack(model.encoder, model.config)(source)
    hidden = ReferenceStack(model.decoder, model.config, decoder == "stepwise")(target, encoded)
    assert_outputs_and_gradients_close(model, model(sources, targets)[0, :13], model.output(hidden))


@for_each_option
def test_a_forecaster_equals_the_formula(options):
    model = Forecaster(24, 3, patch=2, normalize=False, width=16, dropout=0, **options)
    model, windows = randomize_parameters(model), torch.randn(5, 24).double()
    assert options.items() <= asdict(model.config).items()
    encoded = ReferenceStack(model.encoder, model.config)(model.embedding(windows[1].view(12, 2)))
    assert_outputs_and_gradients_close(
        model, model(windows)[1, :, 0], model.head(encoded.flatten())
    )


def test_alibi_slopes_for_a_head_count_that_is_not_a_power_of_two():
    assert ALiBi(6).slopes == [1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8]


class PositionAttention(nn.Module):
    """Scores depend on the absolute positions of query and key."""

    def forward(self, query, key, value, mask, query_positions, key_positions, score_bias=0):
        bias = (query_positions[:, None] - 2 * key_positions).sin() + score_bias
        return (query @ key.mT + bias).masked_fill(~mask, -1e9).softmax(-1) @ value


class IndexAttention(PositionAttention):
    """Derives the positions from the shapes."""

    def forward(self, query, key, value, mask):
        positions = torch.arange(query.size(2)), torch.arange(key.size(2))
        return super().forward(query, key, value, mask, *positions)


CUSTOM_ATTENTIONS = [
    {"attention": PositionAttention, "positions": "alibi", "kv_heads": 2},
    {"attention": IndexAttention},
]


@pytest.mark.parametrize("options", OPTIONS + CUSTOM_ATTENTIONS, ids=str)
@pytest.mark.parametrize("batch_size", [3, 30])  # 30 selects the sparse kernel
@torch.no_grad()
def test_cached_logits_equal_a_full_pass_after_reordering_and_removal(options, batch_size):
    model = randomize_parameters(build_small_model(**options)).eval()
    source = sentences(*[3, 1, 2] * (batch_size // 3))  # shorter than outputs, so the cache grows
    decoder = IncrementalDecoder(model, source, torch.full((batch_size,), 9), beam=2)
    prefixes = torch.full((batch_size, 2, 1), START)
    for position in range(6):
        active = torch.tensor([[True, position > 0]]).expand(len(prefixes), -1)
        step = decoder.run_step(prefixes[..., -1], active, normalize=True)
        sources = source[decoder.sentence_indices].repeat_interleave(2, 0)
        expected = model(sources, prefixes.flatten(0, 1))[active.flatten(), -1]
        assert_close(step.grid.pad(step.log_normalizer)[active], expected.logsumexp(1))
        expected[:, : END if position else END + 1] = -torch.inf
        assert_close(step.grid.pad(step.logits)[active], expected, atol=1e-5, rtol=1e-4)
        parents = torch.randint(2 if position else 1, prefixes.shape[:2])
        decoder.cache.reorder_hypotheses(parents)
        tokens = torch.randint(5, 30, (len(prefixes), 2, 1))
        prefixes = torch.cat([prefixes.take_along_dim(parents[..., None], 1), tokens], 2)
        if position == 2:
            prefixes = prefixes[decoder.remove_sentences(torch.arange(batch_size) == 0)]
    assert decoder.sentence_indices.tolist() == list(range(1, batch_size))


@pytest.mark.parametrize("options", [OPTIONS[-1], *CUSTOM_ATTENTIONS], ids=str)
def test_parallel_candidates_that_share_a_source_equal_separate_passes(options):
    model = randomize_parameters(build_small_model(decoder="parallel", **options))
    source, candidates = sentences(4, 2), sentences(3, 5, 4, 2, 6, 1)
    assert_close(model(source, candidates), model(source.repeat_interleave(3, 0), candidates))


@torch.no_grad()
def test_the_cache_size_is_proportional_to_kv_heads():
    def count_cached_values(kv_heads):
        model = build_small_model(kv_heads=kv_heads)
        decoder = IncrementalDecoder(model, sentences(5), torch.tensor([9]))
        decoder.run_step(torch.tensor([[START]]), torch.tensor([[True]]))
        return sum(x.numel() for x in [*decoder.cache.tables, *(x.key for x in decoder.key_values)])

    assert count_cached_values(4) == 4 * count_cached_values(1)
