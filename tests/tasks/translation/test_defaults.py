"""Defaults that depend on the corpus."""

import random

import pytest

LINES = [
    " ".join(random.Random(i).choices(["play", "player", "sing", "singer"], k=9))
    for i in range(400)
]


@pytest.mark.slow
def test_defaults_depend_on_the_corpus(train, tmp_path, monkeypatch):
    def resolve_defaults(*overrides, target=str.upper):
        (tmp_path / "pairs.tsv").write_text("".join(f"{x}\t{target(x)}\n" for x in LINES), "utf-8")
        run = train(
            "experiment=translate", "data.file=pairs.tsv", "trainer.max_steps=1", *overrides
        )
        keys = ("positions", "activation", "subword_dropout", "both_directions")
        return run, [*map(run.config["model"].get, keys), run.config["optimizer"]["weight_decay"]]

    run, defaults = resolve_defaults()
    plain = ["sinusoidal", "relu", 0, 0, 0.05]
    assert defaults == ["rotary", "gelu", 0.1, 0.4, 0.2]
    same_language = resolve_defaults(
        "model.activation=relu", target=lambda x: " ".join(sorted(x.split()))
    )
    assert same_language[1] == ["rotary", "relu", 0.1, 0, 0.2]
    odd_heads = resolve_defaults("data.vocabulary=word", "model.width=20", "optimizer=adam")
    assert odd_heads[1] == ["sinusoidal", "gelu", 0, 0.4, 0]
    assert resolve_defaults(f"model.start_from={run}")[1] == ["rotary", "gelu", 0, 0, 0.05]
    assert resolve_defaults("model.decoder=parallel")[1] == plain
    monkeypatch.setattr("heedful.tasks.translation.defaults.SMALL_CORPUS_TOKENS", 100)
    assert resolve_defaults()[1] == ["rotary", "gelu", 0, 0, 0.1]
    monkeypatch.setattr("heedful.tasks.translation.defaults.MEDIUM_CORPUS_TOKENS", 100)
    assert resolve_defaults()[1] == ["rotary", "gelu", 0, 0, 0.05]
