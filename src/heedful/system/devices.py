"""The cores and GPUs of this machine, and those that a job uses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy from unittest.mock import patch

import psutil
lazy import torch

from heedful.config.schema import Config
from heedful.console import log
from heedful.errors import UserError
from heedful.system import cgroups
from heedful.system.cluster import count_started_ranks, is_distributed, is_global_zero

MAX_DEFAULT_THREADS = 8  # on models of this size, further threads only wait for each other
CPU_PROCESS_COUNT = 2  # for trainer.devices=auto without a GPU


def count_cores() -> int:
    """Return the number of physical cores that this process may use, within its CPU quota."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    physical = psutil.cpu_count(logical=False) or allowed or 1
    return max(int(min(allowed or 1, physical, cgroups.read_cpu_limit())), 1)


def _find_cuda_error() -> str | None:
    """Return why CUDA cannot initialize, if there is a GPU and it cannot.

    `device_count`, and `is_available` once Lightning is imported, ask NVML, which also lists a
    GPU whose driver is too old for this build of torch.
    """
    try:
        if torch.cuda.device_count():
            torch.cuda.init()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error)
    return None


def count_cuda_gpus() -> int:
    """Return the number of usable CUDA GPUs."""
    return 0 if _find_cuda_error() else torch.cuda.device_count()


def get_gpu_memory_bytes() -> int:
    """Return the memory of the smallest CUDA GPU."""
    properties = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return min(gpu.total_memory for gpu in properties)


def count_devices(config: Config) -> int:
    """Return the number of processes on each node, for any form of `trainer.devices`."""
    requested: Any = config.trainer.devices
    if isinstance(requested, list):
        return len(requested)
    if requested not in ("auto", -1):
        return requested
    if is_distributed():
        return max(count_started_ranks() // config.trainer.num_nodes, 1)
    if config.trainer.accelerator in ("auto", "cpu"):
        gpu_count = count_cuda_gpus() if config.trainer.accelerator == "auto" else 0
        return gpu_count or CPU_PROCESS_COUNT
    return max(count_cuda_gpus(), 1)


def get_world_size(config: Config) -> int:
    """Return the number of ranks that train `config`."""
    return count_devices(config) * config.trainer.num_nodes


def select_accelerator(config: Config) -> str:
    """Return `cuda`, `mps` or `cpu`. Raise `UserError` if a requested GPU is missing."""
    requested: Any = config.trainer.accelerator
    if requested == "cpu":
        return "cpu"
    if requested != "mps" and (gpu_count := count_cuda_gpus()):
        indices: Any = config.trainer.devices
        if (max(indices) + 1 if isinstance(indices, list) else count_devices(config)) > gpu_count:
            raise UserError(f"trainer.devices={indices}, but there are only {gpu_count} GPUs here.")
        return "cuda"
    if requested != "cuda" and torch.backends.mps.is_available():
        # Apple's GPU has no DDP.
        return "cpu" if requested == "auto" and get_world_size(config) > 1 else "mps"
    if requested == "auto":
        return "cpu"
    cause = f" CUDA cannot initialize: {error}" if (error := _find_cuda_error()) else ""
    raise UserError(
        f"trainer.accelerator={requested}, but torch {torch.__version__} finds no usable GPU. "
        f"Use trainer=cpu, or install a build of torch for your GPU and driver.{cause}"
    )


def select_precision(config: Config) -> Any:
    """Return the precision in effect. Lightning does not run fp16 on a CPU."""
    requested = config.trainer.precision
    is_cpu_fp16 = requested == "16-mixed" and select_accelerator(config) == "cpu"
    return "bf16-mixed" if is_cpu_fp16 else requested


def resolve_resources(config: Config, job_count: int = 1) -> Config:
    """Return a copy of `config` with explicit devices and threads, on which its rounding depends.

    `job_count` jobs share the cores. A list of GPU indices becomes a process count on a CPU.
    """
    resolved, device_count = config.model_copy(deep=True), count_devices(config)
    if not isinstance(config.trainer.devices, list) or select_accelerator(config) == "cpu":
        resolved.trainer.devices = device_count
    cores_per_process = count_cores() // (job_count * device_count)
    resolved.set_defaults(threads=min(max(cores_per_process, 1), MAX_DEFAULT_THREADS))
    return resolved


@contextmanager
def hide_unused_gpus(config: Config) -> Iterator[None]:
    """Make torch report no CUDA GPU inside the context, if `config` trains on the CPU.

    Whatever the accelerator, `Trainer.fit` reads each GPU's random state and `Optimizer.step`
    queries its stream, and both raise if the driver is unusable. Neither has a switch, and
    `CUDA_VISIBLE_DEVICES` would hide the GPUs from this process permanently.
    """
    if select_accelerator(config) != "cpu" or not torch.cuda.device_count():
        yield
        return
    if config.trainer.accelerator == "auto" and is_global_zero():
        log.warning(f"Training on the CPU, since CUDA cannot initialize: {_find_cuda_error()}")
    with patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0):
        yield
