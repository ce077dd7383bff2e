"""Published architectures, on small random models that `transformers` builds and saves."""

import io
import json
import random

import pytest
import sentencepiece
import torch
from helpers import assert_runs_equal, interrupt_at, weights
from torch.testing import assert_close

import heedful
from heedful import UserError
from heedful.decoding.beam import beam_search
from heedful.decoding.incremental import IncrementalDecoder
from heedful.decoding.quantization import quantize_translator
from heedful.errors import SignalInterrupt
from heedful.tasks.translation.pretrained.prefixes import select_prefix
from heedful.transformer.kernels.sparse import SparseInputLinear
from heedful.transformer.translator import END, START

transformers = pytest.importorskip("transformers")

ENGLISH, GERMAN = "the dog sees a red cat".split(), "der Hund sieht eine rote Katze".split()
PREFIXES = {f"translation_{x}": {"prefix": f"{x}: "} for x in ("red", "rote")}
CONFIGS = {
    "t5": {"d_kv": 6, "task_specific_params": PREFIXES},
    "flan": {"d_kv": 6, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "marian": {"activation_function": "swish", "scale_embedding": True},
    "unscaled_marian": {"activation_function": "gelu"},
}


def build_pairs(count):
    rng = random.Random(0)
    rows = [rng.choices(range(6), k=rng.randint(3, 6)) for _ in range(count)]
    return [tuple(" ".join(x[i] for i in row) for x in (ENGLISH, GERMAN)) for row in rows]


def train_sentencepiece(path, lines):
    model = io.BytesIO()
    options = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        **options,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(token) for token in range(len(processor))]


def save_t5(directory, options):
    lines = [f"{source}: {target}" for source, target in build_pairs(50)]
    pieces = train_sentencepiece(directory / "spiece.model", lines)
    tokenizer = transformers.T5Tokenizer.from_pretrained(directory, extra_ids=0)
    sizes = {"d_model": 16, "d_ff": 24, "num_layers": 2, "num_heads": 3}
    config = transformers.T5Config(
        vocab_size=len(pieces) + 3, decoder_start_token_id=0, **sizes, **options
    )
    model = transformers.T5ForConditionalGeneration(config)
    if "tie_word_embeddings" in options:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))
        tokenizer.save_pretrained(directory)
        (directory / "spiece.model").unlink()  # it has only tokenizer.json
    return model, tokenizer


