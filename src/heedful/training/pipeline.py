"""What a task provides to a job."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, LightningModule

from heedful.config.schema import Config
from heedful.training.job import Job


class Pipeline(ABC):
    """Constructing one reads the data. `config` then has every key that the data decides."""

    module_class: type[LightningModule]  # a `module._target_` of another class is a custom task
    config: Config
    datamodule: LightningDataModule
    summary: dict[str, Any]  # how the data was read, as `heedful inspect` prints it
    hashes: dict[str, str]  # of the input files

    @abstractmethod
    def build_module(self) -> LightningModule:
        """Build the main stage's module, with initial weights that follow from `config.seed`."""

    def fit_to_max_time(self, config: Config) -> Pipeline:
        """Return a pipeline whose training fits `trainer.max_time`. The default returns this one.

        `config` is the unresolved config that this pipeline was built from.
        """
        return self

    @abstractmethod
    def run(self, job: Job) -> dict[str, Any]:
        """Fit each stage, save the model and the plots, and return the test metrics."""

    def build_predictor(self, module: LightningModule) -> Any:
        """Return a predictor that shares the network of `module`, which is still training.

        Its `attention` is drawn for the loggers. The default is `module.predictor`, or None.
        """
        return getattr(module, "predictor", None)

    def save_snapshot(self, module: LightningModule, directory: Path) -> None:
        """Write a model directory of the main stage's `module`, and leave its mode and device.

        `directory` is directly inside the run directory. Its files become the `model/` of an
        unfinished run, or a model of `checkpoint.keep`. The default writes nothing.
        """
        return
