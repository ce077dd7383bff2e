"""Each optimized kernel against its plain formula."""

import itertools
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from heedful.transformer import kernels
from heedful.transformer.config import TransformerConfig
from heedful.transformer.kernels import IndexedAttention, compute_selected_logits, dispatch, sparse
from heedful.transformer.kernels.cross_entropy import _compute_plain_loss
from heedful.transformer.kernels.matmul import _should_use_onednn
from heedful.transformer.layers import FeedForward
from heedful.transformer.packing import Layout


def append_gradients(output, *inputs):
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, [x for x in inputs if x is not None], direction)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("shape", [(256, 64, 192), (256, 192, 64), (128, 100, 90)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_onednn_product(monkeypatch, shape, has_bias):
    monkeypatch.setattr(dispatch, "PREFER_ONEDNN", True)
    rows, inner, outer = shape
    x, w = torch.randn(rows, inner).requires_grad_(), torch.randn(outer, inner).requires_grad_()
    b = torch.randn(outer, requires_grad=True) if has_bias else None
    assert _should_use_onednn(x, outer)
    actual, expected = (append_gradients(f(x, w, b), x, w, b) for f in (kernels.linear, F.linear))
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_gelu_does_not_call_onednn(capfd):
    x, actual, compiled = torch.randn(37, 24, requires_grad=True), [], []
    for gelu in (kernels.GELU(), F.gelu):
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            actual.append(append_gradients(gelu(x), x))
        compiled.append("eltwise" in capfd.readouterr().out)
    assert compiled == [False, True] and actual[0][0].is_contiguous()
    assert_close(*actual)


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5])
def test_dropout_zeroes_a_fraction_p_and_preserves_the_mean(p):
    x = torch.ones(1001, 333, requires_grad=True)
    y = kernels.Dropout(p)(x)
    y.sum().backward()
    assert (y == 0).float().mean().item() == pytest.approx(p, abs=0.004)
    assert y.mean().item() == pytest.approx(1, abs=0.005)
    assert torch.equal(x.grad, y)
    assert torch.equal(kernels.Dropout(p).eval()(x), x)


@pytest.mark.parametrize("size", [5000, 5_000_000])
def test_dropout_is_seeded_and_its_masks_are_uncorrelated(size):
    x, dropout = torch.ones(size), kernels.Dropout(0.5)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first)
    slices = first[:5000], second[:5000], *first[2**21 :].split(2**21)
    for one, other in itertools.combinations(filter(len, slices), 2):
        assert (one[:5000] == other[:5000]).float().mean().item() == pytest.approx(0.5, abs=0.03)


def compute_plain_weights(q, k, mask):
    return (q @ k.mT / q.size(-1) ** 0.5).masked_fill(~mask, -torch.inf).softmax(-1)


@pytest.mark.parametrize(("queries", "keys"), [(5, 7), (1, 9), (1, 1), (3, 120), (20, 20)])
@pytest.mark.parametrize("width", [1, 4, 32])
@pytest.mark.parametrize("visible_fraction", [0.7, 1])
def test_attention(queries, keys, width, visible_fraction):
    shapes = ((6, 3, n, width) for n in (queries, keys, keys))
    q, k, v = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
    mask = torch.rand(6, 1, queries, keys) < visible_fraction
    mask[..., 0] = True
    actual, expected = kernels.attend(q, k, v, mask), compute_plain_weights(q, k, mask) @ v
    assert_close(append_gradients(actual, q, k, v), append_gradients(expected, q, k, v))


