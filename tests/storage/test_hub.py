import dataclasses
import hashlib
import json
import os
import pickle

import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils._http import default_client_factory
from safetensors.torch import save

from heedful import UserError
from heedful.registry import TASKS
from heedful.storage.hub import fetch_pretrained

COMMIT = "a" * 40


class MockHub:
    """Serves the repository `owner/model` in process, and records the requests."""

    def __init__(self):
        self.requests, self.is_offline = [], False
        self.files = {
            "config.json": json.dumps({"architectures": ["Example"]}).encode(),
            "model.safetensors": save({"weight": torch.ones(2)}),
            "pytorch_model.bin": b"the same weights",
            "vocabulary.txt": b"a",
            "modeling.py": b"raise SystemExit",
        }

    def handle_request(self, request):
        self.requests.append(request)
        path = request.url.path
        if self.is_offline:
            raise httpx2.ConnectError("no route to host")
        if "owner/model" not in path:
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        if path.endswith("/revision/v9"):
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for name, x in self.files.items()
            ]
            return httpx2.Response(200, json=entries)
        if path.startswith("/api/"):
            return httpx2.Response(200, json={"id": "owner/model", "sha": COMMIT})
        content = self.files[path.rpartition("/")[2]]
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        return httpx2.Response(200, content=content, headers=headers)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    task = dataclasses.replace(
        TASKS["custom"], pretrained_architectures=("Example",), pretrained_files=("vocabulary.txt",)
    )
    monkeypatch.setitem(TASKS, "custom", task)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    mock = MockHub()
    transport = httpx2.MockTransport(mock.handle_request)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield mock
    huggingface_hub.set_client_factory(default_client_factory)


def test_only_needed_files_are_downloaded_and_the_cache_works_offline(hub):
    model = fetch_pretrained("hf:owner/model")
    assert (model.name, model.task) == (f"hf:owner/model@{COMMIT}", "custom")
    file_names = {path.name for path in model.directory.iterdir()}
    assert file_names == {"config.json", "model.safetensors", "vocabulary.txt"}
    assert model.load_weights()["weight"].tolist() == [1, 1]
    assert not any("torch" in request.headers["user-agent"] for request in hub.requests)
    hub.requests.clear()
    assert fetch_pretrained("hf:owner/model") == fetch_pretrained(model.name) == model
    assert not hub.requests
    hub.is_offline = True
    assert fetch_pretrained("hf:owner/model@main") == model


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:model", "hf:OWNER/NAME"),
        ("hf:owner/misspelt", "is not on the hub"),
        ("hf:owner/model@v9", "no revision v9"),
    ],
)
def test_invalid_name_is_explained(hub, name, message):
    with pytest.raises(UserError, match=message):
        fetch_pretrained(name)


def test_missing_connection_is_explained(hub):
    hub.is_offline = True
    with pytest.raises(UserError, match=r"not in the cache.*no route to host"):
        fetch_pretrained("hf:owner/model")


def test_other_architecture_is_refused_before_its_weights_are_downloaded(hub):
    hub.files["config.json"] = json.dumps({"architectures": ["BartModel"]}).encode()
    with pytest.raises(UserError, match="architecture BartModel"):
        fetch_pretrained("hf:owner/model")
    assert not any("safetensors" in request.url.path for request in hub.requests)


def test_only_tensors_are_unpickled(hub, tmp_path):
    (tmp_path / "config.json").write_bytes(hub.files["config.json"])
    torch.save({"weight": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    assert list(fetch_pretrained(tmp_path).load_weights()) == ["weight"]
    torch.save({"weight": os.getcwd}, tmp_path / "pytorch_model.bin")
    with pytest.raises(pickle.UnpicklingError):
        fetch_pretrained(tmp_path).load_weights()
