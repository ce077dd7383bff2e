"""A writer for each kind of Lightning logger: text, images, results, and what it already holds."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from torch.utils.tensorboard.summary import hparams
lazy import wandb
lazy from PIL import Image
lazy from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
lazy from tensorboard.compat.proto.summary_pb2 import Summary

from heedful.config.names import flatten
from heedful.config.schema import Config
from heedful.training.wandb_files import read_wandb_rows

_WANDB_STEP = "trainer/global_step"


class LogWriter:
    """Filters all that reaches `logger.log_metrics`, which keeps its class for users' callbacks.

    A resumed run repeats the steps after its checkpoint. So the writer drops each value whose name
    an earlier process logged at that step or a later one.
    """

    def __init__(self, logger: Logger) -> None:
        self.logger = logger
        self.prefix = ""  # of the current stage
        self.last_steps: dict[str, int] = {}  # by name, as earlier processes logged them
        self.write_metrics = logger.log_metrics
        vars(logger)["log_metrics"] = self.log_metrics

    def _mark_logged(self, names: Iterable[str], step: int) -> None:
        for name in names:
            self.last_steps[name] = max(step, self.last_steps.get(name, step))

    def is_logged(self, name: str, step: int | None) -> bool:
        """Return whether an earlier process logged `name`, without its prefix, up to `step`."""
        return step is not None and step <= self.last_steps.get(self.prefix + name, -1)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if new := {self.prefix + k: v for k, v in metrics.items() if not self.is_logged(k, step)}:
            self.write_metrics(new, step)

    def log_table(self, name: str, rows: list[dict[str, str]], step: int) -> None:
        """Log rows of text, if the logger can show them."""

    def log_image(self, name: str, png: bytes, step: int) -> None:
        """Log the content of a PNG file, if the logger can show it."""

    def log_results(self, metrics: dict[str, Any], step: int) -> None:
        """Log the run's final metrics, under names that are not those of its curves."""
        results = {
            name if name.startswith("test/") else f"results/{name}": value
            for name, value in metrics.items()
            if isinstance(value, int | float)
        }
        self.log_metrics(results, step)

    def close(self, succeeded: bool) -> None:
        self.logger.finalize("success" if succeeded else "failed")


class CSVWriter(LogWriter):
    """One file, `csv/metrics.csv`, for all the processes that train a run."""

    def __init__(self, directory: Path) -> None:
        logger = CSVLogger(directory, "csv", version="")
        super().__init__(logger)
        path = Path(logger.log_dir, "metrics.csv")
        if path.is_file():
            complete_lines = path.read_text(encoding="locale").rpartition("\n")[0]
            for row in csv.DictReader(io.StringIO(complete_lines)):
                self._mark_logged(filter(row.get, row), int(row["step"]))
                logger.experiment.metrics.append(row)  # creating `experiment` deletes the file
            logger.save()


class TensorBoardWriter(LogWriter):
    """Event files in `tensorboard/NAME`."""

    logger: TensorBoardLogger

    def __init__(self, directory: Path, name: str, config: Config) -> None:
        logger = TensorBoardLogger(directory / "tensorboard", "", name, default_hp_metric=False)
        super().__init__(logger)
        self.config = config
        for path in Path(logger.log_dir).glob("events.out.tfevents.*"):
            for event in LegacyEventFileLoader(str(path)).Load():
                tags = (value.tag.removesuffix("/text_summary") for value in event.summary.value)
                self._mark_logged(tags, event.step)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        # TensorBoard opens the first two groups in alphabetical order: `curves` and `diagnostics`.
        names = () if self.prefix else ("train/loss", "val/loss", self.config.monitor)
        curves = {f"curves/{x.replace('/', '_')}": metrics[x] for x in names if x in metrics}
        super().log_metrics({**metrics, **curves}, step)

    def log_table(self, name: str, rows: list[dict[str, str]], step: int) -> None:
        # Every line is indented, so that Markdown leaves the text as it is.
        blocks = (
            "".join(f"    {k:>11}: {' '.join(v.splitlines())}\n" for k, v in row.items())
            for row in rows
        )
        self.logger.experiment.add_text(self.prefix + name, "    \n".join(blocks), step)

    def log_image(self, name: str, png: bytes, step: int) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, encoded_image_string=png)
        summary = Summary(value=[Summary.Value(tag=self.prefix + name, image=image)])
        self.logger.experiment._get_file_writer().add_summary(summary, step)

    def log_results(self, metrics: dict[str, Any], step: int) -> None:
        super().log_results(metrics, step)
        settings = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in flatten(self.config.model_dump())
            if value is not None
        }
        # Without the experiment's summary, the HParams tab shows first the keys that differ.
        _, *session = hparams(settings, {})
        for summary in session:
            self.logger.experiment._get_file_writer().add_summary(summary, step)


class WandbWriter(LogWriter):
    """A W&B run, whose earlier processes have their files in `directory`."""

    def __init__(self, directory: Path, run: Any) -> None:
        super().__init__(WandbLogger(experiment=run))
        self.run, row_count = run, run.step
        for path in directory.glob(f"wandb/*run-*/run-{run.id}.wandb"):
            for row in read_wandb_rows(path):
                # Online, `run.step` is the count of rows that reached the server.
                if _WANDB_STEP in row and (run.offline or row["_step"] < run.step):
                    self._mark_logged(row, row[_WANDB_STEP])
                    row_count = max(row_count, row["_step"] + 1)
        if row_count > run.step:  # offline, W&B would number the rows from 0 again
            run.log({}, step=row_count, commit=False)

    def log_table(self, name: str, rows: list[dict[str, str]], step: int) -> None:
        table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        self.log_metrics({name: table}, step)

    def log_image(self, name: str, png: bytes, step: int) -> None:
        self.log_metrics({name: wandb.Image(Image.open(io.BytesIO(png)))}, step)

    def log_results(self, metrics: dict[str, Any], step: int) -> None:
        self.run.summary.update(metrics)

    def close(self, succeeded: bool) -> None:
        super().close(succeeded)
        self.run.finish(exit_code=int(not succeeded))