@pytest.mark.parametrize("width", [4, 32])
def test_attention_with_dropout(width, monkeypatch):
    q, k, v = (torch.randn(6, 3, n, width, requires_grad=True) for n in (5, 7, 7))
    mask, dropout_mask = (
        torch.ones(6, 1, 1, 7, dtype=torch.bool),
        2.0 * (torch.rand(6, 3, 5, 7) < 0.5),
    )
    monkeypatch.setattr(
        kernels.attention, "sample_dropout_mask", lambda x, p: dropout_mask.flatten(0, 1).mT
    )
    actual, expected = (
        kernels.attend(q, k, v, mask, 0.5),
        compute_plain_weights(q, k, mask) * dropout_mask @ v,
    )
    assert_close(append_gradients(actual, q, k, v), append_gradients(expected, q, k, v))


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 30), st.sampled_from([1, 3, 32]))
def test_indexed_attention_equals_attention_over_gathered_rows(rows, heads, keys, width):
    key, value, query = (
        torch.randn(50, width),
        torch.randn(50, width),
        torch.randn(rows, heads * width),
    )
    indices, mask = torch.randint(50, (rows, heads, keys)), torch.rand(rows, 1, 1, keys) < 0.7
    mask[..., 0] = True
    expected = (
        compute_plain_weights(query.view(rows, heads, 1, width), key[indices], mask)
        @ value[indices]
    )
    index = IndexedAttention(indices, mask)
    assert torch.equal(index.gather(key), key[indices])
    for _ in range(2):  # the second call reuses the sparse mask
        assert_close(index.attend(query, key, value), expected.flatten(1))


@given(st.integers(1, 40), st.integers(0, 30))
def test_selected_logits(rows, count):
    x, weight, tokens = torch.randn(rows, 7), torch.randn(30, 7), torch.randint(30, (rows, count))
    bias = torch.randn(rows, count).masked_fill(tokens < 5, -torch.inf)
    assert_close(
        compute_selected_logits(x, weight, tokens, bias),
        (weight[tokens] * x[:, None]).sum(2) + bias,
    )


@pytest.mark.parametrize("shape", [(3, 9), (301, 5231), (2, 200_000)])
def test_log_sum_exp(shape):
    logits = torch.randn(shape) * 9 + torch.randn(shape[0], 1) * 200  # exp would overflow
    logits[:, ::3] = -torch.inf
    assert_close(kernels.log_sum_exp(logits), logits.logsumexp(1))


