"""A Transformer written from scratch, and the experiments around it.

Each name is imported on first use, so `heedful.load` never pays for Lightning.
"""

lazy from heedful.api.evaluation import evaluate
lazy from heedful.api.instantiation import instantiate
lazy from heedful.api.reporting import report
lazy from heedful.api.reproduction import reproduce
lazy from heedful.api.training import inspect, resume, sweep, train
lazy from heedful.errors import UserError
lazy from heedful.experiments.compare import compare
lazy from heedful.tasks.forecasting.datamodule import ForecastingDataModule
lazy from heedful.tasks.forecasting.module import ForecastingModule
lazy from heedful.tasks.loading import load
lazy from heedful.tasks.translation.datamodule import TranslationDataModule
lazy from heedful.tasks.translation.module import TranslationModule
lazy from heedful.training.module import BaseModule
lazy from heedful.transformer.forecaster import Forecaster
lazy from heedful.transformer.translator import Translator

__all__ = [
    "BaseModule",
    "Forecaster",
    "ForecastingDataModule",
    "ForecastingModule",
    "TranslationDataModule",
    "TranslationModule",
    "Translator",
    "UserError",
    "compare",
    "evaluate",
    "inspect",
    "instantiate",
    "load",
    "report",
    "reproduce",
    "resume",
    "sweep",
    "train",
]
