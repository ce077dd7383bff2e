"""Continues a finished run for more steps, in a new run directory."""

import shutil
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

lazy import torch

from heedful.api.directories import choose_output_directory
from heedful.config.compose import open_composer
from heedful.config.overrides import get_override_key
from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.files import write_atomically, write_json
from heedful.launch.checks import check_input_files
from heedful.launch.execution import check_ranks, execute_job
from heedful.launch.jobs import JobRequest
from heedful.launch.recipes import apply_resume_overrides
from heedful.storage.models import wrap_read_errors
from heedful.storage.runs import (
    CONFIG,
    FRAME,
    Run,
    check_directory_unused,
    lock_run_directory,
    read_config,
    write_config,
)
from heedful.system.cluster import is_distributed, is_global_zero
from heedful.system.devices import resolve_resources
from heedful.system.signals import report_resume_command

_CREATION_TIMEOUT_SECONDS = 3600  # rank 0 reads the data before it creates the directory
_CHECKPOINT = "checkpoints/last.ckpt"
# A teacher is reused. A refit is trained again, since its length depends on the main stage.
_COPIED_FILES = (_CHECKPOINT, "checkpoints/teacher/last.ckpt", FRAME)


def is_length_override(override: str) -> bool:
    """Return whether `override` sets the length of training."""
    return get_override_key(override) in ("trainer.max_steps", "trainer.max_epochs")


def _check_longer(run: Run, config: Config) -> None:
    """Raise `UserError` unless `config` trains beyond the end of `run`."""
    steps, trainer = run.metrics["train/steps"], config.trainer
    earlier = config.checkpoint.earlier_lengths[-1]  # early stopping may have ended before it
    rows = [row for curve in run.curves.values() for row in curve]
    epochs = max((row["epoch"] for row in rows), default=0)
    limits = {
        "max_steps": (trainer.max_steps, max(steps, earlier.max_steps or 0)),
        "max_epochs": (trainer.max_epochs, max(epochs, earlier.max_epochs or 0)),
    }
    limits = {key: pair for key, pair in limits.items() if pair[0] not in (None, -1)}
    if not limits:
        raise UserError("To continue a run, give a finite trainer.max_steps or trainer.max_epochs.")
    for key, (limit, minimum) in limits.items():
        if (limit or 0) <= minimum:
            raise UserError(
                f"trainer.{key}={limit} must be larger than the {minimum:.6g} of {run}. "
                "It is the total, and not the number to add."
            )


def _check_scheduler(run: Run, config: Config) -> None:
    """Refuse a user's scheduler whose saved state fixes the earlier length of training."""
    if not config.scheduler.target_path:
        return
    with wrap_read_errors(run / _CHECKPOINT):
        checkpoint = torch.load(run / _CHECKPOINT, "cpu", weights_only=True, mmap=True)
    keys = {key for state in checkpoint["lr_schedulers"] for key in state}
    # An explicit `T_max` is the period of a cycle, which goes on.
    if "total_steps" in keys or ("T_max" in keys and "T_max" not in config.scheduler.arguments):
        raise UserError(
            f"scheduler._target_={config.scheduler.target_path} was built for the length of {run}, "
            f"so it cannot continue. To train from the weights, use model.start_from={run}."
        )


def _create_run(source: Run, config: Config, directory: Path) -> None:
    """Create an unfinished run in `directory`, with the checkpoints of `source`."""
    directory.mkdir(parents=True, exist_ok=True)
    with lock_run_directory(directory):
        check_directory_unused(directory)
        for name in _COPIED_FILES:
            if (source / name).is_file():
                with write_atomically(directory / name) as temporary_path:
                    shutil.copyfile(source / name, temporary_path)
        # The earlier steps ran in the source's environment. W&B gets a new run.
        environment = source.environment | {"id": uuid.uuid4().hex[:16]}
        write_json(directory / "environment.json", environment)
        write_config(config, directory)  # last, since this file makes the directory a run


def _wait_until_created(directory: Path) -> None:
    """Wait for rank 0 to create the run, from whose checkpoint every rank starts."""
    deadline = time.monotonic() + _CREATION_TIMEOUT_SECONDS
    while not (directory / CONFIG).is_file():
        if time.monotonic() > deadline:
            raise UserError(f"{directory} did not appear. Every node must share its file system.")
        time.sleep(0.2)


def continue_run(run: Run, overrides: Sequence[str], trust: bool) -> Run:
    """Train a copy of the finished `run` up to the length in `overrides`, and return the copy."""
    if run.status != "finished":
        raise UserError(
            f"{run} is {run.status}, and only a finished run takes a new length. "
            f"First run: heedful resume {run}"
        )
    if not (run / _CHECKPOINT).is_file():
        raise UserError(
            f"{run} has no {_CHECKPOINT}, so its optimizer state is lost. "
            f"To train from the weights, use model.start_from={run}."
        )
    if is_distributed() and "hydra.run.dir" not in map(get_override_key, overrides):
        raise UserError("Under torchrun or srun, name the new directory: hydra.run.dir=PATH.")
    directory = choose_output_directory(overrides, "resume", "continued")
    saved = read_config(run / CONFIG, trust)
    other_overrides = [x for x in overrides if not is_length_override(x)]
    with open_composer() as config_composer:
        config = apply_resume_overrides(config_composer, saved, other_overrides)
        length_overrides = list(filter(is_length_override, overrides))
        values = config.model_dump()
        values["checkpoint"]["earlier_lengths"] = []
        values["early_stopping"]["step"] = None
        config = resolve_resources(config_composer.apply_overrides(values, length_overrides))
    config.checkpoint.earlier_lengths = saved.lengths
    _check_longer(run, config)
    _check_scheduler(run, config)
    check_ranks(config)
    if is_global_zero():
        check_directory_unused(directory)
    check_input_files([JobRequest(config, run.path)])
    if getattr(config.data, "file", None) == str(run / FRAME):
        config.data = config.data.model_copy(update={"file": str(directory / FRAME)})
    if is_global_zero():
        _create_run(run, config, directory)
    _wait_until_created(directory)
    with report_resume_command(directory):
        return execute_job(JobRequest(config, directory))
