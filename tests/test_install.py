"""install.py, with its subprocesses replaced by a recorder."""

import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def installer():
    spec = importlib.util.spec_from_file_location("install", ROOT / "install.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("system", "has_nvidia_gpu", "expected_build"),
    [
        ("linux", False, "cpu"),
        ("linux", True, None),
        ("win32", False, None),
        ("win32", True, "cu132"),
        ("darwin", False, None),
    ],
)
def test_torch_build_suits_the_computer(installer, system, has_nvidia_gpu, expected_build):
    assert installer.select_torch_build(system, has_nvidia_gpu) == expected_build


@pytest.mark.parametrize(
    ("build", "expected_fallback"), [("cpu", "with CUDA"), ("cu132", "for the CPU")]
)
def test_failed_torch_index_names_the_fallback(
    installer, build, expected_fallback, monkeypatch, capsys
):
    calls = []
    monkeypatch.setattr(installer, "install_packages", lambda _, x, **__: calls.append(x))
    monkeypatch.setenv("HEEDFUL_TORCH_INDEX", "file:///mirror/")
    installer.install_torch("python", build)
    index, requirement = f"file:///mirror/{build}", f"{installer.TORCH}+{build}"
    assert calls == [["--no-deps", "--default-index", index, requirement]]
    assert f"Taking PyTorch {expected_fallback}" in capsys.readouterr().out
