"""Model directories that are written during training: `model/`, and those of `checkpoint.keep`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from heedful.files import PARTIAL_SUFFIX, remove_path, write_json
from heedful.storage.models import SNAPSHOT
from heedful.training.history import HistoryRecorder
from heedful.training.weights import swap_weights

type SaveModel = Callable[[LightningModule, Path], None]


class ModelSnapshots(Callback):
    """Saves the best model so far with each checkpoint, and the last `keep` validated models."""

    def __init__(
        self, run_directory: Path, keep: int, save_model: SaveModel, recorder: HistoryRecorder
    ) -> None:
        self.run_directory, self.keep = run_directory, keep
        self.save_model, self.recorder = save_model, recorder
        self.saved_step: float | None = None  # of the weights in `model/`

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        history = self.recorder.history
        step = history.best.get("step", history.step)
        if step != self.saved_step:
            with swap_weights(module, {} if step == history.step else self.recorder.best_weights):
                self._write_snapshot(module, int(step), self.run_directory / "model")
            self.saved_step = step

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.keep or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        steps = [int(row["step"]) for row in self.recorder.history.validations[-self.keep :]]
        directories = [self.run_directory / "checkpoints" / f"step_{step}" for step in steps]
        self._write_snapshot(module, steps[-1], directories[-1])
        for directory in set(self.run_directory.glob("checkpoints/step_*[0-9]")) - {*directories}:
            remove_path(directory)

    def _write_snapshot(self, module: LightningModule, step: int, directory: Path) -> None:
        """Replace `directory` file by file, so that another process can load it at any time."""
        temporary = self.run_directory / f".snapshot{PARTIAL_SUFFIX}"
        try:
            self.save_model(module, temporary)
            if not temporary.is_dir():  # the task has no model before it finishes
                return
            write_json(temporary / SNAPSHOT, {"step": step})
            directory.parent.mkdir(exist_ok=True)
            if directory.is_dir():
                for path in temporary.iterdir():
                    path.replace(directory / path.name)
            else:
                temporary.rename(directory)
        finally:
            remove_path(temporary)
