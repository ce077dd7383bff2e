"""The translator against `torch.nn.Transformer`, and its invariants."""

import math
from typing import get_args

import pytest
import torch
from helpers import build_small_model, sentences
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from heedful.transformer.attention import record_attention
from heedful.transformer.config import Positions
from heedful.transformer.positions import Sinusoidal, apply_rotary
from heedful.transformer.translator import PAD

POSITIONS = get_args(Positions)


def test_rotary_pairs_feature_i_with_i_plus_half_the_head_width():
    rotated = apply_rotary(torch.tensor([[[1.0, 0, 0, 2]]]), torch.tensor([3]))
    expected = [math.cos(3), -2 * math.sin(0.03), math.sin(3), 2 * math.cos(0.03)]
    assert rotated.flatten().tolist() == pytest.approx(expected, abs=1e-6)


def match_parameters(model, reference):
    """Yield each stack parameter of `model`, with the matching tensor and rows of `reference`."""
    width = model.embedding.embedding_dim
    for actual_module, reference_module in (
        (model.encoder, reference.encoder),
        (model.decoder, reference.decoder),
    ):
        modules = [(actual_module.norm, reference_module.norm, "", slice(None))]
        for block, layer in zip(actual_module.blocks, reference_module.layers, strict=True):
            unsplit_pairs = [
                (block.self_attention.output, layer.self_attn.out_proj),
                (block.feed_forward.up_projection, layer.linear1),
                (block.feed_forward.down_projection, layer.linear2),
                (block.self_attention_residual.norm, layer.norm1),
                (
                    block.feed_forward_residual.norm,
                    layer.norm3 if block.cross_attention_residual else layer.norm2,
                ),
            ]
            modules.append(
                (block.self_attention.query_key_value, layer.self_attn, "in_proj_", slice(None))
            )
            if cross := block.cross_attention:
                unsplit_pairs += [
                    (cross.output, layer.multihead_attn.out_proj),
                    (block.cross_attention_residual.norm, layer.norm2),
                ]
                modules.append((cross.query, layer.multihead_attn, "in_proj_", slice(width)))
                modules.append(
                    (cross.key_value, layer.multihead_attn, "in_proj_", slice(width, None))
                )
            modules += [(a, b, "", slice(None)) for a, b in unsplit_pairs]
        for module, other, prefix, rows in modules:
            for name, parameter in module.named_parameters():
                yield parameter, getattr(other, prefix + name), rows


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("norm", ["pre", "post"])
@pytest.mark.parametrize(("activation", "bias"), [("relu", True), ("gelu", False)])
@pytest.mark.parametrize("max_length", [7, 110])
def test_outputs_and_gradients_equal_torchs_transformer(norm, activation, bias, max_length):
    model = build_small_model(norm=norm, activation=activation, bias=bias).double()
    reference = nn.Transformer(
        16, 4, 2, 2, 24, 0, activation, batch_first=True, norm_first=norm == "pre", bias=bias
    ).double()
    pairs = list(match_parameters(model, reference))
    assert len(pairs) == len([*model.encoder.parameters(), *model.decoder.parameters()])
    for actual_module, reference_module, rows in pairs:
        reference_module.detach()[rows] = actual_module.detach().normal_(std=0.3)

    source, target = sentences(max_length, 3, 1, 40), sentences(2, max_length, 5, 30)

    def embed_tokens(tokens):
        return model.embedding(tokens) * 4 + Sinusoidal(16)(torch.arange(tokens.size(1)))

    hidden = reference(
        embed_tokens(source),
        embed_tokens(target),
        tgt_mask=torch.ones(target.size(1), target.size(1), dtype=torch.bool).triu(1),
        src_key_padding_mask=source == PAD,
        tgt_key_padding_mask=target == PAD,
        memory_key_padding_mask=source == PAD,
    )
    expected, actual = model.output(hidden)[target != PAD], model(source, target)[target != PAD]
    assert_close(actual, expected)

    direction = torch.randn_like(actual)
    expected.backward(direction)
    embedding = model.embedding.weight.grad
    model.zero_grad()
    actual.backward(direction)
    assert_close(model.embedding.weight.grad, embedding)
    for actual_module, reference_module, rows in pairs:
        assert_close(actual_module.grad, reference_module.grad[rows])


