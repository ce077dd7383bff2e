"""Data loaders that resume in the middle of an epoch, and shard themselves over ranks.

The order of an epoch is a function of the seed and the epoch's number. So a loader only needs the
position of Lightning's loop, which every checkpoint holds, and ranks need not communicate.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from lightning import Trainer
from lightning.pytorch.trainer.connectors.data_connector import _process_dataloader
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from torch.utils.data import DataLoader, DistributedSampler

from heedful.training.seeding import derive_seed, seed_generators


class Examples(Protocol):
    """One split of a data set."""

    def make_batches(self, random: np.random.Generator | None) -> Sequence[np.ndarray]:
        """Return an epoch's batches of indices: always equally many, and shuffled by `random`."""

    def count_targets(self, indices: np.ndarray) -> float:
        """Return the count of target tokens or values, by which a summed loss is divided."""

    def collate(self, indices: np.ndarray, seed: Sequence[int] = ()) -> Any:
        """Return the tensors of these examples. In training, `seed` decides any augmentation."""


class MicroBatch(NamedTuple):
    """The part of one optimizer step's batch that one rank processes in one forward pass."""

    batch: Any
    loss_scale: float  # turns the part's summed loss into its share of the whole batch's mean
    target_count: float  # of the whole batch


class ResumableLoader:
    """A training loader that starts at the trainer's position. Without one, it counts epochs."""

    def __init__(self, seed: int, trainer: Trainer | None) -> None:
        self.seed, self.trainer = seed, trainer
        self.epoch = -1

    def iterate_epoch(self, epoch: int, start: int) -> Iterator[Any]:
        """Yield the batches of `epoch`, from the index `start`."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        # As a generator, this runs at the first `next`: after Lightning has restored its loop.
        self.epoch, start = self.epoch + 1, 0
        if self.trainer and self.trainer.training:
            is_overfitting = self.trainer.overfit_batches  # type: ignore[attr-defined]
            self.epoch = 0 if is_overfitting else self.trainer.current_epoch
            start = self.trainer.fit_loop.batch_idx + 1
        yield from self.iterate_epoch(self.epoch, start)

    # These two tell Lightning that the loader resumes.
    def state_dict(self) -> dict[str, int]:
        return {"seed": self.seed}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.seed = state["seed"]


class TrainingLoader(ResumableLoader):
    """Splits each batch over the ranks and the accumulation steps, so neither changes a recipe."""

    def __init__(self, examples: Examples, seed: int, trainer: Trainer | None) -> None:
        super().__init__(seed % 2**64, trainer)
        self.examples, self.steps_per_epoch = examples, len(examples.make_batches(None))
        self.rank, self.world_size = _get_rank_and_world_size(trainer)
        self.accumulation = trainer.accumulate_grad_batches if trainer else 1

    def __len__(self) -> int:
        return self.steps_per_epoch * self.accumulation

    def iterate_epoch(self, epoch: int, start: int) -> Iterator[MicroBatch]:
        batches = self.examples.make_batches(np.random.default_rng([self.seed, epoch]))
        part_count = self.world_size * self.accumulation
        for index in range(start, len(self)):
            step, micro_batch = divmod(index, self.accumulation)
            part = micro_batch * self.world_size + self.rank
            indices = batches[step][part::part_count]
            target_count = float(self.examples.count_targets(batches[step]))
            # Lightning averages over the parts, which `part_count` undoes. An empty part runs one
            # example with a scale of 0, because every rank must take part in each backward pass.
            loss_scale = part_count / max(target_count, 1) if len(indices) else 0.0
            seed = self.seed, epoch * self.steps_per_epoch + step, part + 1  # NumPy drops a last 0
            batch = self.examples.collate(indices if len(indices) else batches[step][:1], seed)
            yield MicroBatch(batch, loss_scale, target_count)


class EvaluationLoader:
    """Yields each example once over all ranks. A rank that has none left gets `batch=None`."""

    def __init__(self, examples: Examples, trainer: Trainer | None) -> None:
        self.examples, self.batches = examples, examples.make_batches(None)
        rank, world_size = _get_rank_and_world_size(trainer)
        self.indices = range(rank, len(self.batches) + -len(self.batches) % world_size, world_size)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[MicroBatch]:
        for index in self.indices:
            is_padding = index >= len(self.batches)
            yield MicroBatch(
                None if is_padding else self.examples.collate(self.batches[index]), 1, 0
            )


class SeededDataLoader(ResumableLoader):
    """Makes a user's `DataLoader` resumable: it seeds each fetch, and skips consumed batches."""

    def __init__(self, loader: DataLoader[Any], seed: int, trainer: Trainer) -> None:
        super().__init__(seed, trainer)
        # Lightning adds its distributed sampler only to a `DataLoader` that it can see.
        self.loader: Any = _process_dataloader(
            trainer, TrainerFn.FITTING, RunningStage.TRAINING, loader
        )

    def __len__(self) -> int:
        return len(self.loader)

    def iterate_epoch(self, epoch: int, start: int) -> Iterator[Any]:
        if isinstance(self.loader.sampler, DistributedSampler):
            self.loader.sampler.seed = self.seed
            self.loader.sampler.set_epoch(epoch)
        if self.loader.generator:
            self.loader.generator.manual_seed(derive_seed(self.seed, "loader", epoch))
        seed_generators(self.seed, "epoch", epoch)
        iterator = iter(self.loader)
        for index in range(len(self)):
            seed_generators(self.seed, "fetch", epoch, index)
            batch = next(iterator)
            if index >= start:
                yield batch


def _get_rank_and_world_size(trainer: Trainer | None) -> tuple[int, int]:
    return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
