"""What a run ran on. Environment variables are never recorded, since they hold secrets."""

import platform
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from heedful.config.schema import Config
from heedful.system.devices import get_world_size, select_accelerator, select_precision

_PACKAGES = "heedful lightning hydra-core torchmetrics numpy pandas sentencepiece sacrebleu"


def _describe_checkout() -> dict[str, Any] | None:
    """Return the commit of the git checkout that holds this code, if there is one."""

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(Path(__file__).parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    if not shutil.which("git") or not (commit := run_git("rev-parse", "--verify", "-q", "HEAD")):
        return None
    return {"commit": commit, "modified": bool(run_git("status", "--porcelain", "-uno"))}


def describe_environment(config: Config, hashes: dict[str, str]) -> dict[str, Any]:
    device_type = select_accelerator(config)
    return {
        "versions": {
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            **{name: version(name) for name in _PACKAGES.split()},
        },
        "git": _describe_checkout(),
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": torch.cpu.get_capabilities().get("cpu_name"),
            "cpu_features": " ".join(
                sorted(k for k, value in torch.cpu.get_capabilities().items() if value is True)
            ),
            "accelerator": device_type,
            "gpu": torch.cuda.get_device_name() if device_type == "cuda" else None,
        },
        "threads": config.threads,
        "world_size": get_world_size(config),
        "precision": select_precision(config),
        "data": hashes,
    }
