"""Export to CTranslate2: equal outputs, refused options, and the output directory."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from heedful import Translator
from heedful.data.text.tokenizer import Tokenizer
from heedful.errors import UserError
from heedful.tasks.translation import export
from heedful.tasks.translation.export import MANIFEST, export_ctranslate2
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.transformer.config import TransformerConfig
from heedful.transformer.translator import END, START

ctranslate2 = pytest.importorskip("ctranslate2")


@pytest.fixture(scope="module")
def build_predictor():
    tokenizer = Tokenizer.train(["a b c d e f g h i j k l"] * 3, "word", 50)

    def build_predictor(**options):
        network = {"width": 16, "feedforward": 24, "encoder_layers": 2, "decoder_layers": 2}
        network |= {"norm": "pre", "final_norm": True, "decoder": "stepwise"} | options
        model = Translator(len(tokenizer), tie_embeddings=False, **network).eval()
        for parameter in model.parameters():
            nn.init.normal_(parameter, mean=float(parameter.dim() == 1) / 2, std=0.3)
        return SimpleNamespace(
            network=model, tokenizer=tokenizer, metadata=TranslatorMetadata(network=network)
        )

    return build_predictor


@pytest.mark.parametrize(
    "options",
    [
        {"max_length": 8},  # shorter than the sentences
        {"positions": "none", "max_length": 8, "activation": "silu"},
        {"positions": "rotary", "max_length": 8, "rotary_base": 50},
        {"positions": "learned", "norm": "post", "final_norm": False, "bias": True},
        {"positions": "relative"},
        {"positions": "relative", "relative_buckets": 8, "relative_max_distance": 11},
        {"norm_type": "rms", "norm_eps": 0.1, "activation": "swiglu", "bias": True},
        {"activation": "geglu", "norm_eps": 0.1},
        {"activation": "geglu", "gelu_approximation": "tanh"},
        {"heads": 3, "head_width": 6, "attention_scale": 1},
        {"kv_heads": 2},
        {"kv_heads": 1},
        {"kv_heads": 1, "positions": "rotary"},
        {"kv_heads": 1, "positions": "relative"},
        {"kv_heads": 2, "positions": "relative", "head_width": 8},
        {"kv_heads": 1, "positions": "rotary", "head_width": 8},
    ],
    ids=str,
)
@pytest.mark.parametrize("beam", [1, 3])
def test_exported_scores_equal_the_networks(build_predictor, options, beam):
    model = build_predictor(**options)
    pieces = model.tokenizer.pieces(range(len(model.tokenizer)))
    sources = [torch.randint(END + 1, len(pieces), (n,)).tolist() for n in (20, 3, 11)]
    exported = ctranslate2.Translator(str(export_ctranslate2(model, Path("out"))), intra_threads=1)
    results = exported.translate_batch(
        [[pieces[token] for token in source] for source in sources],
        beam_size=beam,
        length_penalty=0,
        min_decoding_length=0,  # otherwise the first distribution is renormalized without END
        max_decoding_length=14,
        return_end_token=True,
        return_scores=True,
    )
    for source, result in zip(sources, results, strict=True):
        target = torch.tensor([START, *map(pieces.index, result.hypotheses[0])])
        logits = model.network(torch.tensor([[*source, END]]), target[None, :-1])[0]
        log_p = logits[:, END:].log_softmax(1).gather(1, target[1:, None] - END)
        assert result.scores[0] == pytest.approx(log_p.sum().item(), abs=2e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"positions": "alibi"},
        {"qk_norm": True},
        {"decoder": "parallel"},
        {"norm": "post"},
        {"norm_class": nn.RMSNorm},
    ],
    ids=str,
)
def test_an_unsupported_option_is_refused_by_name(build_predictor, options):
    with pytest.raises(UserError, match=f"cannot express model.{next(iter(options))}="):
        export_ctranslate2(build_predictor(**options), Path("out"))


def test_a_new_field_is_refused_unless_it_has_its_default(build_predictor, monkeypatch):
    @dataclass(frozen=True)
    class ExtendedConfig(TransformerConfig):
        window: int = 0

    monkeypatch.setattr(export, "TransformerConfig", ExtendedConfig)
    model = build_predictor()
    export_ctranslate2(model, Path("out"))
    model.metadata.network["window"] = 4
    with pytest.raises(UserError, match=r"model\.window=4"):
        export_ctranslate2(model, Path("out"))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_empty_directory_and_an_unmodified_export_are_replaced(build_predictor):
    Path("out").mkdir()
    first = (export_ctranslate2(build_predictor(), Path("out")) / "model.bin").read_bytes()
    assert (export_ctranslate2(build_predictor(), Path("out")) / "model.bin").read_bytes() != first


def replace_with_link(path):
    path.symlink_to(path.rename("link_target").absolute())


@pytest.mark.parametrize(
    "modify",
    [
        lambda path: (path / MANIFEST).unlink(),
        lambda path: (path / "config.json").write_text("{}"),
        lambda path: (path / "notes.txt").write_text("notes"),
        lambda path: (path / "subdirectory").mkdir(),
        lambda path: (shutil.rmtree(path), path.write_text("a file")),
        lambda path: (shutil.rmtree(path), path.symlink_to("missing")),
        replace_with_link,
    ],
    ids=["same_names", "edited", "extra_file", "subdirectory", "file", "broken_link", "link"],
)
def test_any_other_output_path_is_refused_and_unchanged(build_predictor, modify):
    modify(export_ctranslate2(build_predictor(), Path("out")))
    expected = read_files()
    with pytest.raises(UserError, match="--output"):
        export_ctranslate2(build_predictor(), Path("out"))
    assert read_files() == expected
