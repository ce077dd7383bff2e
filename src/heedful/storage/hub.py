"""Pretrained models: `hf:OWNER/NAME[@REVISION]`, or a directory in the Hugging Face layout.

No other module contacts the hub. Only data files are downloaded, and only tensors are unpickled.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

lazy import httpx2
lazy import huggingface_hub
lazy import torch
lazy from huggingface_hub import constants, errors
lazy from pydantic import AfterValidator, BeforeValidator
lazy from safetensors.torch import load_file

from heedful.console import log
from heedful.errors import UserError
from heedful.files import read_json
from heedful.registry import TASKS

HUB_PREFIX = "hf:"
_HUB_NAME = re.compile(rf"{HUB_PREFIX}(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\S+))?")
# In order of preference. Each index lists the shards that the pattern after it matches.
_WEIGHT_FORMATS = (
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


def is_hub_name(name: str | PathLike[str]) -> bool:
    """Return whether `name` starts with `hf:`."""
    return str(name).startswith(HUB_PREFIX)


def is_pretrained(name: str | PathLike[str]) -> bool:
    """Return whether `name` is a hub name, or a directory in the hub's layout that is not a run."""
    path = Path(name).expanduser()
    is_run = any((path / file).is_file() for file in ("model.json", "model/model.json"))
    return is_hub_name(name) or ((path / "config.json").is_file() and not is_run)


def _make_absolute(name: str) -> str:
    return name if is_hub_name(name) else str(Path(name).expanduser().absolute())


# The type of a config key that names a run, a directory or a hub model.
type ModelName = Annotated[str, BeforeValidator(str), AfterValidator(_make_absolute)]


@dataclass(frozen=True)
class PretrainedModel:
    """The local files of a pretrained model."""

    name: str  # `hf:OWNER/NAME@COMMIT`, or an absolute path: what a run's config should record
    revision: str | None  # the commit, for a hub model
    directory: Path
    config: dict[str, Any]  # config.json
    task: str  # a key of `TASKS`
    weight_files: list[Path]

    def load_weights(self) -> dict[str, torch.Tensor]:
        """Return all the model's tensors, by their published names."""
        weights: dict[str, torch.Tensor] = {}
        for path in self.weight_files:
            if path.suffix == ".safetensors":
                weights |= load_file(path)
            else:
                weights |= torch.load(path, map_location="cpu", weights_only=True)
        return weights


def fetch_pretrained(name: str | PathLike[str]) -> PretrainedModel:
    """Locate the model that `name` gives, and download the files that are not in the cache.

    The architecture is checked before the weights are downloaded. A complete cached copy is used
    without a request, unless `name` gives a branch or a tag, as in `hf:OWNER/NAME@main`.
    """
    name = _make_absolute(str(name))
    if not is_hub_name(name):
        return _read_directory(name, Path(name))
    if not (match := _HUB_NAME.fullmatch(name)):
        raise UserError(f"{name} is not of the form hf:OWNER/NAME or hf:OWNER/NAME@REVISION.")
    repository, revision = match["repository"], match["revision"]
    if not revision or re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(UserError):
            return _fetch_snapshot(repository, revision, use_network=False)
    log.info(f"Fetching {name} from {constants.ENDPOINT}.")
    return _fetch_snapshot(repository, revision, use_network=True)


def _fetch_snapshot(repository: str, revision: str | None, use_network: bool) -> PretrainedModel:
    name = f"{HUB_PREFIX}{repository}"
    directory = _download_files(repository, revision, ["config.json"], use_network)
    commit = directory.name
    task = _find_task(name, _read_config(name, directory))
    for patterns in _WEIGHT_FORMATS:
        _download_files(repository, commit, [*patterns, *TASKS[task].pretrained_files], use_network)
        if (directory / patterns[0]).is_file():
            break
    return _read_directory(f"{name}@{commit}", directory, commit)


@contextmanager
def _disable_telemetry() -> Iterator[None]:
    previous_value, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = previous_value


def _download_files(
    repository: str, revision: str | None, patterns: Sequence[str], use_network: bool
) -> Path:
    """Return the snapshot directory, with the files that match `patterns`."""
    name = f"{HUB_PREFIX}{repository}"
    try:
        with _disable_telemetry():
            directory = huggingface_hub.snapshot_download(
                repository,
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=not use_network,
                max_workers=1,  # one file holds almost all the bytes
            )
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{name} has no revision {revision}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{name} is not on the hub. Check its spelling. If it is private or gated, log in "
            "with: hf auth login"
        ) from error
    except (OSError, httpx2.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{name} is not in the cache, and its download failed ({cause}). Check the connection, "
            "set HF_ENDPOINT to a mirror, or name a directory that holds the model's files."
        ) from error
    return Path(str(directory))


def _read_config(name: str, directory: Path) -> dict[str, Any]:
    try:
        return dict(read_json(directory / "config.json"))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"{name} has no valid config.json ({error}).") from error


def _find_task(name: str, config: dict[str, Any]) -> str:
    architectures = config.get("architectures") or [config.get("model_type")]
    tasks = {x: key for key, task in TASKS.items() for x in task.pretrained_architectures}
    if architectures[0] not in tasks:
        raise UserError(
            f"{name} has the architecture {architectures[0]}, which heedful cannot load. "
            f"The supported architectures are: {', '.join(tasks)}."
        )
    return tasks[architectures[0]]


def _read_directory(name: str, directory: Path, revision: str | None = None) -> PretrainedModel:
    config = _read_config(name, directory)
    task = _find_task(name, config)
    for patterns in _WEIGHT_FORMATS:
        if (directory / patterns[0]).is_file():
            weight_files = sorted(directory.glob(patterns[-1]))
            return PretrainedModel(name, revision, directory, config, task, weight_files)
    raise UserError(f"{name} has no weights: neither model.safetensors nor pytorch_model.bin.")
