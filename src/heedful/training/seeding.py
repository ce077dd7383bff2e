"""Random numbers that are a function of the seed and the step, so that no state is saved."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng


def derive_seed(*parts: object) -> int:
    """Hash `parts` to a seed."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=7).digest())


def seed_generators(*parts: object) -> None:
    """Seed torch's CPU generator and those of Python and NumPy."""
    seed = derive_seed(*parts)
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def use_seed(*parts: object) -> Iterator[None]:
    """Seed the CPU's generators inside the block, and restore them after it."""
    with isolate_rng(include_cuda=False):
        seed_generators(*parts)
        yield


class StepSeeder(Callback):
    """Seeds each training batch, so that a resumed run draws the same dropout and noise."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        micro_batch = batch_idx % trainer.accumulate_grad_batches
        parts = self.seed, trainer.global_step, micro_batch, trainer.global_rank
        seed_generators(*parts)
        if module.device.type != "cpu":
            torch.get_device_module(module.device).manual_seed(derive_seed(*parts))
