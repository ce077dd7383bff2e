"""Runs saved by earlier releases, in tests/fixtures/format_N, must open whole. Never redo them."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import heedful
from heedful.storage.runs import Run

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/metrics.json"))
INTERRUPTED_RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/expected_metrics.json"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def saved(request, tmp_path):
    directory = shutil.copytree(request.param, tmp_path / request.param.name)
    config_file = directory / "config.yaml"
    config_file.write_text(config_file.read_text().replace("/data/", f"{directory}/"))
    return directory


def test_its_model_gives_what_it_gave(cli, saved):
    if saved.name == "translator":
        expected = (saved / "expected.txt").read_text(encoding="utf-8")
        lines = {"reverse": b"1 2\n3 4 5\n", "numbers": b"twelve\nforty-five\n"}
        given = lines[Run(saved).config["name"]]
        for options in ([], ["--fast"]):
            assert cli("translate", saved, *options, stdin=given)[1] == expected
    else:
        found = pd.read_csv(io.StringIO(cli("forecast", saved)[1]))
        expected = pd.read_csv(saved / "expected.csv")
        pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)
        assert found["median"].equals(found["forecast"])


def test_its_config_data_and_checkpoint_give_its_scores(saved):
    assert heedful.compare(saved)["status"].tolist() == ["finished"]
    before = json.loads((saved / "metrics.json").read_text())
    (saved / "metrics.json").unlink()
    shutil.rmtree(saved / "model")
    after = heedful.resume(saved).metrics
    refit_steps = before["train/best_step"] if saved.name == "table_forecaster" else 0
    assert after["train/resumed_from_step"] == before["train/steps"] + refit_steps
    for name in [name for name in before if name.startswith("test/")]:
        assert after[name] == pytest.approx(before[name], rel=1e-3)


def test_a_run_of_format_1_keeps_its_numbering_of_tokens():
    config = Run(FIXTURES / "format_1/translator").config
    assert config["model"]["output_vocabulary"] == "all"


@pytest.mark.parametrize("fixture", INTERRUPTED_RUNS, ids=lambda path: path.name)
def test_interrupted_run_resumes_to_the_scores_of_an_uninterrupted_run(fixture, tmp_path):
    expected = json.loads((fixture / "expected_metrics.json").read_text())
    actual = heedful.resume(shutil.copytree(fixture, tmp_path / "run")).metrics
    assert 0 < actual["train/resumed_from_step"] < actual["train/steps"] == expected["train/steps"]
    # Muon rounds to bf16 on some CPUs only, so val/loss is compared within 2%.
    assert actual["val/loss"] == pytest.approx(expected["val/loss"], rel=0.02)
