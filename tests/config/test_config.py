"""Composing configs, and the messages for wrong ones."""

import subprocess
import sys
from importlib.resources import files

import pytest
import yaml
from helpers import QUICK
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from heedful.config.compose import open_composer, to_config
from heedful.config.overrides import parse_override, quote_override

RECIPES = ["numbers", "reverse", "random_tokens", "multi30k", "multi30k_best", "multi30k_parallel"]
RECIPES += ["iwslt14", "translate", "sine", "sine_classic", "ett", "forecast"]
REQUIRED_OVERRIDES = {"translate": ["data.file=x"], "forecast": ["data.file=x", "data.horizon=3"]}


def list_options(group):
    return sorted(
        f.name[:-5] for f in (files("heedful.conf") / group).iterdir() if f.name.endswith(".yaml")
    )


def compose_config(*overrides):
    with open_composer() as hydra:
        return to_config(hydra.compose([quote_override(x) for x in overrides]))


@pytest.mark.parametrize("recipe", RECIPES)
def test_group_override_replaces_the_whole_group(recipe):
    forecasts = recipe in RECIPES[-4:]
    groups = [f"model={'forecaster' if forecasts else 'base'}", "optimizer=adam", "scheduler=step"]
    actual = compose_config(
        f"experiment={recipe}", *REQUIRED_OVERRIDES.get(recipe, []), *groups, "trainer=cpu"
    )
    text = (files("heedful.conf") / "experiment" / f"{recipe}.yaml").read_text(encoding="utf-8")
    assert not {"model", "optimizer", "scheduler"} & set(yaml.safe_load(text))
    assert (actual.optimizer.name, actual.optimizer.lr, actual.optimizer.weight_decay) == (
        "adam",
        1e-3,
        0,
    )
    assert (actual.scheduler.name, actual.scheduler.warmup, actual.trainer.accelerator) == (
        "step",
        0,
        "cpu",
    )
    assert forecasts or (actual.model.width, actual.model.noise.rate) == (512, 0)


@pytest.mark.parametrize("recipe", RECIPES)
def test_layers_and_heads_propagate_to_every_recipe(recipe):
    model = compose_config(
        f"experiment={recipe}",
        *REQUIRED_OVERRIDES.get(recipe, []),
        "model.layers=5",
        "model.heads=2",
    ).model
    assert (model.encoder_layers, getattr(model, "decoder_layers", 5), model.heads) == (5, 5, 2)


def test_layers_change_the_parameters_and_heads_the_output(train):
    base, deeper, split = (
        train(*QUICK, "trainer.max_steps=1", x).metrics
        for x in ("seed=0", "model.layers=3", "model.heads=1")
    )
    assert deeper["model/parameters"] > base["model/parameters"] == split["model/parameters"]
    assert split["val/loss"] != base["val/loss"]


TRANSLATORS = [
    name
    for name in list_options("model")
    if name not in ("custom", "forecaster", "sine", "sine_classic", "ett", "forecast")
]


