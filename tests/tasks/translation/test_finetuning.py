"""Replay, vocabulary extension and inherited settings."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK

import heedful
from heedful.data.text.tokenizer import Tokenizer
from heedful.tasks.translation.vocabulary_extension import extend_tokenizer, extend_weights
from heedful.transformer.translator import UNKNOWN


def write_corpus():
    rows = (f"x {a} {b}\t€ {b} {a}\n" for a in range(9) for b in range(10, 15))
    Path("pairs.tsv").write_text("".join(rows), encoding="utf-8")
    return ["experiment=translate", "data.file=pairs.tsv", "data.batch_size=16"]


def test_replay_keeps_the_earlier_skill_while_a_new_character_is_learned(
    train, trained_reverse_run
):
    overrides = [*write_corpus(), f"model.start_from={trained_reverse_run}", "optimizer.lr=0.01"]
    overrides += ["trainer.max_steps=50", "trainer.val_check_interval=50"]
    run, without_replay = (
        train(*overrides),
        train(*overrides, "model.replay=0", "model.prefix=<é>:"),
    )
    assert heedful.load(without_replay).metadata.prefix == "<é>:"
    assert run.metrics["test/retained_bleu_before"] == trained_reverse_run.metrics["test/bleu"]
    assert run.metrics["test/retained_bleu"] > without_replay.metrics["test/retained_bleu"] + 30
    for tuned in (without_replay, run):
        assert heedful.load(tuned).translate("x 3 12") == "€ 12 3"


def test_settings_follow_the_earlier_run_unless_a_file_or_an_override_sets_them(train):
    settings = {"label_smoothing": 0.3, "attention_dropout": 0.2, "length_penalty": 0.5}
    base = train(*QUICK, "trainer.max_steps=1", *(f"model.{k}={x}" for k, x in settings.items()))
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [translate, _self_]\nmodel: {label_smoothing: 0.1}\n"
    )
    overrides = [*write_corpus()[1:], f"model.start_from={base}", "model.length_penalty=1"]
    module, _ = heedful.instantiate("experiment=mine", *overrides, config_dir="conf")
    assert [getattr(module.config.model, key) for key in settings] == [0.1, 0.2, 1]


@pytest.mark.parametrize("has_data", [True, False])
def test_batches_hold_the_replay_share_of_earlier_pairs(trained_reverse_run, has_data):
    start_from = trained_reverse_run
    if not has_data:
        start_from = shutil.copytree(trained_reverse_run / "model", Path("copy").absolute())
    overrides = [f"model.start_from={start_from}", "model.replay=0.75", "trainer.max_steps=4"]
    _, datamodule = heedful.instantiate(*write_corpus(), *overrides)
    mixture = datamodule.train_dataloader().examples
    indices = np.concatenate(mixture.make_batches(np.random.default_rng(0)))
    new_indices = indices[indices < mixture.offsets[1]]
    assert sorted(new_indices) == list(datamodule.train_examples.kept_indices)
    assert mixture.count_targets(new_indices) / mixture.count_targets(indices) == pytest.approx(
        0.25, abs=0.03
    )
    assert mixture.collate(indices).layout.present.sum() == mixture.count_targets(indices)


def test_extension_keeps_ids_and_adds_characters_and_frequent_subwords():
    old = Tokenizer.train(["the quick brown fox jumps over a lazy dog"] * 3, "subword", 80)
    pairs = [(f"router {index}", "°€ secret" if index < 3 else "") for index in range(20)]
    new = extend_tokenizer(old, "°€", pairs)
    assert new.pieces(range(len(old))) == old.pieces(range(len(old)))
    assert UNKNOWN not in new.encode(["°€"])[0]
    assert new.encode(["secret"]) == old.encode(["secret"])
    (old_tokens,), (tokens,) = old.encode(["router"]), new.encode(["router"])
    weight = torch.randn(len(old), 4)
    extended = extend_weights({"embedding.weight": weight}, old, new)["embedding.weight"]
    torch.testing.assert_close(extended[tokens], weight[old_tokens].mean(0, keepdim=True))


def test_another_target_language_is_not_mixed_with_the_earlier_one(trained_reverse_run):
    rows = (f"{a} {b}\t{'甲乙丙丁戊己'[a]}{'子丑寅卯'[b]}\n" for a in range(6) for b in range(4))
    Path("other.tsv").write_text("".join(rows), encoding="utf-8")
    overrides = ["experiment=translate", "data.file=other.tsv"]
    overrides.append(f"model.start_from={trained_reverse_run}")
    assert "replayed_pairs" not in heedful.inspect(*overrides)
    assert heedful.inspect(*overrides, "model.replay=0.5")["replayed_pairs"] > 0
