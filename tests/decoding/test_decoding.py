"""Greedy search, sampling, beam search and mask-predict."""

import itertools
import math

import pytest
import torch
from helpers import build_small_model, sentences

from heedful import Translator
from heedful.decoding.beam import beam_search
from heedful.decoding.greedy import Sampling, greedy_search
from heedful.decoding.incremental import IncrementalDecoder, Shortlist
from heedful.decoding.mask_predict import mask_predict
from heedful.transformer.kernels import tiled_output
from heedful.transformer.translator import END, LENGTH_RANGE, PAD, START


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True, params=[False, True], ids=["exact_rows", "rounded_rows"])
def set_row_rounding(request, monkeypatch):
    monkeypatch.setattr("heedful.transformer.kernels.dispatch.CPU_HAS_BF16", request.param)
    monkeypatch.setattr("heedful.transformer.kernels.dispatch.PREFER_ONEDNN", False)


def build_variable_length_model(**options):
    """Build a random model whose outputs vary in length."""
    model = build_small_model(tie_embeddings=False, bias=True, **options)
    model.output.weight.mul_(3)
    model.output.bias[END] += 1.5
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [0, 1, 2])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    model = Translator(8, width=16, dropout=0, tie_embeddings=False)
    source = torch.tensor([[5, 6, 7, END], [7, END, 0, 0]])
    actual = beam_search(
        IncrementalDecoder(model, source, torch.tensor([3, 3]), beam=40), penalty, n_best=4
    )
    for row, best in zip(source, actual, strict=True):
        scored = []
        for n in (1, 2, 3):
            for tokens in itertools.product([5, 6, 7], repeat=n):
                log_p = model(row[None], torch.tensor([[START, *tokens]]))[0].log_softmax(-1)
                total = log_p[range(n + 1), [*tokens, END]].sum().item()
                scored.append((total / (n + 1) ** penalty, list(tokens)))
        expected = sorted(scored, reverse=True)[:4]
        assert [h.tokens for h in best] == [tokens for _, tokens in expected]
        assert [h.score for h in best] == pytest.approx([score for score, _ in expected], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("beam", [0, 1, 4])
@pytest.mark.parametrize("use_shortlist", [False, True])
def test_an_output_is_independent_of_its_batch_and_within_its_limit(beam, use_shortlist):
    model, lengths = build_variable_length_model().double(), torch.randint(1, 12, (70,))
    source, limits = sentences(*lengths.tolist()), lengths + 2
    shortlist = (
        Shortlist(torch.tensor([5, 6]), torch.randint(30, (30, 2))) if use_shortlist else None
    )

    def decode_rows(rows):
        decoder = IncrementalDecoder(model, source[rows], limits[rows], beam or 1, shortlist)
        return [
            h.tokens
            for h in ([b[0] for b in beam_search(decoder)] if beam else greedy_search(decoder))
        ]

    batched = decode_rows(slice(None))
    assert batched[::5] == [decode_rows(slice(i, i + 1))[0] for i in range(0, 70, 5)]
    assert len({len(tokens) for tokens in batched}) > 2
    for tokens, limit in zip(batched, limits, strict=True):
        assert 1 <= len(tokens) <= limit
        assert min(tokens) > END


@pytest.mark.parametrize("beam", [0, 4])
def test_a_tiled_output_projection_gives_the_same_hypotheses(beam, monkeypatch):
    model = Translator(2100, width=16, tie_embeddings=False, bias=True).double().eval()
    model.output.weight.mul_(5)
    model.output.bias[END] += 8
    source, limits = sentences(*range(1, 20)), torch.randint(1, 8, (19,))

    def decode_sentences(min_logit_count):
        monkeypatch.setattr(tiled_output, "MIN_LOGIT_COUNT", min_logit_count)
        decoder = IncrementalDecoder(model, source, limits, beam or 1)
        if not beam:
            return greedy_search(decoder)
        return [x for n_best in beam_search(decoder, n_best=beam) for x in n_best]

    actual, expected = decode_sentences(0), decode_sentences(math.inf)
    assert [x.tokens for x in actual] == [x.tokens for x in expected]
    assert [x.score for x in actual] == pytest.approx([x.score for x in expected], nan_ok=True)
    assert len({len(x.tokens) for x in actual}) > 2


def test_greedy_equals_a_beam_of_one_a_zero_margin_and_a_full_shortlist():
    model, source, limits = (
        build_variable_length_model(),
        sentences(*range(1, 20)),
        torch.full((19,), 8),
    )
    full_shortlist = Shortlist(torch.arange(30), torch.zeros(30, 1))
    expected = [h.tokens for h in greedy_search(IncrementalDecoder(model, source, limits))]
    assert [b[0].tokens for b in beam_search(IncrementalDecoder(model, source, limits))] == expected
    narrow = beam_search(IncrementalDecoder(model, source, limits, beam=4), margin=0)
    assert [b[0].tokens for b in narrow] == expected
    assert [
        h.tokens
        for h in greedy_search(IncrementalDecoder(model, source, limits, 1, full_shortlist))
    ] == expected


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.4, 0, 0.2, 0.3]),
        (Sampling(temperature=0.5), [1 / 30, 16 / 30, 0, 4 / 30, 9 / 30]),
        (Sampling(top_k=2), [0, 4 / 7, 0, 0, 3 / 7]),
        (Sampling(top_p=0.75), [0, 4 / 9, 0, 2 / 9, 3 / 9]),
        (Sampling(top_k=3, top_p=0.4), [0, 1, 0, 0, 0]),
    ],
)
def test_samples_follow_their_distribution(sampling, expected):
    count = 200_000
    logits = torch.tensor([0.1, 0.4, 0, 0.2, 0.3]).log().repeat(count, 1)
    samples = sampling.sample_columns(logits, torch.arange(count) / count)
    assert (samples[:, 0].bincount(minlength=5) / count).tolist() == pytest.approx(
        expected, abs=0.002
    )


