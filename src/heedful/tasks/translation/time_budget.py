"""Chooses the model size and the step count that fit `trainer.max_time`, by timing a few steps."""

import math
from collections.abc import Callable
from typing import NamedTuple

from heedful.config.schema import Config
from heedful.console import log
from heedful.system import devices
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.data.batches import TokenPairs
from heedful.tasks.translation.data.config import TextFilesConfig
from heedful.tasks.translation.data.corpus import MAX_VOCABULARY_SIZE
from heedful.tasks.translation.datamodule import TranslationDataModule
from heedful.tasks.translation.defaults import ModelSize, set_model_size
from heedful.training.module import BaseModule
from heedful.training.timing import measure_step_seconds


class ReducedSize(NamedTuple):
    model: ModelSize
    max_batch_tokens: int  # a short run needs small batches to take enough steps
    max_vocabulary_size: int  # the output layer dominates the step of a narrow model


# From the smallest. A decoder layer costs more than an encoder layer.
REDUCED_SIZES = (
    ReducedSize(ModelSize(64, 2, 1, 256), 1024, 4096),
    ReducedSize(ModelSize(96, 3, 1, 384), 2048, 4096),
    ReducedSize(ModelSize(128, 4, 2, 512), 4096, 4096),
    ReducedSize(ModelSize(192, 4, 2, 768), 4096, MAX_VOCABULARY_SIZE),
)
# With fewer target tokens for each parameter, the time is better spent on a smaller model.
MIN_TOKENS_PER_PARAMETER = 6
DROPOUT_FREE_EPOCHS = 4  # dropout only slows a run that is too short to overfit
MAX_VALIDATION_COUNT = 4
VALIDATION_SHARE = 0.05  # of the time, unless one validation takes more
USED_SHARE = 0.93  # of `max_time`; the rest absorbs the error of the measured speed

type BuildModule = Callable[[TranslationDataModule], BaseModule]


class Plan(NamedTuple):
    """A resolved config, and how much of it can be trained in `trainer.max_time`."""

    config: Config
    step_count: int
    validation_count: int
    steps_per_epoch: int
    tokens_per_parameter: float


def is_sized_by_time(config: Config) -> bool:
    """Return whether `trainer.max_time` decides the length of the unresolved `config`.

    Several ranks would measure different speeds, and a teacher is a stage of its own.
    """
    assert isinstance(config.model, TranslatorConfig)
    return bool(
        config.trainer.max_time
        and not config.trainer.has_length
        and not config.trainer.fast_dev_run
        and config.model.distill_from != "auto"
        and devices.get_world_size(config) == 1
    )


def _measure_plan(datamodule: TranslationDataModule, build_module: BuildModule) -> Plan:
    config, module = datamodule.config, build_module(datamodule)
    train, validation = datamodule.train_examples, datamodule.validation_examples
    tokens_per_step = train.count_targets(train.kept_indices) / datamodule.steps_per_epoch
    seconds = USED_SHARE * config.trainer.max_seconds
    step_count = seconds / measure_step_seconds(config, module, datamodule)
    # Scoring and translating a validation token takes about as long as training on one.
    assert isinstance(validation, TokenPairs)
    validation_steps = validation.count_targets(validation.kept_indices) / tokens_per_step
    validation_count = int(VALIDATION_SHARE * step_count / validation_steps)
    validation_count = min(max(validation_count, 1), MAX_VALIDATION_COUNT)
    step_count = max(step_count - validation_count * validation_steps, step_count / 2, 1)
    parameter_count = sum(parameter.numel() for parameter in module.parameters())
    ratio = step_count * tokens_per_step / parameter_count
    return Plan(config, int(step_count), validation_count, datamodule.steps_per_epoch, ratio)


def _count_default_steps(plan: Plan) -> int:
    trainer = plan.config.trainer
    return trainer.max_steps or (trainer.max_epochs or 1) * plan.steps_per_epoch


def _reduce_config(config: Config, default: TranslationDataModule, size: ReducedSize) -> Config:
    """Return a copy of the unresolved `config`, whose null keys are set for `size`."""
    reduced = config.model_copy(deep=True)
    set_model_size(reduced.model, size.model)
    if size.max_batch_tokens < (default.data_config.batch_tokens or 0):
        reduced.data.set_defaults(batch_tokens=size.max_batch_tokens)
    if isinstance(config.data, TextFilesConfig) and config.data.vocabulary == "subword":
        vocabulary_size = default.corpus.compute_vocabulary_size(size.max_vocabulary_size)
        reduced.data.set_defaults(vocabulary_size=vocabulary_size)
    if config.optimizer.name == "muon":  # a narrower model learns faster at a higher rate
        ratio = (default.model_config.width or 0) / size.model.width
        reduced.optimizer.set_defaults(lr=round(config.optimizer.resolved_lr * math.sqrt(ratio), 4))
    return reduced


def fit_to_max_time(
    config: Config, default: TranslationDataModule, build_module: BuildModule
) -> Config:
    """Return the unresolved `config`, with the size and the `max_steps` that fit its `max_time`.

    `default` is the datamodule of `config`. If its default length fits, `config` is returned as it
    is. Otherwise the result is the largest model, up to the default one, that trains on
    `MIN_TOKENS_PER_PARAMETER`. Keys that the user has set never change.
    """
    plan = _measure_plan(default, build_module)
    if plan.step_count >= _count_default_steps(plan):
        return config
    sized = config.model_copy(deep=True)
    smaller_sizes = [x for x in REDUCED_SIZES if x.model.width < (default.model_config.width or 0)]
    can_resize = not (config.model.width or default.initial_model or default.vectors)
    while can_resize and smaller_sizes and plan.tokens_per_parameter < MIN_TOKENS_PER_PARAMETER:
        sized = _reduce_config(config, default, smaller_sizes.pop())
        datamodule = type(default)(sized)
        datamodule.setup()
        plan = _measure_plan(datamodule, build_module)
    sized.trainer.max_steps = step_count = min(plan.step_count, _count_default_steps(plan))
    if not default.initial_model:
        epoch_count = step_count / plan.steps_per_epoch
        dropout = default.model_config.dropout or 0
        share = min(max(epoch_count / DROPOUT_FREE_EPOCHS - 1, 0), 1)
        sized.model.set_defaults(dropout=round(dropout * share, 2))
    if not sized.trainer.check_val_every_n_epoch:
        sized.trainer.set_defaults(val_check_interval=math.ceil(step_count / plan.validation_count))
    log.info(
        f"To fit trainer.max_time, training takes trainer.max_steps={step_count} "
        f"at model.width={plan.config.model.width}."
    )
    return sized