def test_sinusoids_equal_the_formula():
    table = Sinusoidal(6)(torch.arange(50))
    assert table[37, 2].item() == pytest.approx(math.sin(37 / 10000 ** (2 / 6)), abs=1e-5)
    assert table[37, 5].item() == pytest.approx(math.cos(37 / 10000 ** (4 / 6)), abs=1e-5)


def test_rotary_scores_depend_on_distance_alone():
    query, key = torch.randn(2, 1, 1, 8)

    def compute_score(i, j):
        return (
            (apply_rotary(query, torch.tensor([i])) * apply_rotary(key, torch.tensor([j])))
            .sum()
            .item()
        )

    assert compute_score(3, 1) == pytest.approx(compute_score(12, 10), abs=1e-5)
    assert compute_score(3, 1) != pytest.approx(compute_score(3, 2), abs=1e-3)


@pytest.mark.parametrize("positions", POSITIONS)
@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=2, max_size=6))
def test_a_sentence_gives_the_same_logits_alone_and_in_any_batch(positions, lengths):
    model = build_small_model(positions=positions)
    source, target = (sentences(*side) for side in zip(*lengths, strict=True))
    s, t = lengths[-1]
    unbatched = model(source[-1:, :s], target[-1:, :t])
    assert_close(model(source, target)[-1:, :t], unbatched, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("positions", POSITIONS)
def test_a_later_target_token_changes_no_earlier_output(positions):
    model, source, target = build_small_model(positions=positions), sentences(5), sentences(6)
    changed = target.clone()
    changed[0, 3] = 5 + (target[0, 3] + 1) % 25
    before, after = model(source, target)[0], model(source, changed)[0]
    assert torch.equal(before[:3], after[:3])
    assert not torch.allclose(before[4], after[4])


@pytest.mark.parametrize("positions", POSITIONS)
def test_source_order_matters_only_with_positions(positions):
    model, source, target = (
        build_small_model(positions=positions),
        torch.arange(5, 11)[None],
        sentences(4),
    )
    same = torch.allclose(model(source, target), model(source.roll(1, 1), target), atol=1e-5)
    assert same == (positions == "none")


@pytest.mark.parametrize("max_length", [0, 4, 120])
def test_an_empty_source_gives_finite_logits_and_gradients(max_length):
    model, source = build_small_model(), sentences(0, max(max_length, 1)) * bool(max_length)
    logits = model(source, sentences(3, 3))
    logits.sum().backward()
    assert logits.isfinite().all()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_dropout_reaches_attention():
    model, source, target = build_small_model(attention_dropout=0.5), sentences(5), sentences(5)
    assert not torch.equal(model(source, target), model(source, target))
    assert torch.equal(model.eval()(source, target), model(source, target))


def test_recorded_weights_are_masked_distributions():
    model = build_small_model()
    with record_attention(model) as weights:
        model(sentences(5, 2), sentences(4, 4))
    assert len(weights) == 6
    for name, matrix in weights.items():
        assert_close(matrix.sum(-1), torch.ones(matrix.shape[:-1]))
        causal = name.startswith("decoder") and "self" in name
        assert not (matrix.triu(1) if causal else matrix[1, ..., 2:]).any()


@pytest.mark.parametrize(
    "invalid_options",
    [
        {"heads": 3},
        {"norm": "Pre"},
        {"positions": "rope"},
        {"kv_heads": 3},
        {"kv_heads": 0},
        {"head_width": 5, "positions": "rotary"},
        {"relative_max_distance": 16},
        {"norm_eps": -1},
        {"decoder": "both"},
    ],
)
def test_an_invalid_option_is_refused(invalid_options):
    with pytest.raises(ValueError, match=str(next(iter(invalid_options.values())))):
        build_small_model(**invalid_options)