@pytest.mark.parametrize("width", [9, 250, 2048, 5231])
@pytest.mark.parametrize("members", [1, 5])
def test_grouped_top_k(width, members):
    scores = torch.randn(400, width, dtype=torch.float64)
    scores[::2, -1] += 4  # in the last block, which may be short
    rows = torch.randperm(400)[: 70 * members].view(70, members)
    row_offsets = torch.randn(rows.shape, dtype=torch.float64)
    row_offsets[::3, 1:] = -torch.inf
    expected = (scores[rows] + row_offsets[..., None]).flatten(1).topk(3)
    assert_close(tuple(kernels.grouped_top_k(scores, rows, row_offsets, 3)), tuple(expected))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("smoothing", "views", "consistency"), [(0, 1, 0), (0.1, 1, 0), (0.1, 2, 1.5)]
)
@pytest.mark.parametrize("token_count", [50, 2100], ids=["blocked", "tiled"])
def test_output_loss(has_bias, smoothing, views, consistency, token_count):
    h = torch.randn(views, 1300, 16).requires_grad_()
    w = torch.randn(token_count, 16).requires_grad_()
    b = torch.randn(token_count, requires_grad=True) if has_bias else None
    labels = torch.randint(token_count, (1300,)) * (torch.rand(1300) > 0.1)
    assert kernels.should_tile(h, w) == (token_count > 50)
    logits = F.linear(h, w, b)
    expected = F.cross_entropy(
        logits.flatten(0, 1),
        labels.repeat(views),
        ignore_index=0,
        reduction="sum",
        label_smoothing=smoothing,
    )
    divergence = -(logits.softmax(-1).mean(0).detach() * logits.log_softmax(-1))[
        :, labels != 0
    ].sum()
    expected = (expected + consistency * (divergence - divergence.detach())) / views
    expected = append_gradients(expected, h, w, b)
    for compute_loss in (kernels.compute_output_loss, _compute_plain_loss):
        actual = compute_loss(h, w, b, labels, smoothing, consistency)
        assert_close(append_gradients(actual, h, w, b), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(("smoothing", "views", "consistency"), [(0, 1, 0), (0.1, 2, 1.5)])
def test_output_loss_ignores_improbable_tokens_in_its_gradient(smoothing, views, consistency):
    h, w = torch.randn(views, 1100, 16).double(), torch.randn(200, 16).double()
    b, labels = torch.randn(200).double(), torch.randint(110, (1100,))
    b[100:] -= 50  # no row keeps these tokens, but some are labels
    logits = F.linear(h.requires_grad_(), w.requires_grad_(), b.requires_grad_())
    p = logits.detach().softmax(2)
    p = F.normalize(p * (p >= 0.01 * p.amax(2, keepdim=True)), 1, dim=2)
    d_logits = p - (1 - smoothing) * F.one_hot(labels, 200) - smoothing / 200
    d_logits = (d_logits + consistency * (p - p.mean(0))) * (labels != 0)[:, None] / views
    expected = torch.autograd.grad(logits, [h, w, b], d_logits)
    for compute_loss in (kernels.compute_output_loss, _compute_plain_loss):
        loss = compute_loss(h, w, b, labels, smoothing, consistency, 0.01)
        assert_close(loss, _compute_plain_loss(h, w, b, labels, smoothing, consistency))
        for _ in range(2):  # a repeated backward pass gives the same gradients
            actual = torch.autograd.grad(loss, [h, w, b], retain_graph=True)
            assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_output_loss_with_a_frozen_weight():
    h, w = torch.randn(1, 9, 4).requires_grad_(), torch.randn(20, 4)
    actual, expected = (
        append_gradients(compute_loss(h, w, None, torch.arange(9), 0.1, 0), h)
        for compute_loss in (kernels.compute_output_loss, _compute_plain_loss)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("scale", [1, 100], ids=["finite", "overflow"])
def test_tiled_output_loss_with_a_frozen_weight(scale):
    h, w = (scale * torch.randn(1, 300, 4)).requires_grad_(), torch.randn(2100, 4)
    actual, expected = (
        append_gradients(compute_loss(h, w, None, torch.arange(300), 0.1, 0), h)
        for compute_loss in (kernels.compute_output_loss, _compute_plain_loss)
    )
    assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("uses_onednn", {False, torch.backends.mkldnn.is_available()})
@pytest.mark.parametrize(
    ("row_count", "token_count", "k", "bias_scale"),
    [(256, 2048, 1, None), (97, 5003, 5, 1), (640, 2063, 200, 300)],
)
@torch.no_grad()
def test_top_logits(row_count, token_count, k, bias_scale, uses_onednn, monkeypatch):
    monkeypatch.setattr(dispatch, "PREFER_ONEDNN", uses_onednn)
    x, w = torch.randn(row_count, 32), torch.randn(token_count, 32)
    b = bias_scale and bias_scale * torch.randn(token_count)
    expected = F.linear(x, w, b)
    logits, tokens, log_normalizer = kernels.compute_top_logits(x, w, b, k, normalize=True)
    assert tokens[:, :16].eq(torch.arange(16)).all()
    assert_close(logits, expected.gather(1, tokens), atol=1e-4, rtol=1e-5)
    assert_close(logits[:, 5:].topk(k)[0], expected[:, 5:].topk(k)[0], atol=1e-4, rtol=1e-5)
    assert_close(log_normalizer, expected.logsumexp(1))


@pytest.fixture
def sparse_feed_forward(monkeypatch):
    """A feed-forward layer in which about 5% of the activations are nonzero, and its input."""
    monkeypatch.setattr(sparse, "CPU_HAS_FAST_SPARSE", True)
    monkeypatch.setattr(sparse, "MIN_TRAINING_WIDTH", 8)
    layer = FeedForward(TransformerConfig(width=8, feedforward=64, bias=True))
    x = torch.randn(30, 8)
    torch.nn.init.constant_(layer.up_projection.bias, -1.0)
    x[-1] = 0  # a row without any activation
    return layer, x.requires_grad_()


def test_sparse_feed_forward(sparse_feed_forward):
    layer, x = sparse_feed_forward
    inputs = [x, *layer.parameters()]

    def compute_plain_output(x):
        return layer.down_projection(layer.up_projection(x).relu())

    def compute_second_derivatives(output):
        gradients = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in gradients), inputs)

    with patch.object(layer.down_projection, "forward", side_effect=AssertionError):
        actual = append_gradients(layer(x), *inputs), compute_second_derivatives(layer(x))
    assert_close(actual[0], append_gradients(compute_plain_output(x), *inputs))
    expected = compute_second_derivatives(compute_plain_output(x))
    assert_close(actual[1], expected, atol=1e-3, rtol=1e-4)


