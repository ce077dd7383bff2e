"""Refuses a model or a batch that cannot fit in memory, before either is allocated."""

import psutil
import torch

from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.system import cgroups, devices

# In fp32: the weights, their gradients, and the optimizer's two moments.
_BYTES_PER_PARAMETER = 16


def get_memory_bytes(config: Config) -> int:
    """Return the memory of one rank's device. Ranks on a CPU share its memory."""
    if devices.select_accelerator(config) == "cuda":
        return torch.cuda.get_device_properties(0).total_memory
    total_bytes = int(min(psutil.virtual_memory().total, cgroups.read_memory_limit()))
    return total_bytes // devices.count_devices(config)


def check_memory(config: Config, parameter_count: int, batch_activation_bytes: int) -> None:
    """Raise `UserError` if training needs more memory than the device has in all.

    `batch_activation_bytes` is for a whole batch in fp32, before ranks and accumulation split it.
    """
    part_count = devices.get_world_size(config) * (config.trainer.accumulate_grad_batches or 1)
    activation_bytes = batch_activation_bytes // part_count
    if "16" in config.trainer.precision:
        activation_bytes //= 2
    model_bytes, memory_bytes = parameter_count * _BYTES_PER_PARAMETER, get_memory_bytes(config)
    if model_bytes + activation_bytes <= memory_bytes:
        return
    advice = "Lower the batch size, or raise trainer.accumulate_grad_batches."
    if model_bytes > 0.9 * memory_bytes:
        advice = "Lower model.width, model.feedforward or model.layers."
    raise UserError(
        f"Training needs about {(model_bytes + activation_bytes) / 1e9:,.1f} GB of memory, and "
        f"this device has {memory_bytes / 1e9:,.1f} GB: {model_bytes / 1e9:,.1f} GB for "
        f"{parameter_count:,} parameters with their gradients and optimizer state, and "
        f"{activation_bytes / 1e9:,.1f} GB for a batch. {advice}"
    )
