"""The schema of the whole config, and the messages for an invalid one."""

from collections.abc import Mapping
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import Field, SerializeAsAny, ValidationError, model_validator

from heedful.config.base import BaseConfig, Count, DataConfig, TargetConfig
from heedful.config.model import ModelConfig
from heedful.config.names import flatten, is_higher_better
from heedful.config.training import (
    CheckpointConfig,
    EarlyStoppingConfig,
    Instantiable,
    LoggerConfig,
    OptimizerConfig,
    SchedulerConfig,
    TrainerConfig,
    TrainingLength,
)
from heedful.errors import UserError
from heedful.registry import TASKS

GROUPS = ("experiment", "model", "data", "optimizer", "scheduler", "trainer", "logger")


def _find_data_configs() -> dict[str, type[DataConfig]]:
    """Return the schema for each value of `data.kind`."""
    return {
        kind: member
        for task in TASKS.values()
        for member in vars(resolve_name(task.data_configs)).values()
        if isinstance(member, type) and issubclass(member, DataConfig)
        if get_origin(annotation := member.model_fields["kind"].annotation) is Literal
        for kind in get_args(annotation)
    }


# For each group that has a `kind` key, the schema of each kind.
KINDS: dict[str, Mapping[str, type[BaseConfig]]] = {
    "model": {kind: resolve_name(task.model_config) for kind, task in TASKS.items()},
    "data": _find_data_configs(),
}


