"""Trains and tests a user's LightningModule, on the user's data or on a built-in task's."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from heedful.config.schema import Config, validate
from heedful.data.downloads import hash_file
from heedful.imports import import_object
from heedful.registry import TASKS
from heedful.storage.models import load_weights, write_model
from heedful.training.datamodule import BaseDataModule
from heedful.training.factories import build_object, get_target_values
from heedful.training.job import Job
from heedful.training.pipeline import Pipeline
from heedful.training.seeding import seed_generators, use_seed


class CustomPipeline(Pipeline):
    module_class = LightningModule

    def __init__(self, config: Config) -> None:
        target_path = config.data.target_path
        target: Any = import_object(target_path, "data._target_") if target_path else BaseDataModule
        if isinstance(target, type) and issubclass(target, BaseDataModule):
            built_in = resolve_name(TASKS[config.data.task].pipeline)(config)
            self.config, self.datamodule = built_in.config, built_in.datamodule
            self.summary, self.hashes = built_in.summary, built_in.hashes
            return
        self.config = config.model_copy(deep=True)
        if not config.trainer.has_length:
            self.config.trainer.max_epochs = 1
        with use_seed(config.data.seed, "data"):
            self.datamodule = build_object(
                get_target_values(config.data),
                "data",
                base_class=LightningDataModule,
                optional_arguments=config.data.model_dump(exclude_none=True),
            )
        self.summary = {"module": config.module.target_path, "data": target_path}
        values = config.data.model_dump().items()
        files = {
            key: value for key, value in values if isinstance(value, str) and Path(value).is_file()
        }
        self.hashes = {f"data.{key}": hash_file(path) for key, path in files.items()}

    def build_module(self) -> LightningModule:
        config = self.config
        arguments = config.model.model_dump(exclude_none=True)
        with use_seed(config.seed, None):
            return build_object(
                get_target_values(config.module),
                "module",
                base_class=LightningModule,
                optional_arguments=arguments | {"config": config, "datamodule": self.datamodule},
            )

    def run(self, job: Job) -> dict[str, Any]:
        module, metrics = self.build_module(), {}
        seed_generators(self.config.data.seed, "setup")  # for a random split in `setup`
        job.fit(module, self.datamodule)
        if is_overridden("test_step", module) and is_overridden("test_dataloader", self.datamodule):
            seed_generators(self.config.data.seed, "setup")
            metrics = job.test(module, self.datamodule)
        if job.is_global_zero:
            self.save_snapshot(module, job.directory / "model")
        return metrics

    def save_snapshot(self, module: LightningModule, directory: Path) -> None:
        with write_model(
            directory, module, {"task": "custom", "network": self.config.model_dump()}
        ):
            pass  # the weights and `model.json` are the whole model


def load_module(directory: Path, metadata: dict[str, Any]) -> LightningModule:
    """Build the user's module from its saved config, and load its weights."""
    module = CustomPipeline(validate(metadata["network"])).build_module()
    load_weights(module, directory, metadata["format"])
    return module.eval()
