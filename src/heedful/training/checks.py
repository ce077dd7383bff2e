"""Builds what a config names once, on a stand-in model, so that a mistake is reported early."""

from pathlib import Path

from torch import nn

from heedful.config.schema import Config
from heedful.training.factories import get_factory
from heedful.training.optimizers import build_optimizer
from heedful.training.schedulers import build_scheduler
from heedful.training.trainer import build_callbacks, build_trainer, isolate_lightning


def check_training_config(config: Config) -> None:
    """Raise `UserError` if the trainer, a callback, a logger or the optimizer cannot be built."""
    with isolate_lightning(config):
        build_trainer(config, Path(), callbacks=build_callbacks(config))
        optimizer = build_optimizer(nn.Linear(2, 2), config.optimizer)
        build_scheduler(optimizer, config, 1000, 100, [])
    for name, values in config.logger.extra.items():
        if values:  # not called, since a logger may open a connection
            get_factory(values, f"logger.extra.{name}")
