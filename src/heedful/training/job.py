"""Fits and tests the stages of one run, such as a teacher and then its student."""

from collections.abc import Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader

from heedful.config.schema import Config
from heedful.config.training import TrainingLength
from heedful.console import log
from heedful.files import write_json
from heedful.system.memory import release_freed_memory
from heedful.training.averaging import Average, WeightAverager, describe_average
from heedful.training.checkpoint_migration import migrate_checkpoint
from heedful.training.checkpoints import AtomicCheckpointIO, ResumableCheckpoint
from heedful.training.compilation import compile_blocks
from heedful.training.continuation import Continuation, read_segment_index
from heedful.training.cuda_graphs import replay_cuda_graphs
from heedful.training.diagnostics import DrawFigures, FigureLogger, StepDiagnostics
from heedful.training.history import History, HistoryRecorder, get_scalars
from heedful.training.loaders import SeededDataLoader
from heedful.training.loggers import RunLoggers, StageLogger, StepLoggerConnector
from heedful.training.progress import StepProgressBar
from heedful.training.seeding import StepSeeder, use_seed
from heedful.training.snapshots import ModelSnapshots, SaveModel
from heedful.training.timing import DurationNotice
from heedful.training.trainer import build_callbacks, build_trainer
from heedful.training.weights import assign_weights