class Config(BaseConfig):
    """Everything that decides a run, as plain, validated values."""

    name: str = "run"
    """The name of the run. By default, the name of the experiment."""
    seed: int = 0
    """The seed of the initial weights, the batch order, dropout and noise."""
    threads: Count | None = Field(None, le=1024)
    """The number of CPU threads of each process. By default the number of cores, up to 8, divided
    among the jobs of a sweep. Rounding depends on it, so the run saves it."""
    compile: bool = False
    """Compile the blocks with `torch.compile`. Without a C++ compiler, training prints a warning
    and continues without compilation."""
    cuda_graphs: bool = False
    """On one CUDA GPU, record the training step and the optimizer step as CUDA graphs, and replay
    them."""
    monitor: str = "val/loss"
    """The validation metric that selects the best weights, drives early stopping and
    `scheduler=plateau`, and ranks runs."""
    monitor_mode: Literal["min", "max"] | None = None
    """Whether a lower or a higher `monitor` is better. By default, it follows from the metric's
    name."""
    model: SerializeAsAny[ModelConfig]
    module: TargetConfig = Field(default_factory=TargetConfig)
    data: SerializeAsAny[DataConfig]
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig)
    scheduler: SchedulerConfig = Field(default_factory=SchedulerConfig)
    trainer: TrainerConfig = Field(default_factory=TrainerConfig)
    callbacks: dict[str, Instantiable | None] = {}
    """Lightning callbacks, by name. `callbacks.NAME._target_` is the class, and the other keys
    under `NAME` are its arguments. `callbacks.NAME=null` removes one."""
    early_stopping: EarlyStoppingConfig = Field(default_factory=EarlyStoppingConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    logger: LoggerConfig = Field(default_factory=LoggerConfig)

    @property
    def mode(self) -> Literal["min", "max"]:
        """Whether `monitor` is minimized or maximized."""
        return self.monitor_mode or ("max" if is_higher_better(self.monitor) else "min")

    @property
    def lengths(self) -> list[TrainingLength]:
        """The length at which each segment of training ends. Only a continued run has several."""
        last = TrainingLength(max_steps=self.trainer.max_steps, max_epochs=self.trainer.max_epochs)
        return [*self.checkpoint.earlier_lengths, last]

    @model_validator(mode="after")
    def check_continuation(self) -> Self:
        if not self.checkpoint.earlier_lengths:
            return self
        if not self.trainer.enable_checkpointing:
            raise ValueError("checkpoint.earlier_lengths needs trainer.enable_checkpointing=true")
        earlier, last = (x.model_dump() for x in self.lengths[-2:])
        for key, value in last.items():
            if value is not None and 0 <= value < (earlier[key] or 0):
                raise ValueError(
                    f"trainer.{key}={value} is below the run's earlier {key}={earlier[key]}. "
                    "To train from the start in one segment, set checkpoint.earlier_lengths=[]"
                )
        return self


def get_defaults(schema: type[BaseConfig]) -> dict[str, Any]:
    """Return the default of each key of `schema` that has one."""
    values = {
        field.alias or key: field.get_default(call_default_factory=True)
        for key, field in schema.model_fields.items()
        if not field.is_required()
    }
    return {k: get_defaults(type(v)) if isinstance(v, BaseConfig) else v for k, v in values.items()}


def _find_recipes(group: str, name: str) -> list[str]:
    """Return the experiments whose `group` has the key `name`."""
    tasks = {"text": "translator", "table": "forecaster"}  # kinds named unlike their recipes
    kinds = [kind for kind, schema in KINDS.get(group, {}).items() if name in schema.model_fields]
    return [task.recipe if (task := TASKS.get(tasks.get(kind, kind))) else kind for kind in kinds]


def build_unknown_key_error(key: str, values: Mapping[str, Any]) -> UserError:
    """Return an error that names the nearest key of the config `values`."""
    known = dict(flatten(get_defaults(Config)))
    for group, kinds in KINDS.items():
        given = values.get(group)
        if isinstance(given, Mapping) and given.get("kind") in kinds:
            known |= flatten(get_defaults(kinds[given["kind"]]), f"{group}.")
    group, _, name = key.partition(".")
    if recipes := _find_recipes(group, name):
        advice = " or ".join(f"experiment={recipe}" for recipe in recipes)
        return UserError(f"This experiment has no key {key}. It belongs to {advice}.")
    candidates = [*known, *GROUPS, "callbacks", "logger.extra"]
    matches = [k for k in known if k.endswith(f".{key}")] or get_close_matches(key, candidates, 1)
    if key == "trainer.callbacks":
        matches = ["callbacks.NAME._target_"]
    advice = f"Did you mean {matches[0]}?" if matches else "`heedful train --cfg job` lists them."
    return UserError(f"There is no key {key}. {advice}")


def _validate_group[S: BaseConfig](
    schema: type[S], given: Mapping[str, Any], values: Mapping[str, Any], *prefix: str
) -> S:
    """Validate `given`, the part of the config `values` under `prefix`."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
    path = [*prefix, *(str(part) for part in first["loc"])]
    if first["type"] == "extra_forbidden":
        raise build_unknown_key_error(".".join([*path, *first.get("ctx", {}).values()]), values)
    if first["type"] == "value_error":
        raise UserError(f"{first['ctx']['error']}.")
    known = dict(flatten(values))  # below a key, pydantic names the members of a union
    keys = [".".join(path[:length]) for length in range(len(path), 0, -1)]
    key = next((key for key in keys if key in known), keys[0])
    reason = first["msg"].replace("Input should", "it should")
    raise UserError(f"{key}={known.get(key, first['input'])} is invalid: {reason}.")


def validate(values: Mapping[str, Any]) -> Config:
    """Turn plain values into a `Config`. Nothing in them is interpolated, imported or called."""
    groups = {}
    for group, kinds in KINDS.items():
        given = values.get(group)
        if not isinstance(given, Mapping) or str(given.get("kind")) not in kinds:
            raise UserError(f"The config needs {group}.kind, one of: {', '.join(kinds)}.")
        groups[group] = _validate_group(kinds[given["kind"]], given, values, group)
    config = _validate_group(Config, {**values, **groups}, values)
    if config.model.kind == "custom" and not config.module.target_path:
        raise UserError("Name your LightningModule: module._target_=module.Class.")
    if config.module.target_path:  # it may log any metric, and train on any task's data
        return config
    if config.model.kind != config.data.task:
        raise UserError(
            f"The model is a {config.model.kind}, but {config.data.kind} data needs a "
            f"{config.data.task} model. Choose another model= or experiment=."
        )
    monitors = TASKS[config.model.kind].monitors
    if config.monitor not in monitors and not config.callbacks:
        raise UserError(f"monitor={config.monitor} is not one of: {', '.join(monitors)}.")
    return config
