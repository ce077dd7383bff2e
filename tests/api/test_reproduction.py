"""The verdicts of `reproduce`. Training is replaced by a copy of the original run."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import heedful
from heedful.files import write_json
from heedful.storage.runs import Run, write_config

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_2" / "translator"


@pytest.fixture
def original(tmp_path, monkeypatch):
    def start_run(config, directory):
        write_config(config, shutil.copytree(FIXTURE, directory))
        return Run(directory)

    monkeypatch.setattr("heedful.api.reproduction.start_run", start_run)
    return Run(shutil.copytree(FIXTURE, tmp_path / "original"))


def edit_weights(run, function):
    path = run / "model/weights.safetensors"
    save_file({name: function(x).contiguous() for name, x in load_file(path).items()}, path)


def test_only_equal_weights_are_bit_for_bit(original):
    assert heedful.reproduce(original).verdict == "Reproduced, bit for bit."
    shutil.rmtree(original / "model")
    result = heedful.reproduce(original)
    assert (result.agrees, result.weight_difference) == (True, None)
    assert "bit for bit" not in result.verdict
    write_json(original / "metrics.json", {})
    assert heedful.reproduce(original).agrees is None


@pytest.mark.parametrize("edit", [lambda x: x + 1e-6, lambda x: x[:1], lambda x: x * float("nan")])
def test_other_weights_are_not_reproduced(original, edit):
    edit_weights(original, edit)
    assert heedful.reproduce(original).agrees is False


def test_a_run_resumed_in_another_environment_need_not_be_identical(original):
    edit_weights(original, lambda x: x + 1e-6)
    environment = original.environment
    write_json(original / "environment.json", environment | {"resumes": []})
    assert heedful.reproduce(original).agrees is False
    resumes = [environment | {"threads": 8}]
    write_json(original / "environment.json", environment | {"resumes": resumes})
    result = heedful.reproduce(original)
    assert (result.agrees, result.differences) == (True, {"threads": [8, 1]})


def test_data_is_compared_by_content_and_not_by_name(original):
    environment = original.environment
    renamed = {f"{name}/old.tsv": value for name, value in environment["data"].items()}
    write_json(original / "environment.json", environment | {"data": renamed})
    assert heedful.reproduce(original).agrees
    write_json(
        original / "environment.json", environment | {"data": renamed | {"test/old.tsv": ""}}
    )
    assert heedful.reproduce(original).verdict == "Not reproduced: the data has changed."
