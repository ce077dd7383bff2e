"""Symbolic links in a received run or sweep, and runs that have moved."""

import shutil
from pathlib import Path

import pytest
from helpers import requires_posix

import heedful
from heedful.files import write_text
from heedful.storage.runs import Run, read_config_values

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"
pytestmark = requires_posix


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def link_outside(path, is_directory):
    """Move `path` to outside/, or create it there, and leave a symbolic link in its place."""
    target = Path("outside", path.name).absolute()
    target.parent.mkdir()
    if path.exists():
        path.rename(target)
    else:
        write_text(target / "curves.png" if is_directory else target, "secret")
    path.symlink_to(target)


@pytest.mark.parametrize(
    "name",
    "plots/ checkpoints/ tensorboard/ model/ train.log failure.txt .lock model/tokenizer.model "
    "environment.json".split(),
)
def test_no_command_follows_a_link_out_of_a_run(cli, name):
    run = Path(shutil.copytree(FIXTURES / "translator", "run"))
    (run / "metrics.json").unlink()
    link_outside(run / name, name.endswith("/"))
    before = read_tree("outside")
    for command in ("resume", "reproduce", "evaluate", "translate", "attention"):
        status, _, error = cli(command, run)
        assert (status, "symbolic link" in error) == (2, True), command
    assert "secret" not in cli("compare", run, "--csv")[1]
    assert read_tree("outside") == before


@pytest.mark.parametrize("name", ["0", "sweep.yaml"])
def test_resume_does_not_follow_a_link_out_of_a_sweep(cli, name):
    shutil.copytree(FIXTURES / "interrupted_forecaster", "sweep/0")
    write_text(Path("sweep/sweep.yaml"), "jobs: {'0': ''}\n")
    link_outside(Path("sweep", name), name == "0")
    before = read_tree("outside")
    status, _, error = cli("resume", "sweep")
    assert (status, "symbolic link" in error) == (2, True)
    assert read_tree("outside") == before


def test_a_run_may_be_reached_through_a_link_and_contain_links_to_itself(cli):
    shutil.copytree(FIXTURES / "translator", "run")
    Path("latest").symlink_to("run")
    Path("run/last.ckpt").symlink_to("checkpoints/last.ckpt")
    Path("run/wandb").mkdir()
    Path("run/wandb/debug-core.log").symlink_to(Path("cache.log").absolute())
    assert Run.at("latest").status == "finished"
    assert cli("translate", "latest", stdin=b"1 2\n")[0] == 0


def test_a_model_in_the_hub_cache_loads():
    snapshot, blobs = Path("models--a--b/snapshots/abc"), Path("models--a--b/blobs")
    shutil.copytree(FIXTURES / "translator/model", blobs)
    snapshot.mkdir(parents=True)
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    expected = heedful.load(FIXTURES / "translator").translate(["1 2"])
    assert heedful.load(snapshot).translate(["1 2"]) == expected


@pytest.mark.parametrize("owner", ["moved", "moved/0"])
@pytest.mark.parametrize("saved_path", ["/old/data.parquet", r"C:\old\data.parquet"])
def test_a_moved_run_finds_its_saved_data_frame(tmp_path, owner, saved_path):
    write_text(tmp_path / "moved/sweep.yaml", "jobs: {}\n")
    config = tmp_path / "moved/0/config.yaml"
    write_text(config, f"format: 3\ndata:\n  file: {saved_path}\n")
    assert read_config_values(config)["data"]["file"] == saved_path
    (tmp_path / owner / "data.parquet").touch()
    assert Path(read_config_values(config)["data"]["file"]).samefile(
        tmp_path / owner / "data.parquet"
    )