@pytest.mark.parametrize(
    "choice",
    [f"{group}={name}" for group in ("optimizer", "scheduler") for name in list_options(group)]
    + [f"model={name}" for name in TRANSLATORS]
    + ["trainer=cpu", "model.positions=rotary", "model.activation=gelu", "seed=-3"],
)
@pytest.mark.slow
def test_every_option_takes_a_step(train, choice):
    small = ["model.width=32", "model.layers=1", "model.feedforward=16", "trainer.max_steps=1"]
    assert train(*QUICK, *small, choice).metrics["train/steps"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("study", sorted(set(list_options("experiment/study")) - {"base"}))
def test_a_study_sweeps_valid_settings_over_three_seeds(study):
    with open_composer() as hydra:
        axes = dict(hydra.compose([f"experiment=study/{study}"]).hydra.sweeper.params)
    assert axes.pop("seed") == "0,1,2"
    first, last = (
        compose_config(
            f"experiment=study/{study}", *(f"{k}={str(v).split(',')[i]}" for k, v in axes.items())
        )
        for i in (0, -1)
    )
    assert first != last


def test_the_textbook_recipe_is_the_designed_one():
    actual = compose_config("experiment=random_tokens")
    assert (
        actual.model.get_network_options().items()
        >= {
            **{
                "width": 512,
                "heads": 8,
                "encoder_layers": 6,
                "decoder_layers": 6,
                "feedforward": 2048,
            },
            **{
                "dropout": 0.1,
                "attention_dropout": 0.1,
                "activation_dropout": 0.1,
                "attention": None,
            },
            **{"norm": "post", "activation": "relu", "bias": True, "final_norm": True},
            **{
                "positions": "learned",
                "max_length": 5000,
                "tie_embeddings": False,
                "decoder": "stepwise",
            },
        }.items()
    )
    assert (actual.model.label_smoothing, actual.optimizer.lr, actual.data.batch_size) == (
        0,
        1e-4,
        32,
    )


def test_override_clears_the_conflicting_recipe_key():
    actual = compose_config("experiment=reverse", "trainer.max_epochs=50", "data.batch_tokens=99")
    assert (actual.trainer.max_steps, actual.data.batch_size) == (None, None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.haeds=2"], "Did you mean model.heads?"),
        (["+model.haeds=2"], "Did you mean model.heads?"),
        (["+trainer.max_epoch=2"], "Did you mean trainer.max_epochs?"),
        (["heads=2"], "Did you mean model.heads?"),
        (["modle=base"], "Did you mean model?"),
        (["model.heads=3"], "model.heads=3 does not divide model.width=64"),
        (["model.heads=0"], "model.heads=0"),
        (["model.heads=two"], "model.heads=two"),
        (["model.norm=middle"], "'pre' or 'post'"),
        (["model.dropout=1.5"], "model.dropout=1.5"),
        (["model.layers=2", "model.encoder_layers=3"], "one or the other"),
        (["model.width=65536", "model.layers=256"], "exceeds the limit"),
        (["experiment=multi3k"], "multi30k"),
        (["experiment=translate"], "data.file=FILE"),
        (["experiment=translate", "data.file=none.tsv"], "none.tsv"),
        (["experiment=sine", "model=base"], "needs a forecaster"),
        (["data.file=x.tsv"], "experiment=translate"),
        (["seed=1,2"], "add -m"),
        (["seed"], "key=value"),
        (["experiment=reverse", "data.pairs=1000000", "data.longest=1000"], "exceeds the limit"),
        (["seed=${nothing}"], "nothing"),
        (["monitor=test/bleu"], "val/bleu"),
        (["trainer.num_nodes=2"], "torchrun"),
        (["model.attention=no.Such"], "Cannot import"),
        (["experiment=multi30k"], "HEEDFUL_DATA"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    cli, tmp_path, monkeypatch, overrides, message
):
    monkeypatch.delenv("HEEDFUL_DATA", raising=False)
    status, out, err = cli("train", "hydra.run.dir=run", *overrides)
    lines = [line for line in err.splitlines() if not line.startswith("Downloading ")]
    assert (status, out, len(lines)) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "verb", ["translate", "forecast", "resume", "reproduce", "evaluate", "compare"]
)
def test_directory_without_a_run_is_refused(cli, tmp_path, verb):
    status, out, err = cli(verb, tmp_path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert str(tmp_path) in err


def test_hydras_own_flags_work(cli):
    assert yaml.safe_load(cli("train", "--cfg", "job", "model.heads=2")[1])["model"]["heads"] == 2
    assert "multi30k_best" in cli("train", "--help")[1]


def test_a_mistake_is_answered_without_importing_torch():
    code = "import sys; from heedful.cli import run\n"
    code += "print(run(['train', 'model.heads=3']), 'torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "2 False\n"
    )


NAMES = st.text("ab1 收价（）()[]{}=#~$\\/:,.%&'-", min_size=1, max_size=12).filter(
    lambda x: x[0] not in "'[" and x == x.strip() and x.strip("1.-")
)


@given(NAMES)
def test_text_override_is_passed_unchanged(name):
    assert (
        OmegaConf.create({"x": parse_override(quote_override(f"data.target={name}")).value()}).x
        == name
    )


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("data.target=收盘价,CO(GT),3", ["收盘价", "CO(GT)", 3]),
        ("data.series=[店,品],[店]", [["店", "品"], ["店"]]),
        ("data.file=my data (1).csv,'a,b.csv'", ["my data (1).csv", "a,b.csv"]),
        ("data.target=007,1.50", ["007", "1.50"]),
        ("model.heads=range(1,3)", [1, 2]),
    ],
)
def test_sweeps_still_split(override, values):
    elements = parse_override(quote_override(override, sweep=True)).sweep_string_iterator()
    assert [parse_override(f"key={x}").value() for x in elements] == values
