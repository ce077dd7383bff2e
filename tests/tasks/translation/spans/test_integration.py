"""Span protection through real networks, whose random weights copy nothing."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import heedful
from heedful import Translator, UserError
from heedful.data.text.tokenizer import Tokenizer
from heedful.decoding.alignment import compute_attention
from heedful.decoding.incremental import Hypothesis
from heedful.tasks.translation import alignment
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.predictor import TranslationPredictor

FIXTURES = Path(__file__).parents[3] / "fixtures"
SPANS = ["<b>", "</b>", "4711", "{name}", "https://a.org/b", "王芳", "🙂"]
LINE = "the <b>dog 4711</b> sees {name}, 王芳 at https://a.org/b 🙂"


def build_predictor(**options):
    tokenizer = Tokenizer.train(["the dog sees a cat , 0"] * 2, "word", 40)
    options = {"width": 16, "encoder_layers": 1, "decoder_layers": 1} | options
    metadata = TranslatorMetadata(network=options, length_ratio=1, max_source_length=12)
    return TranslationPredictor(Translator(len(tokenizer), **options).eval(), tokenizer, metadata)


@pytest.mark.parametrize(
    ("decoder", "options"),
    [("stepwise", {"beam": 1}), ("stepwise", {"sample": True}), ("parallel", {"rounds": 2})],
)
def test_every_decoder_keeps_every_span(decoder, options):
    model = build_predictor(decoder=decoder)
    outputs = [model.translate(LINE, **options), *(x.text for x in model.n_best(LINE, 2)[0])]
    assert [[output.count(x) for x in SPANS] for output in outputs] == [[1] * len(SPANS)] * 3
    assert "🙂" not in model.translate(LINE, protect_spans=False, **options)


@pytest.mark.parametrize("decoder", ["stepwise", "parallel"])
def test_batched_alignment_equals_that_of_each_sentence_alone(decoder, monkeypatch):
    monkeypatch.setattr(alignment, "BATCH_TOKENS", 16)
    model = build_predictor(decoder=decoder)
    segments = [([5, 6], [7, 8, 9]), ([9, 8, 7, 6, 5], [5]), ([6], [6, 5, 8, 8, 7, 9]), ([7], [5])]
    aligner = alignment.Aligner(model.network, model.tokenizer, prefix=[8])
    for (source, output), actual in zip(segments, aligner.align_tokens(segments), strict=True):
        weights = compute_attention(model.network, [8, *source], output)
        heads = weights["decoder.blocks.0.cross_attention:cross"][0, :, :-1, 1:-1]
        scores = heads.square().sum(0)
        scores /= scores.sum(0).sqrt()
        torch.testing.assert_close(actual, scores / scores.sum(1, keepdim=True))


def test_command_protects_spans_and_terms_with_a_format_1_model(cli):
    shutil.copytree(FIXTURES / "format_1/translator/model", "model")
    Path("terms.csv").write_text("one,Köter\n", encoding="utf-8")
    Path("a.srt").write_text("1\n00:00:01,000 --> 00:00:03,500\n<i>two one</i>\n")
    status, output, _ = cli("translate", "model", "a.srt", "--glossary", "terms.csv")
    assert status == 0 and output.startswith("1\n00:00:01,000 --> 00:00:03,500\n<i>")
    assert output.endswith("</i>\n") and output.count("Köter") == 1


def test_loop_is_collapsed_and_a_short_output_is_reported(capsys):
    model = build_predictor()
    (loop, zeros) = model.tokenizer.encode(["a cat " * 5, "0 " * 5])
    sources = ["the dog", "the dog sees a cat, the cat sees a dog", "dog " * 4, "a cat"]
    outputs = dict(
        zip(map(tuple, model.tokenizer.encode(sources)), [loop] * 3 + [zeros], strict=True)
    )

    def decode(sentences, *_):
        return [[Hypothesis(outputs[tuple(tokens)], 0)] for tokens in sentences]

    with mock.patch.object(model, "_decode", decode):
        assert model.translate(sources) == ["a cat", "a cat", " ".join(["a cat"] * 5), "0 0 0 0 0"]
    assert capsys.readouterr().err.splitlines() == [
        f"The translation of line 2, {sources[1]!r} is suspiciously short."
    ]


@pytest.mark.slow
def test_numbers_are_left_to_a_model_that_reorders_them(trained_reverse_run):
    assert heedful.load(trained_reverse_run).translate("1 2 20") == "20 2 1"


def test_fast_decoding_follows_changed_weights():
    model = build_predictor(width=256, feedforward=512, tie_embeddings=False)
    for _ in range(2):
        with torch.no_grad():
            model.network.decoder.blocks[0].feed_forward.down_projection.weight.normal_()
        exact, fast = (model.n_best("the dog", 1, beam=1, fast=x)[0][0] for x in (False, True))
        assert fast.score == pytest.approx(exact.score, abs=0.15)


def test_attention_of_a_block_without_attention_is_refused():
    class IdentityBlock(nn.Module):
        def forward(self, x, context):
            return x

    model = build_predictor()
    model.network.encoder.blocks[0] = IdentityBlock()
    with pytest.raises(UserError, match="encoder has no self-attention"):
        model.attention("the dog")