@pytest.mark.slow
@pytest.mark.parametrize("top_p", [1e-9, 0.1, 0.6])
def test_top_p_equals_sorting_on_a_long_tail(top_p):
    logits, count = torch.randn(100), 50_000
    p, order = logits.softmax(0).sort(descending=True)
    p *= p.cumsum(0) - p < top_p
    samples = Sampling(top_p=top_p).sample_columns(logits.repeat(count, 1), torch.rand(count))
    actual = samples[:, 0].bincount(minlength=100)[order] / count
    assert torch.equal(actual > 0, p > 0)
    assert actual.tolist() == pytest.approx((p / p.sum()).tolist(), abs=0.01)


@pytest.mark.parametrize("rounds", [1, 3])
def test_mask_predict_outputs_the_given_length_and_is_independent_of_its_batch(rounds):
    model, source = build_small_model(decoder="parallel").double(), sentences(9, 3, 5)
    assert [len(b[0].tokens) for b in mask_predict(model, source, 50, 2, rounds, length=7)] == [
        7
    ] * 3
    batched = mask_predict(model, source, 50, 3, rounds)[1]
    (unbatched,) = mask_predict(model, source[1:2, :3], 50, 3, rounds)
    assert [h.tokens for h in batched] == [h.tokens for h in unbatched]
    assert all(min(h.tokens) > END for h in batched)


@pytest.mark.parametrize(("candidates", "rounds"), [(1, 1), (3, 1), (1, 3)])
def test_mask_predict_outputs_the_same_tokens_without_scores(candidates, rounds):
    model, source = build_small_model(decoder="parallel").eval(), sentences(*range(1, 20))
    expected, actual = (
        [
            [h.tokens for h in best]
            for best in mask_predict(model, source, 30, candidates, rounds, scored=scored)
        ]
        for scored in (True, False)
    )
    assert actual == expected


@pytest.mark.parametrize("rounds", [1, 3])
def test_a_parallel_shortlist_equals_masking_the_other_tokens(rounds):
    model, source = build_variable_length_model(decoder="parallel").double(), sentences(2, 7, 1, 4)
    shortlist = Shortlist(torch.tensor([END, 9, 6]), torch.randint(5, 30, (30, 2)))
    shortlist.aligned_tokens[0] = 0
    batched = mask_predict(model, source, 12, 3, rounds, shortlist=shortlist)
    bias = model.output.bias.clone()
    for sentence, actual in zip(source, batched, strict=True):
        allowed = [9, 6, *shortlist.aligned_tokens[sentence[sentence > 0]].flatten().tolist()]
        model.output.bias.fill_(-torch.inf)[allowed] = bias[allowed]
        (expected,) = mask_predict(model, sentence[None], 12, 3, rounds)
        assert [h.tokens for h in actual] == [h.tokens for h in expected]
        assert [h.score for h in actual] == pytest.approx([h.score for h in expected], abs=1e-5)


def test_halving_refines_the_best_lengths_of_the_first_round():
    model, source = (
        build_variable_length_model(decoder="parallel").double(),
        sentences(*range(1, 12)),
    )
    model.length_predictor.bias[LENGTH_RANGE + 2 : LENGTH_RANGE + 7] += 50
    first, unhalved = (mask_predict(model, source, 30, 5, rounds) for rounds in (1, 2))
    halved = mask_predict(model, source, 30, 5, 2, halve=True)
    for early, late, actual in zip(first, unhalved, halved, strict=True):
        best_lengths = {len(h.tokens) for h in early[:3]}
        assert [h.tokens for h in actual] == [
            h.tokens for h in late if len(h.tokens) in best_lengths
        ]


def test_generate_equals_greedy_search():
    model, source = build_variable_length_model().double(), sentences(*range(1, 20))
    hypotheses = greedy_search(IncrementalDecoder(model, source, torch.full((19,), 6)))
    expected = [[*h.tokens, END] + [PAD] * (6 - len(h.tokens)) for h in hypotheses]
    assert model.generate(source, max_length=6).tolist() == expected


def test_generate_equals_one_round_of_mask_predict():
    model, source = build_variable_length_model(decoder="parallel").double(), sentences(3, 9, 5)
    model.length_predictor.bias[LENGTH_RANGE - 1] += 50
    expected = [[*best[0].tokens, END] for best in mask_predict(model, source, 30)]
    assert [row[row != PAD].tolist() for row in model.generate(source)] == expected
