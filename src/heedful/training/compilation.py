"""`compile=true`: `torch.compile`, applied to the blocks from outside the model."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from heedful.console import log
from heedful.training.optimizers import find_blocks


def _compile_for_training(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Decoding stays eager: its shapes keep changing, so it would only wait for the compiler."""
    compiled = torch.compile(forward, dynamic=True)
    return lambda *args, **kwargs: (compiled if torch.is_grad_enabled() else forward)(
        *args, **kwargs
    )


@contextmanager
def compile_blocks(module: nn.Module, enabled: bool) -> Iterator[None]:
    """Compile each block of `module` inside the context. One graph serves a whole stack."""
    blocks = find_blocks(module) if enabled else []
    compilers = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    if blocks and not any(map(shutil.which, compilers)):
        log.warning("compile=true needs a C++ compiler, and there is none. Training without.")
        blocks = []
    for block in blocks:
        vars(block)["forward"] = _compile_for_training(block.forward)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward
