"""The keys of `experiment=custom`."""

from typing import Literal, Self

from pydantic import model_validator

from heedful.config.base import DataConfig
from heedful.config.model import ModelConfig


class CustomModelConfig(ModelConfig):
    """The Transformer's keys, for a user's module to read from `config.model`."""

    kind: Literal["custom"] = "custom"
    """The task of the model."""


class CustomDataConfig(DataConfig):
    """A user's LightningDataModule. Every other key is one of its arguments."""

    task = "custom"

    kind: Literal["custom"] = "custom"
    """The source of the data."""

    @model_validator(mode="after")
    def check_target(self) -> Self:
        if not self.target_path:
            raise ValueError("name your LightningDataModule: data._target_=module.Class")
        return self
