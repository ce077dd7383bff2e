"""A job's run directory, and the commands that open a finished run."""

import json
import os
import shutil
import signal

import pytest
import torch
import yaml
from helpers import (
    NOISY,
    QUICK,
    SINE,
    assert_runs_equal,
    scores,
)

import heedful
from heedful.storage.runs import Run


@pytest.fixture(scope="module")
def finished_run(train):
    return train(*NOISY, plots=True)


def test_run_directory_has_its_files_and_metrics(finished_run):
    for name in "train.log plots/loss.png model/tokenizer.model checkpoints/last.ckpt".split():
        assert (finished_run / name).stat().st_size
    assert not (finished_run / ".hydra").exists()
    assert (
        torch.load(finished_run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 11
    )
    assert "${" not in (finished_run / "config.yaml").read_text()
    assert finished_run.config["threads"] == 1
    assert {"val/loss", "val/bleu", "test/chrf", "test/exact_match", "train/tokens"} < set(
        finished_run.metrics
    )
    assert (finished_run.environment["world_size"], finished_run.environment["precision"]) == (
        1,
        "32-true",
    )


def test_training_restores_the_signal_handlers(train):
    expected = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    train(*QUICK, "trainer.max_steps=1")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == expected


def test_equal_seeds_give_equal_runs_and_other_seeds_differ(train, finished_run):
    assert_runs_equal(train(*NOISY, "seed=0"), finished_run)
    assert scores(train(*NOISY, "seed=1")) != scores(finished_run)


def test_existing_run_is_not_overwritten(cli, finished_run):
    expected = {path: path.read_bytes() for path in finished_run.path.rglob("*") if path.is_file()}
    for extra in (
        [f"hydra.run.dir={finished_run}"],
        ["-m", "seed=1,2", f"hydra.sweep.dir={finished_run}"],
    ):
        status, _, err = cli("train", *QUICK, *extra)
        assert status == 2
        assert "already exists" in err
    assert expected == {
        path: path.read_bytes() for path in finished_run.path.rglob("*") if path.is_file()
    }


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return Run(shutil.copytree(finished_run, tmp_path / "copy"))


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("recipe", [NOISY, SINE])
def test_reproduce_is_exact(train, recipe):
    result = heedful.reproduce(train(*recipe))
    assert (result.agrees, result.weight_difference, result.differences) == (True, 0, {})


def test_reproduce_exits_1_when_results_should_agree_but_do_not(cli, run_copy):
    (run_copy / "metrics.json").write_text(json.dumps(run_copy.metrics | {"val/loss": 1.0}))
    status, out, _ = cli("reproduce", run_copy)
    assert status == 1
    assert yaml.safe_load(out)["metrics"]["val/loss"].startswith("1.0 ->")


@pytest.mark.slow
def test_reproduce_reports_differences(finished_run, run_copy):
    replace_text(run_copy / "environment.json", str(torch.__version__), "1.0")
    result = heedful.reproduce(run_copy, "threads=2")
    assert result.agrees
    assert result.differences == {"threads": [1, 2], "versions.torch": ["1.0", torch.__version__]}
    changed = heedful.reproduce(
        finished_run, "optimizer=adam", "model.layers=1", "hydra.run.dir=新 (1)"
    )
    assert (changed.agrees, changed.path.name, changed.config["optimizer"]["name"]) == (
        None,
        "新 (1)",
        "adam",
    )


def test_config_file_alone_reproduces_the_run(finished_run, tmp_path):
    assert_runs_equal(
        heedful.reproduce(shutil.copy(finished_run / "config.yaml", tmp_path)), finished_run
    )


def test_untrusted_run_imports_no_code_and_reads_no_environment_variable(
    cli, run_copy, tmp_path, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    replace_text(run_copy / "config.yaml", "name: reverse", "name: ${oc.env:MY_TOKEN}")
    assert heedful.reproduce(run_copy).config["name"] == "${oc.env:MY_TOKEN}"
    (tmp_path / "untrusted.py").write_text("open('ran', 'w')")
    replace_text(run_copy / "config.yaml", "attention: null", "attention: untrusted.Attention")
    replace_text(
        run_copy / "model/model.json", '"attention": null', '"attention": "untrusted.Attention"'
    )
    (run_copy / "metrics.json").unlink()
    for command in (
        "resume",
        "reproduce",
        "evaluate",
        "translate",
        "attention",
        "export --to ctranslate2",
    ):
        status, _, err = cli(*command.split(), run_copy)
        assert (status, "--trust" in err) == (2, True)
    assert cli("train", *QUICK, "model=auto", f"model.start_from={run_copy}")[0] == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["weights.safetensors", "tokenizer.model", "model.json"])
def test_truncated_model_file_is_reported(cli, run_copy, name):
    os.truncate(run_copy / "model" / name, 101)
    status, _, err = cli("translate", run_copy, stdin=b"1 2\n")
    assert (status, "damaged" in err, err.count("\n")) == (2, True, 1)


def test_newer_format_is_refused(cli, run_copy):
    replace_text(run_copy / "config.yaml", "format: 3", "format: 99")
    replace_text(run_copy / "model/model.json", '"format": 3', '"format": 99')
    assert all("format 99" in cli(verb, run_copy)[2] for verb in ("translate", "reproduce"))
