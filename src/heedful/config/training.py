"""The keys of the optimizer, the scheduler, the trainer, the checkpoints and the loggers."""

import math
from datetime import timedelta
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from heedful.config.base import BaseConfig, Count, Share, TargetConfig

_PRECISION_ALIASES = {"16": "16-mixed", "bf16": "bf16-mixed", "32": "32-true", "64": "64-true"}
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


def _check_target(values: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(values.get("_target_"), str):
        raise ValueError(f"the arguments {values} name no class: add _target_=module.Class")
    return values


# A class by `_target_`, with its arguments.
Instantiable = Annotated[dict[str, Any], AfterValidator(_check_target)]
# As in Lightning: a whole number counts batches, and a number with a point is a share of them.
BatchLimit = Annotated[StrictInt, Field(ge=0)] | Annotated[float, Field(ge=0, le=1)]
TimeUnit = Literal["weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds"]
Duration = Annotated[str, Field(pattern=r"^\d+:\d+:\d+:\d+$")] | dict[TimeUnit, float]


class OptimizerConfig(TargetConfig):
    """`optimizer=NAME` selects a preset of these keys."""

    name: Literal["adam", "adamw", "muon"] = "adam"
    """The optimizer. `muon` uses orthogonalized momentum for the matrices in the blocks, and AdamW
    for the other parameters."""
    lr: Annotated[float, Field(ge=0)] | None = 1e-3
    """The peak learning rate. Null is 0.006, or more for a model that `trainer.max_time` makes
    smaller."""
    betas: Annotated[list[Share], Field(min_length=2, max_length=2)] | None = None
    """Adam's two decay rates. By default `[0.9, 0.999]`."""
    eps: Annotated[float, Field(gt=0)] | None = None
    """Adam's epsilon. By default `1e-8`."""
    weight_decay: Annotated[float, Field(ge=0)] | None = 0
    """The weight decay. It does not apply to norms and biases."""
    momentum: Share | None = None
    """Muon's momentum. By default 0.95."""

    @property
    def resolved_lr(self) -> float:
        return 0.006 if self.lr is None else self.lr


class SchedulerConfig(TargetConfig):
    """`scheduler=NAME` selects a preset of these keys."""

    name: Literal["constant", "step", "plateau", "inverse_sqrt", "cosine", "linear"] = "constant"
    """The learning-rate schedule after the warm-up. `linear` and `cosine` decay to zero at the last
    step, and `inverse_sqrt` is the paper's."""
    warmup: Annotated[float, Field(ge=0)] = 0
    """The number of warm-up steps. A value below 1 is a fraction of all steps."""
    every: Count = 10
    """The number of epochs between two reductions of the `step` schedule."""
    factor: Annotated[float, Field(gt=0, le=1)] | None = None
    """Each reduction of `step` and `plateau` multiplies the learning rate by this factor. By
    default 0.5."""
    patience: Annotated[int, Field(ge=0)] | None = None
    """`plateau` reduces the learning rate after this many validations without an improvement. By
    default 2."""
    interval: Literal["step", "epoch"] = "step"
    """Whether a `_target_` scheduler advances after each optimizer step or after each epoch."""

    @model_validator(mode="after")
    def check_warmup(self) -> Self:
        if self.target_path and self.warmup:
            raise ValueError(
                f"scheduler.warmup={self.warmup} applies to the built-in schedulers, "
                "not to scheduler._target_. Set scheduler.warmup=0"
            )
        return self


class TrainerConfig(BaseConfig):
    """The arguments of Lightning's `Trainer`. A null takes Lightning's default, unless noted."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    """The type of device. `auto` uses a GPU if one works."""
    strategy: str | Instantiable = "auto"
    """`auto`, `ddp`, `ddp_find_unused_parameters_true`, `ddp_find_unused_parameters_false`, or a
    class in `_target_`. FSDP, DeepSpeed and the spawn strategies are not supported."""
    devices: (
        Count
        | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]
        | Literal["auto", -1]
    ) = 1
    """The number of processes on each node, or a list of GPU indices. `auto` and -1 use every GPU,
    or two processes on a CPU. The processes split each batch."""
    num_nodes: Count = 1
    """The number of nodes, under torchrun or `srun`."""
    precision: Annotated[
        Literal["32-true", "bf16-mixed", "16-mixed", "64-true", "bf16-true"],
        BeforeValidator(lambda value: _PRECISION_ALIASES.get(str(value), value)),
    ] = "32-true"
    """The floating-point format of training. On a CPU, `16-mixed` uses bf16. Models are always
    saved in fp32."""
    max_epochs: Annotated[int, Field(ge=-1)] | None = None
    """The number of epochs to train. Overriding it clears the recipe's `max_steps`."""
    min_epochs: Count | None = None
    """Early stopping waits for this many epochs."""
    max_steps: Annotated[int, Field(ge=-1)] | None = None
    """The number of optimizer steps to train. Overriding it clears the recipe's `max_epochs`. If
    both are null, the data decides. 0 scores and saves the model without training."""
    min_steps: Count | None = None
    """Early stopping waits for this many optimizer steps."""
    max_time: Duration | None = None
    """The time limit of training, as `DD:HH:MM:SS`. `experiment=translate` chooses the model's
    size and `max_steps` to fit it. With `max_steps=-1`, training runs until this limit, and
    `linear` and `cosine` stay at the peak learning rate."""
    accumulate_grad_batches: Count | None = None
    """Split each batch into this many parts, to save memory. Unlike in Lightning, the batch of one
    optimizer step keeps its size."""
    val_check_interval: Count | Annotated[float, Field(gt=0)] | Duration | None = None
    """The interval between validations: optimizer steps (`200`), epochs if it has a decimal point
    (`0.5`), or a duration. By default one epoch. Training always ends with a validation."""
    check_val_every_n_epoch: Count | None = None
    """Validate after this many epochs, if `val_check_interval` is null."""
    num_sanity_val_steps: Annotated[int, Field(ge=-1)] = 0
    """The number of validation batches to run before training."""
    limit_train_batches: BatchLimit | None = None
    """Use only this number, or this fraction, of the training batches."""
    limit_val_batches: BatchLimit | None = None
    """Use only this number, or this fraction, of the validation batches."""
    limit_test_batches: BatchLimit | None = None
    """Use only this number, or this fraction, of the test batches."""
    limit_predict_batches: BatchLimit | None = None
    """Use only this number, or this fraction, of the prediction batches."""
    overfit_batches: BatchLimit | None = None
    """Train repeatedly on this number, or this fraction, of the batches, to check that the model
    can fit them."""
    fast_dev_run: bool | Count = False
    """Run only one batch, or this many, of training, validation and test."""
    gradient_clip_val: Annotated[float, Field(ge=0)] | None = None
    """Clip the gradient to this limit."""
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    """Clip the norm of the gradient (the default), or each of its values."""
    deterministic: bool | Literal["warn"] = False
    """Use only torch's deterministic algorithms. With `warn`, an operation that has none prints a
    warning instead of failing."""
    benchmark: bool | None = None
    """Sets `torch.backends.cudnn.benchmark`."""
    detect_anomaly: bool = False
    """Report the operation that produces a NaN gradient. It is slow."""
    profiler: Literal["simple", "advanced", "pytorch"] | Instantiable | None = None
    """One of Lightning's profilers, or a class in `_target_`. It writes to `RUN/profile`."""
    plugins: list[Instantiable] | Instantiable | None = None
    """Lightning plugins, each with a `_target_`."""
    logger: bool = True
    """`false` turns off all loggers."""
    log_every_n_steps: Count = 20
    """The number of optimizer steps between two logs of the training metrics."""
    enable_progress_bar: bool = True
    """Show the progress of training."""
    enable_checkpointing: bool = True
    """Save checkpoints. Without them, an interrupted run starts again from step 0."""
    enable_model_summary: bool = False
    """Print Lightning's table of the model's layers."""
    enable_autolog_hparams: bool | None = None
    """Let Lightning log the module's hyperparameters when training starts."""
    inference_mode: bool = False
    """Validate under `torch.inference_mode` instead of `torch.no_grad`."""
    use_distributed_sampler: bool | None = None
    """Let Lightning add a `DistributedSampler` to your own data loaders."""
    sync_batchnorm: bool | None = None
    """Synchronize batch norm layers across processes."""
    reload_dataloaders_every_n_epochs: Annotated[int, Field(ge=0)] | None = None
    """Build the data loaders again after this many epochs."""
    default_root_dir: str | None = None
    """Lightning's output directory, as a path relative to the run directory."""
    barebones: bool = False
    """Not supported, because it turns off the metrics that a run records."""
    model_registry: str | None = None
    """Not supported, because it replaces the checkpoints that a run resumes from."""

    @property
    def max_seconds(self) -> float:
        """`max_time` in seconds, or infinity."""
        duration: Any = self.max_time
        if isinstance(duration, str):
            units = ("days", "hours", "minutes", "seconds")
            duration = dict(zip(units, map(float, duration.split(":")), strict=True))
        return timedelta(**duration).total_seconds() if duration else math.inf

    @property
    def has_length(self) -> bool:
        """Whether these keys decide when training ends. Otherwise the task chooses `max_steps`."""
        if self.max_steps == -1 and self.max_time:
            return True
        return self.max_epochs is not None or self.max_steps not in (None, -1)

    @model_validator(mode="after")
    def check_supported(self) -> Self:
        if self.accelerator == "mps" and self.devices not in (1, -1, [0], "auto"):
            raise ValueError("Apple's GPU is one device: set trainer.devices=1")
        if isinstance(self.strategy, str) and self.strategy not in STRATEGIES:
            raise ValueError(
                f"trainer.strategy={self.strategy} is not supported: each rank must be a process "
                f"that heedful starts, and hold the whole model. Use {', '.join(STRATEGIES)}"
            )
        if self.barebones:
            raise ValueError(
                "trainer.barebones=true disables self.log, which a run's metrics come from. Use "
                "trainer.logger=false trainer.enable_checkpointing=false instead"
            )
        if self.model_registry:
            raise ValueError(
                "trainer.model_registry would replace the checkpoints that a run resumes from. "
                "Add the registry's checkpoint callback with callbacks.NAME._target_ instead"
            )
        root = PurePath(self.default_root_dir or "")
        if root.anchor or ".." in root.parts:
            raise ValueError(
                f"trainer.default_root_dir={root} must be a relative path inside the run "
                "directory. hydra.run.dir moves the whole run"
            )
        return self


class EarlyStoppingConfig(BaseConfig):
    """The arguments of Lightning's `EarlyStopping`."""

    patience: Count | None = None
    """Stop training after this many validations without an improvement of `monitor`. Null never
    stops early."""
    min_delta: Annotated[float, Field(ge=0)] = 0
    """The smallest change of `monitor` that counts as an improvement."""
    step: Count | None = None
    """Stops after this step, in place of `trainer.max_time`, and leaves the schedule unchanged.
    `reproduce` sets it to the last step of a run that had a time limit."""


class TrainingLength(BaseConfig):
    """A pair of values of `trainer.max_steps` and `trainer.max_epochs`."""

    max_steps: int | None = None
    max_epochs: int | None = None


class CheckpointConfig(BaseConfig):
    """An average replaces the best single model only if it has a better `monitor`."""

    keep: Annotated[int, Field(ge=0)] = 0
    """Keep the last N validated models, in `RUN/checkpoints/step_STEP/`."""
    average: Annotated[int, Field(ge=0)] = 0
    """Average the weights of the last N validated models."""
    ema: Share | None = None
    """Keep an exponential moving average of the weights, with this decay for each step, such as
    0.999."""
    earlier_lengths: list[TrainingLength] = []
    """The lengths at which this run finished and was then continued. `heedful resume` sets it, and
    `heedful reproduce` trains the same segments."""

    @property
    def has_averaging(self) -> bool:
        return self.average > 1 or bool(self.ema)


class LoggerConfig(BaseConfig):
    """`logger=NAME` selects a preset of these keys. W&B is Weights & Biases."""

    tensorboard: bool = True
    """Log to `RUN/tensorboard/`."""
    wandb: bool = False
    """Log to W&B."""
    csv: bool = False
    """Log to `RUN/csv/metrics.csv`."""
    diagnostics: bool = True
    """Also log gradient norms, throughput, memory use and attention images."""
    project: str | None = None
    """The W&B project. By default W&B's own setting, or else `heedful`."""
    entity: str | None = None
    """The W&B user or team. By default W&B's own setting."""
    tags: list[Annotated[str, BeforeValidator(str)]] = []
    """The tags of the W&B run."""
    offline: bool = False
    """Save the W&B run locally, and never upload it."""
    extra: dict[str, Instantiable | None] = {}
    """Other Lightning loggers, by name. `logger.extra.NAME._target_` is the class, and the other
    keys under `NAME` are its arguments."""
