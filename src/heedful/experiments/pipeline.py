"""Chooses the pipeline of a config, and checks all that the config names before a run starts."""

from collections.abc import Collection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from heedful.config.schema import Config, validate
from heedful.errors import UserError
from heedful.imports import import_object
from heedful.registry import TASKS
from heedful.system import devices
lazy from heedful.training.checks import check_training_config
lazy from heedful.training.pipeline import Pipeline


def _get_pipeline_class(config: Config) -> Any:
    pipeline_class = resolve_name(TASKS[config.model.kind].pipeline)
    if path := config.module.target_path:
        target = import_object(path, "module._target_")
        if not (isinstance(target, type) and issubclass(target, pipeline_class.module_class)):
            return resolve_name(TASKS["custom"].pipeline)
        if config.model.kind not in (config.data.task, "custom"):
            raise UserError(f"module._target_={path} cannot train on {config.data.kind} data.")
    return pipeline_class


def prepare(config: Config) -> Pipeline:
    """Read the data of `config`. The result's `config` is a copy with its defaults resolved."""
    devices.select_accelerator(config)  # report a missing GPU before a long read
    check_training_config(config)
    pipeline = _get_pipeline_class(config)(config)
    validate(pipeline.config.model_dump())  # the resolved keys must fit the overridden ones
    if config.module.target_path:
        pipeline.build_module()
    return pipeline


def evaluate(
    run: Path, config: Config, overridden_keys: Collection[str], trust: bool
) -> dict[str, Any]:
    """Score the model of `run` on the data of `config`."""
    if not (path := TASKS[config.model.kind].evaluate):
        raise UserError(
            f"{run} has its own module, which heedful cannot score on other data. "
            "Pass heedful.load(RUN, trust=True) to Lightning's Trainer.test."
        )
    return resolve_name(path)(run, config, overridden_keys, trust)
