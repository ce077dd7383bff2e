"""Learning-rate schedules."""

import math
from collections.abc import Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from heedful.config.schema import Config
from heedful.config.training import SchedulerConfig
from heedful.training.factories import build_object, get_target_values


def compute_lr_multiplier(
    config: SchedulerConfig,
    step: int,
    total_steps: float,
    steps_per_epoch: int,
    monitor_history: Sequence[float],
) -> float:
    """Return the multiplier of `optimizer.lr` at `step`, counted from 0.

    `monitor_history` has the monitored value of each validation so far, signed so that lower is
    better. If `total_steps` is infinite, `linear` and `cosine` stay at 1 after the warm-up, and a
    `warmup` below 1 is a share of one epoch.
    """
    warmup_basis = total_steps if math.isfinite(total_steps) else steps_per_epoch
    warmup = math.ceil(config.warmup * warmup_basis if config.warmup < 1 else config.warmup)
    if step < warmup:
        return (step + 1) / warmup
    progress, factor = (step - warmup) / max(total_steps - warmup, 1), config.factor or 0.5
    match config.name:
        case "linear":
            return 1 - progress
        case "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        case "inverse_sqrt":
            return math.sqrt(max(warmup, 1) / (step + 1))
        case "step":
            return factor ** (step // steps_per_epoch // config.every)
        case "plateau":
            patience = 2 if config.patience is None else config.patience
            return factor ** _count_plateaus(monitor_history, max(patience, 1))
    return 1


def _count_plateaus(values: Sequence[float], patience: int) -> int:
    best, wait_count, plateau_count = math.inf, 0, 0
    for value in values:
        best, wait_count = (value, 0) if value < best else (best, wait_count + 1)
        if wait_count == patience:
            wait_count, plateau_count = 0, plateau_count + 1
    return plateau_count


def build_scheduler(
    optimizer: Optimizer,
    config: Config,
    total_steps: float,
    steps_per_epoch: int,
    monitor_history: Sequence[float],
) -> LRScheduler:
    """Build the scheduler of `config`. `monitor_history` is read as it grows."""
    if not config.scheduler.target_path:
        arguments = total_steps, steps_per_epoch, monitor_history
        return LambdaLR(
            optimizer, lambda step: compute_lr_multiplier(config.scheduler, step, *arguments)
        )
    values = get_target_values(config.scheduler, "factor", "patience")
    # What torch's schedulers call the length of training, and OneCycleLR's peak.
    optional_arguments: dict[str, float] = {"max_lr": config.optimizer.resolved_lr}
    if math.isfinite(total_steps):
        length = math.ceil(total_steps / (1, steps_per_epoch)[config.scheduler.interval == "epoch"])
        optional_arguments |= {"T_max": length, "total_steps": length}
    return build_object(
        values,
        "scheduler",
        optimizer,
        base_class=LRScheduler,
        optional_arguments=optional_arguments,
    )
