"""The base class of the built-in tasks' LightningDataModules."""

from typing import Any

from lightning import LightningDataModule

from heedful.config.schema import Config
from heedful.training.loaders import EvaluationLoader, Examples, TrainingLoader


class BaseDataModule(LightningDataModule):
    """A subclass implements `load_data`, which sets the attributes below.

    After `setup`, `config` has a value for each key that depends on the data. It is a copy: the
    caller's config does not change.
    """

    train_examples: Examples
    validation_examples: Examples | None
    summary: dict[str, Any]  # how the data was read, as `heedful inspect` prints it
    hashes: dict[str, str]  # of the input files

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config.model_copy(deep=True)
        self.is_loaded = False

    def load_data(self) -> None:
        """Read and split the data, and resolve the keys of `config` that depend on it."""
        raise NotImplementedError

    def setup(self, stage: str = "fit") -> None:
        if not self.is_loaded:
            self.load_data()
            self.is_loaded = True

    @property
    def steps_per_epoch(self) -> int:
        return len(self.train_examples.make_batches(None))

    def train_dataloader(self) -> TrainingLoader:
        return TrainingLoader(self.train_examples, self.config.seed, self.trainer)

    def val_dataloader(self) -> EvaluationLoader | list[Any]:
        if self.validation_examples is None:
            return []
        return EvaluationLoader(self.validation_examples, self.trainer)