class Job:
    """What a pipeline trains with. Every rank runs the pipeline, and only rank 0 has `loggers`.

    The stage without a name is the main one: its curves and validation metrics are the run's. Only
    it uses `save_model`, `draw_figures` and `callbacks`, which are added to those of the config.
    """

    def __init__(
        self,
        config: Config,
        directory: Path,
        loggers: RunLoggers | None,
        callbacks: Sequence[Callback] = (),
        save_model: SaveModel | None = None,
        draw_figures: DrawFigures | None = None,
    ) -> None:
        self.config, self.directory, self.loggers = config, directory, loggers
        self.callbacks, self.is_global_zero = callbacks, loggers is not None
        self.save_model, self.draw_figures = save_model, draw_figures
        self.device = torch.device("cpu")
        self.histories: dict[str | None, History] = {}
        self.metrics: dict[str, Any] = {}
        self.main_trainer: Trainer | None = None
        self.main_average: Average | None = None  # if the main stage kept averaged weights

    def fit(
        self,
        module: LightningModule,
        datamodule: LightningDataModule,
        stage: str | None = None,
        steps: int | None = None,
    ) -> History:
        """Train `module`, or resume it, and leave it on the CPU with its best weights.

        `steps` replaces the length of training that the config gives.
        """
        lengths = self.config.lengths if steps is None else [TrainingLength(max_steps=steps)]
        last_index = len(lengths) - 1
        first_index = read_segment_index(self._get_checkpoint_path(stage)) if last_index else 0
        for index in range(first_index, last_index):  # a continued run's earlier segments
            with isolate_rng(include_cuda=False):  # `datamodule.setup` draws the same split again
                trainer = self._fit_segment(module, datamodule, stage, lengths[index], index)
            # Ranks that torchrun started each name a default directory by their own time.
            self.directory = trainer.strategy.broadcast(self.directory)
        trainer = self._fit_segment(module, datamodule, stage, lengths[-1], last_index)
        (recorder,) = _find_callbacks(trainer, HistoryRecorder)
        history = self.histories[stage] = recorder.history
        if not (history.step or history.validations or stage):  # trainer.max_steps=0
            trainer.validate(module, datamodule=datamodule, verbose=False)
        average, best_row = self._choose_average(trainer, datamodule, stage, history)
        assign_weights(module, average["weights"] if average else recorder.best_weights)
        module.float().eval().zero_grad()
        release_freed_memory()
        if stage is None:
            self.main_trainer, self.main_average = trainer, average
            self._record_main_stage(module, history, best_row)
        return history

    def test(self, module: LightningModule, datamodule: LightningDataModule) -> dict[str, float]:
        """Run Lightning's test loop on the main stage's module, and return its metrics."""
        trainer = self.main_trainer
        assert trainer, "fit the main stage first"
        trainer.loggers = []  # the run's results are logged together, at its last step
        results = trainer.test(module, datamodule=datamodule, verbose=False)
        module.float().eval()
        return {name: value for result in results for name, value in result.items()}

    def _get_checkpoint_path(self, stage: str | None) -> Path:
        return self.directory / "checkpoints" / (stage or "") / "last.ckpt"

    def _build_callbacks(self, config: Config, stage: str | None) -> list[Callback]:
        """Return the callbacks of a stage. Those that read its recorder come after it."""
        callbacks = [StepSeeder(config.seed), *build_callbacks(config)]
        bar = StepProgressBar(stage)
        if config.trainer.enable_progress_bar and not any(
            isinstance(callback, ProgressBar) for callback in callbacks
        ):
            callbacks.append(bar)
        recorder = HistoryRecorder(config, stage, bar not in callbacks or bar.bar.disable)
        callbacks += [recorder] if stage else [recorder, *self.callbacks]
        if not config.trainer.max_time:
            callbacks.append(DurationNotice())
        if config.checkpoint.has_averaging:
            snapshot_steps = self.main_average["steps"] if self.main_average else []
            callbacks.append(WeightAverager(config.checkpoint, recorder, snapshot_steps))
        if self.save_model and not stage:
            keep = config.checkpoint.keep
            callbacks.append(ModelSnapshots(self.directory, keep, self.save_model, recorder))
        if self.loggers and self.loggers.writers:
            callbacks.append(StageLogger(self.loggers, recorder))
            if config.logger.diagnostics:
                callbacks.append(StepDiagnostics(self.loggers, recorder))
            if self.loggers.shows_images and self.draw_figures and not stage:
                callbacks.append(FigureLogger(self.loggers, self.draw_figures))
        return callbacks

    def _fit_segment(
        self,
        module: LightningModule,
        datamodule: LightningDataModule,
        stage: str | None,
        length: TrainingLength,
        segment_index: int,
    ) -> Trainer:
        """Train from the stage's checkpoint, if it has one, up to `length`."""
        config, path = self.config.model_copy(deep=True), self._get_checkpoint_path(stage)
        config.trainer.max_steps, config.trainer.max_epochs = length.max_steps, length.max_epochs
        if stage:  # the run's hyperparameters are the main stage's
            config.trainer.enable_autolog_hparams = False
        checkpoint = ResumableCheckpoint(path if config.trainer.enable_checkpointing else None)
        callbacks = [*self._build_callbacks(config, stage), checkpoint]
        if segment_index:
            callbacks.append(Continuation(config))
        checkpoint_io = AtomicCheckpointIO(
            lambda old: migrate_checkpoint(old, config, datamodule.steps_per_epoch),  # type: ignore[attr-defined]
            segment_index,
        )
        loggers = self.loggers.select_stage(stage) if self.loggers else []
        trainer = build_trainer(config, self.directory, stage, callbacks, loggers, checkpoint_io)
        trainer._logger_connector = StepLoggerConnector(trainer)
        self.device = trainer.strategy.root_device
        vars(datamodule)["train_dataloader"] = partial(
            _build_resumable_loader, datamodule, config.seed, trainer
        )
        with (
            compile_blocks(module, config.compile),
            replay_cuda_graphs(module, config),
            checkpoint.defer_signals(),
        ):
            resume_path = path if path.is_file() else None
            trainer.fit(module.train(), datamodule=datamodule, ckpt_path=resume_path)
        return trainer

    def _choose_average(
        self, trainer: Trainer, datamodule: LightningDataModule, stage: str | None, history: History
    ) -> tuple[Average | None, dict[str, float]]:
        """Return the average that beats the best single model, if any, and the winner's metrics."""
        module, monitor = trainer.lightning_module, self.config.monitor
        averagers = _find_callbacks(trainer, WeightAverager)
        candidates = [x for averager in averagers for x in averager.get_candidates(module)]
        if not history.validations:  # a refit follows the main stage
            inherited_method = self.main_average["method"] if self.main_average else None
            method = inherited_method if stage else "ema"
            return next((x for x in candidates if x["method"] == method), None), {}
        chosen, best_row = None, history.best
        sign = 1 if self.config.mode == "min" else -1
        for candidate in candidates:
            row = self._validate_average(trainer, datamodule, stage, candidate)
            log.info(f"{monitor} is {row[monitor]:.4g} for {describe_average(candidate)}.")
            if trainer.strategy.broadcast(sign * row[monitor] < sign * best_row[monitor]):
                chosen, best_row = candidate, row
        if averagers:
            name = describe_average(chosen) if chosen else f"the model of step {best_row['step']}"
            log.info(f"Keeping {name}, with {monitor} {best_row[monitor]:.4g}.")
        return chosen, best_row

    def _validate_average(
        self, trainer: Trainer, datamodule: LightningDataModule, stage: str | None, average: Average
    ) -> dict[str, float]:
        """Validate `average`, and log its metrics as `results/METHOD_STEP/*`."""
        module, step = trainer.lightning_module, average["steps"][-1]
        assign_weights(module, average["weights"])
        if self.loggers:
            name = "_".join(filter(None, (stage, average["method"], str(step))))
            self.loggers.select_stage(f"results/{name}")
        with use_seed(self.config.data.seed, "setup"):  # for a random split in `datamodule.setup`
            trainer.validate(module, datamodule=datamodule, verbose=False)
        return {"step": step, **get_scalars(trainer, "val", self.config.monitor)}

    def _record_main_stage(
        self, module: LightningModule, history: History, best_row: dict[str, float]
    ) -> None:
        last_row = history.training[-1] if history.training else {}
        self.metrics = {
            **{name: value for name, value in best_row.items() if name not in ("step", "epoch")},
            **{name: value for name, value in last_row.items() if name == "train/loss"},
            "train/steps": history.step,
            "train/best_step": best_row.get("step", history.step),
            "model/parameters": sum(parameter.numel() for parameter in module.parameters()),
        }
        if self.config.checkpoint.has_averaging:
            method = self.main_average["method"] if self.main_average else None
            self.metrics |= {f"train/uses_{x}": int(x == method) for x in ("average", "ema")}
        if self.is_global_zero:
            curves = {"training": history.training, "validations": history.validations}
            write_json(self.directory / "curves.json", curves)


def _find_callbacks[C: Callback](trainer: Trainer, callback_class: type[C]) -> list[C]:
    return [x for x in trainer.callbacks if isinstance(x, callback_class)]  # type: ignore[attr-defined]


def _build_resumable_loader(datamodule: LightningDataModule, seed: int, trainer: Trainer) -> Any:
    """Return the training loader, wrapped if it is a `DataLoader` that cannot resume itself."""
    loader = type(datamodule).train_dataloader(datamodule)
    if not isinstance(loader, DataLoader) or hasattr(loader, "state_dict"):
        return loader
    return SeededDataLoader(loader, seed, trainer) if isinstance(loader.dataset, Sized) else loader
