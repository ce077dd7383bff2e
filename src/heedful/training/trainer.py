"""Lightning's `Trainer` and the user's callbacks, built from a config."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, LambdaCallback, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO, Precision
from lightning.pytorch.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from lightning.pytorch.strategies import DDPStrategy, Strategy
from lightning.pytorch.utilities.seed import isolate_rng

from heedful.config.schema import Config
from heedful.system import cluster, devices
from heedful.system.cluster_environment import build_cluster_environment
from heedful.system.spin_wait import limit_spin_wait
from heedful.training.factories import build_object, wrap_construction_errors
from heedful.training.validation import ValidationSchedule

_PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}


def build_callbacks(config: Config) -> list[Callback]:
    """Build the callbacks of `callbacks.*` and `early_stopping.*`."""
    callbacks = [
        build_object(values, f"callbacks.{name}", base_class=Callback)
        for name, values in config.callbacks.items()
        if values
    ]
    if config.early_stopping.patience:
        options = config.early_stopping.model_dump(exclude={"step"})
        callbacks.append(EarlyStopping(config.monitor, mode=config.mode, **options))
    return callbacks


def _build_spin_wait_callback() -> Callback:
    hooks = [f"on_{stage}_batch_start" for stage in ("train", "validation", "test")]
    return LambdaCallback(**dict.fromkeys(hooks, lambda *_, **__: limit_spin_wait()))


def _build_strategy(config: Config, accelerator: str) -> Strategy | str:
    strategy = config.trainer.strategy
    if isinstance(strategy, dict):
        return build_object(strategy, "trainer.strategy", base_class=Strategy)
    if not cluster.is_distributed():
        return "auto"
    # DDP reorders its sums after a process's first step, unless it searches for unused
    # parameters. On a CPU, where results are exact, that would change the bits of a resumed run.
    finds_unused = strategy.endswith("true") or (accelerator == "cpu" and "false" not in strategy)
    return DDPStrategy(broadcast_buffers=False, find_unused_parameters=finds_unused)


def _build_profiler(config: Config, root_directory: Path, stage: str | None) -> Profiler | None:
    profiler = config.trainer.profiler
    options: dict[str, Any] = {"dirpath": root_directory / "profile", "filename": stage or "main"}
    if isinstance(profiler, dict):
        key = "trainer.profiler"
        return build_object(profiler, key, base_class=Profiler, optional_arguments=options)
    return _PROFILERS[profiler](**options) if profiler else None


def _build_plugins(config: Config) -> list[Any]:
    values = config.trainer.plugins or []
    plugins = [
        build_object(plugin, "trainer.plugins")
        for plugin in (values if isinstance(values, list) else [values])
    ]
    return [*plugins, build_cluster_environment()]


def build_trainer(
    config: Config,
    run_directory: Path,
    stage: str | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    checkpoint_io: CheckpointIO | None = None,
) -> Trainer:
    """Build the `Trainer` of `config.trainer`, with these callbacks, loggers and checkpoint IO."""
    options, accelerator = config.trainer, devices.select_accelerator(config)
    root_directory = run_directory / (options.default_root_dir or "")
    interval: Any = options.val_check_interval or float(options.check_val_every_n_epoch or 1)
    epochs = interval if isinstance(interval, float) else None
    if isinstance(interval, int):  # Lightning counts batches, and this key counts optimizer steps
        interval *= options.accumulate_grad_batches or 1
    plugins = _build_plugins(config)
    stop_step = None if stage else config.early_stopping.step
    arguments: dict[str, Any] = options.model_dump(exclude_none=True) | {
        "accelerator": accelerator,
        "strategy": _build_strategy(config, accelerator),
        "precision": devices.select_precision(config),
        "plugins": [*plugins, checkpoint_io] if checkpoint_io else plugins,
        "profiler": _build_profiler(config, root_directory, stage),
        "default_root_dir": root_directory,
        "val_check_interval": 1 if epochs else interval,  # `ValidationSchedule` replaces it
        "check_val_every_n_epoch": None,
        "callbacks": [
            ValidationSchedule(epochs, stop_step),
            _build_spin_wait_callback(),
            *callbacks,
        ],
        "logger": list(loggers) if options.logger and loggers else False,
        # With these true, Lightning would add its own callback where there is none.
        "enable_checkpointing": any(isinstance(x, Checkpoint) for x in callbacks),
        "enable_progress_bar": any(isinstance(x, ProgressBar) for x in callbacks),
    }
    if stop_step and arguments.pop("max_time", None):
        arguments.setdefault("max_epochs", -1)  # Lightning's default with a time limit
    if any(isinstance(plugin, Precision) for plugin in plugins):
        del arguments["precision"]
    with wrap_construction_errors("the Trainer"):
        return Trainer(**arguments)


def _restore_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


@contextmanager
def isolate_lightning(config: Config) -> Iterator[None]:
    """Silence Lightning's advice, and restore the process-wide state that a `Trainer` changes."""
    with ExitStack() as stack:
        for name in ("lightning.pytorch", "lightning.fabric"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        stack.enter_context(isolate_rng(include_cuda=devices.select_accelerator(config) == "cuda"))
        stack.callback(_restore_environment, dict(os.environ))
        # Without this variable, Lightning's DDP launcher replaces the thread count with its own.
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
        stack.enter_context(torch.set_grad_enabled(True))
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        stack.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        yield
