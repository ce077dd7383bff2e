"""The `model/` directory: all that inference needs, and nothing pickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

lazy from safetensors.torch import load_file, save
lazy from torch import nn

from heedful.console import log
from heedful.errors import UserError
from heedful.files import read_json, write_atomically, write_json
from heedful.imports import Trust, check_trust
from heedful.registry import TASKS
from heedful.storage.hub import fetch_pretrained, is_pretrained
from heedful.storage.links import check_links
from heedful.storage.migrations import FORMAT, check_format, rename_keys
lazy from heedful.transformer.lora import get_merged_parameters

SNAPSHOT = "snapshot.json"  # the `step` of a model that was saved during training


def find_model(run: str | PathLike[str]) -> Path:
    """Return the model directory of `run`, which may also be that directory or a copy of it.

    For a pretrained model, it is the directory of the published files.
    """
    if is_pretrained(run):
        return fetch_pretrained(run).directory
    run = Path(run).expanduser()
    for directory in (run / "model", run):
        if (directory / "model.json").is_file():
            is_in_run = directory.name == "model" and (directory.parent / "config.yaml").is_file()
            check_links(directory.parent if is_in_run else run)
            return directory
    if (run / "config.yaml").is_file():
        raise UserError(f"{run} has no model yet. Finish it with: heedful resume {run}")
    if (run / "sweep.yaml").is_file():
        raise UserError(f"{run} is a sweep. Name one of its runs, such as {run / '0'}.")
    problem = (
        "is not a run directory: it has no model/model.json" if run.exists() else "does not exist"
    )
    raise UserError(f"{run} {problem}. Name a directory that `heedful train` made.")


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any error in reading `path` to a `UserError` that reports it as damaged."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except Exception as error:  # each file format's library raises its own types
        cause = str(error).strip().splitlines() or [type(error).__name__]
        raise UserError(f"{path} is damaged or truncated ({cause[0]}). Copy it again.") from error


def read_metadata(directory: Path, trust: Trust) -> dict[str, Any]:
    """Read `model.json`, under the current format's names. A pretrained model has only `task`."""
    if is_pretrained(directory):
        return {"task": fetch_pretrained(directory).task}
    with wrap_read_errors(directory):
        metadata = read_json(directory / "model.json")
        check_format(metadata["format"], directory)
        if metadata["task"] not in TASKS:
            raise ValueError("model.json names no task")
        check_trust(metadata["network"], directory, trust)
        return rename_keys(metadata, "metadata", metadata["format"])


@contextmanager
def write_model(directory: Path, network: nn.Module, metadata: dict[str, Any]) -> Iterator[Path]:
    """Write the weights and `model.json`, and yield the directory for the task's other files.

    `metadata` has the `task`, and under `network` the keyword arguments that build it.
    """
    with write_atomically(directory) as partial_directory:
        partial_directory.mkdir()
        # A tied matrix is listed once.
        named_tensors = [*get_merged_parameters(network).items(), *network.named_buffers()]
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in named_tensors}
        (partial_directory / "weights.safetensors").write_bytes(save(tensors))
        write_json(partial_directory / "model.json", metadata | {"format": FORMAT})
        yield partial_directory


def load_weights(network: nn.Module, directory: Path, stored_format: int) -> None:
    """Copy the weights saved in `directory` into `network`."""
    with wrap_read_errors(directory):
        saved = rename_keys(load_file(directory / "weights.safetensors"), "weights", stored_format)
        named_tensors = dict([*network.named_parameters(), *network.named_buffers()])
        if {k: v.shape for k, v in named_tensors.items()} != {k: v.shape for k, v in saved.items()}:
            raise ValueError("its weights do not fit the network that model.json describes")
        for name, tensor in named_tensors.items():
            tensor.detach().copy_(saved[name])
        if (directory / SNAPSHOT).is_file():
            step = read_json(directory / SNAPSHOT)["step"]
            log.warning(f"Using the weights of step {step}, saved before training had finished.")
