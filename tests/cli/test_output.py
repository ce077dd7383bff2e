"""`--output` and `--plot` never replace an input, training data or a run's own files."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import requires_posix

from heedful.cli import run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"


@pytest.fixture
def translator():
    return Path(shutil.copytree(FIXTURES / "translator", "translator"))


@pytest.fixture
def forecaster():
    """A run whose training data has moved to sales.csv in the working directory."""
    directory = Path(shutil.copytree(FIXTURES / "table_forecaster", "forecaster"))
    (directory / "sales.csv").rename("sales.csv")
    return directory


def assert_refused(cli, *arguments, reason):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    status, _, error = cli(*arguments)
    assert (status, reason in error) == (2, True), error
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@requires_posix
def test_the_input_is_protected_under_any_spelling(cli, translator, tmp_path):
    Path("a.txt").write_text("1 2\n")
    Path("soft.txt").symlink_to("a.txt")
    Path("hard.txt").hardlink_to("a.txt")
    for output in ("a.txt", tmp_path / "a.txt", "translator/../a.txt", "soft.txt", "hard.txt"):
        assert_refused(cli, "translate", translator, "a.txt", "--output", output, reason="input")
    assert_refused(cli, "translate", translator, "a.txt", "--output", "no/../a.txt", reason="input")


def test_redirected_standard_input_is_protected(translator, monkeypatch):
    Path("a.txt").write_text("1 2\n")
    with Path("a.txt").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert run(["translate", str(translator), "--output", "a.txt"]) == 2
    assert Path("a.txt").read_text() == "1 2\n"


def test_training_data_is_protected_after_it_moves_or_changes(cli, forecaster, tmp_path):
    for path in (forecaster, forecaster / "model"):
        assert_refused(cli, "forecast", path, "--output", "sales.csv", reason="trained on")
    config = forecaster / "config.yaml"
    saved_path = next(line for line in config.read_text().splitlines() if "sales.csv" in line)
    config.write_text(config.read_text().replace(saved_path, f"  file: {tmp_path / 'sales.csv'}"))
    Path("sales.csv").write_text("edited since training\n")
    assert_refused(cli, "forecast", forecaster, "--output", "sales.csv", reason="trained on")


@pytest.mark.parametrize(
    "name", "config.yaml metrics.json failure.txt model/new.csv checkpoints/last.ckpt".split()
)
def test_the_files_of_any_run_are_protected(cli, translator, forecaster, name):
    for output in (forecaster / name, translator / name):
        assert_refused(cli, "forecast", forecaster, "--output", output, reason="reserved")


def test_the_plot_is_checked_like_the_output(cli, forecaster):
    command = ("forecast", forecaster, "--plot")
    assert_refused(cli, *command, forecaster / "plots/loss.png", reason="reserved")
    assert_refused(cli, *command, "a.png", "--output", "a.png", reason="both")


def test_a_command_may_replace_its_own_output_inside_the_run(cli, translator):
    output = translator / "translations.txt"
    for line_count in (2, 1):
        assert cli("translate", translator, "--output", output, stdin=b"1\n" * line_count)[0] == 0
        assert len(output.read_text().splitlines()) == line_count


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError("any text")])
def test_running_out_of_memory_is_recognised_by_type(cli, monkeypatch, error):
    def raise_error(_):
        raise error

    monkeypatch.setattr("heedful.cli.training.train", raise_error)
    status, _, message = cli("train")
    assert (status, "Out of memory" in message) == (2, True)