def save_marian(directory, options):
    sources, targets = zip(*build_pairs(50), strict=True)
    pieces = train_sentencepiece(directory / "source.spm", sources)[3:]
    pieces += train_sentencepiece(directory / "target.spm", targets)[3:]
    pieces = ["</s>", "<unk>", *sorted(set(pieces)), ">>deu<<", "<pad>"]
    (directory / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(pieces)}))
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{x}_{key}": value for x in ("encoder", "decoder") for key, value in sizes.items()}
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(pieces) - 1)
    config = transformers.MarianConfig(vocab_size=len(pieces), d_model=16, **sizes | ids | options)
    model = transformers.MarianMTModel(config)
    model.final_logits_bias.normal_()
    return model, transformers.MarianTokenizer.from_pretrained(directory)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The directory, the reference model and the reference tokenizer of each of `CONFIGS`."""
    result = {}
    for name, options in CONFIGS.items():
        torch.manual_seed(0)
        directory = tmp_path_factory.mktemp(name)
        model, tokenizer = (save_marian if "marian" in name else save_t5)(directory, options)
        for key, parameter in model.named_parameters():
            if "embed_positions" not in key:
                torch.nn.init.normal_(parameter, mean="norm.weight" in key, std=0.5)
        model.save_pretrained(directory)
        result[name] = directory, model.eval(), tokenizer
    return result


def map_to_published_ids(model, reference, tokenizer):
    ids = tokenizer.get_vocab() | dict.fromkeys(("<s>", "<mask>"), reference.config.pad_token_id)
    pieces = model.tokenizer.pieces(range(len(model.tokenizer)))
    return torch.tensor([ids[x] if x in ids else int(x[len("<reserved_") : -1]) for x in pieces])


@pytest.mark.parametrize("name", CONFIGS)
def test_tokens_and_logits_equal_the_reference(published, name):
    directory, reference, tokenizer = published[name]
    model = heedful.load(directory)
    ids = map_to_published_ids(model, reference, tokenizer)
    prefix = model.metadata.prefix
    assert prefix == {"t5": "red:", "flan": ""}.get(name, ">>deu<<")
    source_text, target_text = " ".join(ENGLISH * 30) + " dogs cats", "eine Katze Hunde"
    expected = tokenizer(f"{prefix} {source_text}", text_target=target_text, return_tensors="pt")
    source = [
        *model.tokenizer.encode_prefix(prefix),
        *model.tokenizer.encode([source_text])[0],
        END,
    ]
    (target,) = model.tokenizer.encode_targets([target_text])
    assert ids[source].tolist() == expected.input_ids[0].tolist()
    assert ids[[*target, END]].tolist() == expected.labels[0].tolist()
    assert model.tokenizer.decode(target) == target_text
    logits = model.network(torch.tensor([source]), torch.tensor([[START, *target]]))
    expected_logits = reference(**expected).logits[..., ids]
    assert_close(logits[..., END:], expected_logits[..., END:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["flan", "marian"])
@torch.no_grad()
def test_beam_search_equals_the_reference(published, name):
    directory, reference, tokenizer = published[name]
    model = heedful.load(directory)
    ids, source = map_to_published_ids(model, reference, tokenizer), torch.randint(5, 20, (6, 5))

    # Raise END with each step, so that outputs end, and remove the tokens that we never write.
    def adjust_logits(logits, end_id, special_ids, position):
        logits[..., end_id] += position - 4
        logits[..., special_ids] = -1e4

    positions = [iter(range(99)), iter(range(99))]
    special_ids = ids[:END].unique()
    model.network.output.register_forward_hook(
        lambda _, __, x: adjust_logits(x, END, slice(END), next(positions[0]))
    )
    with reference.lm_head.register_forward_hook(
        lambda _, __, x: adjust_logits(x, ids[END], special_ids, next(positions[1]))
    ):
        expected = reference.generate(
            input_ids=ids[source],
            attention_mask=torch.ones_like(source),
            num_beams=4,
            num_return_sequences=4,
            min_new_tokens=1,
            max_new_tokens=40,
        ).tolist()
    decoder = IncrementalDecoder(model.network, source, torch.full((6,), 40), beam=4)
    results = beam_search(decoder, n_best=4)
    assert [ids[x.tokens].tolist() for hypotheses in results for x in hypotheses] == [
        row[1 : row.index(ids[END], 1)] for row in expected
    ]


def write_pairs(path):
    path.write_text("".join(f"{x} 5\t{y} 5€\n" for x, y in build_pairs(60)), encoding="utf-8")
    return f"data.file={path}"


@pytest.mark.parametrize("max_density", [0, 1])
@torch.no_grad()
def test_sparse_products_give_the_same_logits(published, max_density, monkeypatch):
    monkeypatch.setattr("heedful.transformer.kernels.sparse.MAX_DENSITY", max_density)
    monkeypatch.setattr("heedful.decoding.quantization.CPU_HAS_FAST_SPARSE", True)
    dense, tokens = heedful.load(published["t5"][0]).network, torch.tensor([[7, 9, 8, END]])
    sparse = quantize_translator(dense, is_published=True)  # too small for int8
    assert any(isinstance(module, SparseInputLinear) for module in sparse.modules())
    torch.testing.assert_close(sparse(tokens, tokens), dense(tokens, tokens))


@pytest.mark.parametrize("name", ["t5", "marian"])
def test_commands_accept_a_published_model(published, name, cli, tmp_path):
    directory = published[name][0]
    status, output, _ = cli("translate", directory, "--fast", stdin=b"the <b>dog</b> 47\n")
    assert status == 0 and all(x in output for x in ("<b>", "</b>", "47"))
    scores = heedful.evaluate(
        directory, write_pairs(tmp_path / "a.tsv"), "data.protect_spans=false"
    )
    assert scores["left_out"] == 0 and scores["test/chrf"] >= 0
    model = heedful.load(directory)
    assert model.attention("the dog")["cross"][2][-2:] == ["▁dog", "</s>"]

    ctranslate2 = pytest.importorskip("ctranslate2")
    assert cli("export", directory, "--to", "ctranslate2")[0] == 0
    prefix = json.loads((tmp_path / "ctranslate2" / "prefix.json").read_text())
    source = prefix + model.tokenizer.pieces(model.tokenizer.encode(["the dog"])[0])
    (result,) = ctranslate2.Translator("ctranslate2").translate_batch(
        [source], beam_size=1, max_decoding_length=8
    )
    expected = model.translate("the dog", beam=1, protect_spans=False)
    assert expected.startswith(model.tokenizer.processor.decode(result.hypotheses[0]).strip())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rank"), [("t5", 2), ("marian", "null")])
def test_fine_tuning_extends_the_vocabulary_and_resumes(published, name, rank, train, tmp_path):
    directory = published[name][0]
    overrides = ["experiment=translate", write_pairs(tmp_path / "a.tsv"), "trainer.max_steps=4"]
    overrides += [f"model.start_from={directory}", f"model.lora_rank={rank}"]
    run = train(*overrides)
    assert run.config["optimizer"]["name"] == "adamw" and "test/bleu_before" in run.metrics
    assert run.config["model"]["gradient_threshold"] == 0.001
    base, tuned = heedful.load(directory), heedful.load(run)
    assert tuned.metadata.prefix in base.metadata.published_prefixes
    assert tuned.tokenizer.decode(tuned.tokenizer.encode_targets(["Hund 5€"])[0]) == "Hund 5€"
    changed = {
        key
        for key, x in base.network.named_parameters()
        if not torch.equal(x, weights(run)[key][: len(x)])
    }
    assert "encoder.blocks.0.feed_forward.up_projection.weight" in changed
    assert ("embedding.weight" in changed) == (rank == "null")
    if rank != "null":
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SignalInterrupt):
            interrupt_at(patch, 2)
            train(*overrides, "hydra.run.dir=interrupted")
        assert_runs_equal(heedful.resume("interrupted"), run)


@pytest.mark.parametrize("expected", ["red:", "rote:"])
def test_prefix_that_generated_the_targets_is_selected(published, expected):
    model, sources = heedful.load(published["t5"][0]), [source for source, _ in build_pairs(8)]
    targets = model.translate(sources, beam=1, prefix=expected, protect_spans=False)
    assert select_prefix(model, list(zip(sources, targets, strict=True))) == expected


def test_evaluate_takes_a_prefix(published, tmp_path):
    directory, path = published["t5"][0], tmp_path / "a.tsv"
    sources = [source for source, _ in build_pairs(8)]
    targets = heedful.load(directory).translate(sources, prefix="rote:")
    path.write_text("".join(f"{x}\t{y}\n" for x, y in zip(sources, targets, strict=True)), "utf-8")
    default, selected = (
        heedful.evaluate(directory, f"data.file={path}", *overrides)["test/exact_match"]
        for overrides in ([], ["model.prefix=rote:"])
    )
    assert default < selected == 1


def test_conflicting_architecture_is_refused(published, train, tmp_path):
    overrides = [write_pairs(tmp_path / "a.tsv"), f"model.start_from={published['t5'][0]}"]
    with pytest.raises(UserError, match="heads is 4 here, but 3"):
        train("experiment=translate", *overrides, "model.heads=4")
