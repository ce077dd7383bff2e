"""Checkpoints: written atomically, and only at points from which a resume is exact."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from heedful.errors import SignalInterrupt
from heedful.files import write_atomically
from heedful.storage.migrations import FORMAT, check_format
from heedful.storage.models import wrap_read_errors
from heedful.system.signals import handle_signals
from heedful.training.continuation import reopen_checkpoint
from heedful.training.history import DivergenceError
from heedful.training.validation import is_validation_due

_MIN_SECONDS_BETWEEN_SAVES = 5


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint atomically, and loads one for the segment `segment_index`.

    `migrate` converts a checkpoint of an older format.
    """

    def __init__(
        self, migrate: Callable[[dict[str, Any]], dict[str, Any]], segment_index: int = 0
    ) -> None:
        self.migrate, self.segment_index = migrate, segment_index

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            try:
                torch.save(checkpoint | {"format": FORMAT}, file)
            except RuntimeError as error:  # torch hides a full disk's error behind its own
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        with wrap_read_errors(path):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            if "format" in checkpoint:
                check_format(checkpoint["format"], path)
            else:
                checkpoint = self.migrate(checkpoint)
            reopen_checkpoint(checkpoint, self.segment_index)
            return checkpoint


class ResumableCheckpoint(Checkpoint):
    """Saves to `path` periodically, at the end, and on a signal, which then stops training.

    It saves after an optimizer step or, if a validation is due, after that validation. Lightning's
    `ModelCheckpoint` saves before the validation, which a resumed run then skips. With `path=None`
    it only handles signals.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.next_save_time, self.last_step = 0.0, 0
        self.ends_step = False  # whether the latest batch ended with an optimizer step
        self.received_signal = self.agreed_signal = 0
        self.signal_handlers = ExitStack()
        self.process_group: Any = None

    def _install_signal_handlers(self) -> None:
        handler = handle_signals(lambda number: setattr(self, "received_signal", number))
        self.signal_handlers.enter_context(handler)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Make a signal wait for the end of a step, or of the block."""
        with self.signal_handlers:
            self._install_signal_handlers()
            yield
        if self.received_signal:
            raise SignalInterrupt(self.received_signal)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._install_signal_handlers()  # again, because Lightning has just installed its own
        self.last_step = trainer.global_step
        if trainer.world_size > 1:
            self.process_group = dist.new_group(backend="gloo")  # on the CPU, so no GPU waits
        if trainer.global_step:
            self.next_save_time = time.monotonic() + _MIN_SECONDS_BETWEEN_SAVES

    def on_train_batch_start(self, *_: Any) -> None:
        if self.agreed_signal:  # only now, so that the loggers have the last step
            raise SignalInterrupt(self.agreed_signal)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.ends_step, self.last_step = trainer.global_step > self.last_step, trainer.global_step
        if not is_validation_due(trainer):
            self._save_if_due(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._save_if_due(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save(trainer)

    def _save_if_due(self, trainer: Trainer) -> None:
        if not self.ends_step or trainer.fit_loop.done:  # `on_train_end` saves the last step
            return
        signal, is_due = self.received_signal, time.monotonic() >= self.next_save_time
        if self.process_group:  # all ranks must save, and stop, at the same step
            flags = torch.tensor([signal, is_due])
            dist.all_reduce(flags, dist.ReduceOp.MAX, self.process_group)
            signal, is_due = flags.tolist()
        if signal or is_due:
            self._save(trainer)
        self.agreed_signal = signal

    def _save(self, trainer: Trainer) -> None:
        start = time.monotonic()
        parameters = trainer.lightning_module.parameters()
        if not torch.nn.utils.get_total_norm(parameters, torch.inf).isfinite():
            raise DivergenceError(trainer.global_step)
        if self.path:
            trainer.save_checkpoint(self.path, weights_only=False)
        seconds = time.monotonic() - start
        # Saving takes 0.5% of the time, but happens each minute while that costs under 2%.
        interval = max(min(200 * seconds, 55), 50 * seconds) if trainer.global_step > 1 else 0
        self.next_save_time = time.monotonic() + max(interval, _MIN_SECONDS_BETWEEN_SAVES)