def test_sparse_feed_forward_does_not_skip_hooks(sparse_feed_forward):
    layer, x = sparse_feed_forward
    expected = 2 * layer(x)
    layer.down_projection.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_close(layer(x), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_output_loss_keeps_small_gradients_in_16_bits(dtype):
    h, w = torch.randn(1, 64, 16).requires_grad_(), (0.1 * torch.randn(200, 16)).requires_grad_()
    labels = torch.randint(1, 200, (64,))
    fp32_gradients = torch.autograd.grad(
        kernels.compute_output_loss(h, w, None, labels, 0.1), [h, w]
    )
    with torch.autocast("cpu", dtype):
        loss = kernels.compute_output_loss(h, w, None, labels, 0.1) * 1e-9
    for actual, expected in zip(torch.autograd.grad(loss, [h, w]), fp32_gradients, strict=True):
        assert (actual * 1e9 - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("columns", "k"), [(8000, 1), (40000, 10), (1001, 3), (64, 10), (1500, 10)]
)
@pytest.mark.parametrize("rows", [7, 70])
def test_top_k(rows, columns, k):
    scores = torch.randn(rows, columns)
    assert_close(tuple(kernels.top_k(scores, k)), tuple(scores.topk(k)))


@given(st.lists(st.integers(0, 60), min_size=1, max_size=9).filter(any))
def test_packing_gathers_tokens_and_their_gradients(lengths):
    present = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    with patch.object(dispatch, "CPU_HAS_BF16", True):  # so that there are unused rows
        layout = Layout.of(present)
    x = torch.randn(*present.shape, 3, requires_grad=True)
    packed, tokens = layout.pack(x), sum(lengths)
    assert torch.equal(packed[:tokens], x[present])
    assert not packed[tokens:].any()
    assert layout.positions[:tokens].tolist() == [i for n in lengths for i in range(n)]
    assert_close(
        append_gradients(layout.pad(packed), x), append_gradients(x * present[..., None], x)
    )


@pytest.mark.parametrize("instruction", ["bf16", "avx512_bf16", "amx_bf16"])
def test_fast_bf16_requires_both_the_instructions_and_onednn(instruction):
    assert dispatch.has_fast_bf16({instruction: True}, has_onednn=True)
    assert not dispatch.has_fast_bf16({instruction: True}, has_onednn=False)
    assert not dispatch.has_fast_bf16({instruction: False}, has_onednn=True)


@pytest.mark.slow
def test_the_sparse_kernel_neither_warns_nor_changes_the_warning_filters():
    """torch warns once per process, so this needs a new one."""
    program = """
import warnings, torch
warnings.simplefilter("error")
filters = list(warnings.filters)
from heedful.transformer.kernels import compute_selected_logits
x = torch.ones(9, 2)
compute_selected_logits(x, x, x.long(), x)
assert warnings.filters == filters
"""
    subprocess.run([sys.executable, "-c", program], check=True)
