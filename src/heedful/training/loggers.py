"""The loggers of a run, and the steps at which they record metrics."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.connectors.logger_connector import _LoggerConnector

from heedful.config.schema import Config
from heedful.storage.runs import SWEEP, read_yaml
from heedful.training.factories import build_object
from heedful.training.history import History, HistoryRecorder
from heedful.training.log_writers import CSVWriter, LogWriter, TensorBoardWriter, WandbWriter
from heedful.training.module import BaseModule, get_total_steps, is_logging_step
from heedful.training.wandb_runs import start_wandb_run


class RunLoggers:
    """The loggers that `config.logger` names. They are open inside the context."""

    def __init__(self, config: Config, directory: Path, run_id: str) -> None:
        self.config, self.directory, self.run_id = config, directory, run_id
        self.built_in_writers: list[LogWriter] = []
        self.writers: list[LogWriter] = []
        self.stage: str | None = None
        self.completed_stages: set[str | None] = set()  # by `log_missing_rows`

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.push(self)
            if self.config.trainer.logger:
                self._open_writers()
            stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for writer in self.writers:
            writer.close(succeeded=error_type is None)

    def _open_writers(self) -> None:
        config, directory = self.config, self.directory
        manifest = directory.parent / SWEEP
        group = directory.parent.name if manifest.is_file() else None
        label = read_yaml(manifest)["jobs"].get(directory.name, "") if group else ""
        if config.logger.tensorboard:
            # TensorBoard names a run by its path, so the path has the job's overrides.
            name = re.sub(r"[^\w.,=+-]+", "_", label)[:80].strip(".")
            self.writers.append(TensorBoardWriter(directory, name, config))
        if config.logger.csv:
            self.writers.append(CSVWriter(directory))
        if config.logger.wandb:
            name = f"{directory.name} {label}".strip()
            run = start_wandb_run(config, directory, self.run_id, name, group)
            self.writers.append(WandbWriter(directory, run))
        self.built_in_writers = list(self.writers)
        for name, values in config.logger.extra.items():
            if values:
                options = {"save_dir": str(directory / name)}
                logger = build_object(
                    values, f"logger.extra.{name}", base_class=Logger, optional_arguments=options
                )
                self.writers.append(LogWriter(logger))

    @property
    def shows_images(self) -> bool:
        """Whether diagnostics are enabled, and a logger can display images."""
        has_viewer = any(isinstance(x, TensorBoardWriter | WandbWriter) for x in self.writers)
        return has_viewer and self.config.logger.diagnostics

    def select_stage(self, stage: str | None) -> list[Logger]:
        """Prefix later metrics with the name of `stage`, and return the loggers for a `Trainer`."""
        self.stage = stage
        for writer in self.writers:
            writer.prefix = f"{stage}/" if stage else ""
        return [writer.logger for writer in self.writers]

    def log_missing_rows(self, history: History) -> None:
        """Log the rows of `history` that a built-in logger does not have, as after a kill."""
        if self.stage in self.completed_stages:  # this process logged the earlier segments
            return
        self.completed_stages.add(self.stage)
        for row in sorted([*history.training, *history.validations], key=itemgetter("step")):
            step = int(row["step"])
            metrics = {name: value for name, value in row.items() if name not in ("step", "epoch")}
            for writer in self.built_in_writers:
                if not any(writer.is_logged(name, step) for name in metrics):
                    writer.log_metrics(metrics, step)

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        for writer in self.writers:
            writer.log_metrics(metrics, step)

    def log_table(self, name: str, rows: list[dict[str, str]], step: int) -> None:
        for writer in self.writers:
            if not writer.is_logged(name, step):
                writer.log_table(name, rows, step)

    def log_image(self, name: str, png: bytes, step: int) -> None:
        for writer in self.writers:
            if png and not writer.is_logged(name, step):
                writer.log_image(name, png, step)

    def log_results(self, metrics: dict[str, Any], step: int) -> None:
        self.select_stage(None)
        for writer in self.writers:
            writer.log_results(metrics, step)


class StepLoggerConnector(_LoggerConnector):
    """Logs the metrics of the Nth optimizer step at step N, on the steps that `History` records.

    Lightning's own connector logs them at N - 1, and skips the first step.
    """

    @cached_property
    def total_steps(self) -> float:
        return get_total_steps(self.trainer)

    def update_train_step_metrics(self) -> None:
        trainer = self.trainer
        if (
            trainer.fit_loop._should_accumulate()
            and trainer.lightning_module.automatic_optimization
        ):
            return
        if is_logging_step(trainer, trainer.global_step, self.total_steps):
            self.log_metrics(self.metrics["log"])

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        has_step = step is not None or "step" in metrics
        super().log_metrics(metrics, step if has_step else self.trainer.global_step)


class StageLogger(Callback):
    """Completes the logs of a resumed stage, and logs `get_samples` after each validation."""

    def __init__(self, loggers: RunLoggers, recorder: HistoryRecorder) -> None:
        self.loggers, self.recorder = loggers, recorder

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.loggers.log_missing_rows(self.recorder.history)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        rows = module.get_samples() if isinstance(module, BaseModule) else []
        if rows and not (trainer.sanity_checking or self.recorder.history.finished):
            self.loggers.log_table("samples", rows, trainer.global_step)
