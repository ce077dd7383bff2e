"""W&B's mode, login, entity and tags. No test starts an online run."""

import os
from pathlib import Path

import pytest
import wandb
from helpers import QUICK
from wandb.sdk.lib.wbauth import write_netrc_auth

from heedful.errors import UserError
from heedful.training.wandb_runs import resolve_wandb_mode

API_KEY, LOCAL_HOST = "0" * 40, "http://localhost:9"


@pytest.fixture(autouse=True)
def fresh_wandb_session(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    wandb.teardown()
    yield
    wandb.teardown()


def write_settings(directory, line):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "settings").write_text(f"[default]\n{line}\n")


def test_mode_is_online_only_with_a_login_for_the_default_host():
    assert resolve_wandb_mode(False) == "offline"
    write_netrc_auth(host=wandb.Settings().base_url, api_key=API_KEY)  # as `wandb login` does
    assert resolve_wandb_mode(False) == "online"
    assert resolve_wandb_mode(True) == "offline"


def test_login_must_be_for_the_host_of_the_settings_file():
    write_settings("config", f"base_url = {LOCAL_HOST}")
    write_netrc_auth(host=wandb.Settings().base_url, api_key=API_KEY)
    assert resolve_wandb_mode(False) == "offline"
    write_netrc_auth(host=LOCAL_HOST, api_key=API_KEY)
    assert resolve_wandb_mode(False) == "online"


@pytest.mark.parametrize("directory", ["wandb", "config"])
@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_settings_file_stops_uploads_even_after_the_session_began(monkeypatch, directory, mode):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    assert resolve_wandb_mode(False) == "online"
    write_settings(directory, f"mode = {mode}")  # as `wandb offline` does
    assert resolve_wandb_mode(False) == mode


def test_malformed_api_key_is_a_user_error(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "short")
    with pytest.raises(UserError, match="wandb login"):
        resolve_wandb_mode(False)


def test_run_without_a_login_is_offline_and_has_its_entity_project_and_tags(cli, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", LOCAL_HOST)
    monkeypatch.setenv("WANDB_PROJECT", "my-project")
    monkeypatch.setenv("MY_TOKEN", "hunter2-secret")
    expected_environment = dict(os.environ)
    options = ["logger=wandb", "logger.entity=my-team", "logger.tags=[first-tag,2027]"]
    status, _, err = cli("train", *QUICK, "trainer.max_steps=1", *options, "hydra.run.dir=run")
    assert (status, "wandb sync" in err) == (0, True)
    assert dict(os.environ) == expected_environment
    (path,) = Path("run").glob("wandb/offline-run-*/*.wandb")
    for text in (b"\x07my-team", b"\x0amy-project", b"\x09first-tag"):  # length-prefixed fields
        assert text in path.read_bytes()
    assert not any(b"hunter2" in x.read_bytes() for x in Path().rglob("*") if x.is_file())


def test_disabled_mode_writes_no_file(train, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    run = train(*QUICK, "trainer.max_steps=1", "logger=wandb")
    assert (run.status, list(run.path.rglob("*.wandb"))) == ("finished", [])
