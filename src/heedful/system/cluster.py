"""This process's position among the ranks that torchrun, Slurm or heedful has started."""

import os
from contextlib import suppress

import psutil

from heedful.errors import UserError


def _is_interactive_slurm_shell() -> bool:
    """Return whether this process was typed into the shell of `srun --pty`.

    Such a shell has the variables of a step with several tasks, but the other tasks never join.
    The job's name is only the fallback, since a real `srun` inside `salloc` has that name too.
    """
    with suppress(KeyError, psutil.Error):
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    has_shell_name = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return has_shell_name or "SLURM_PTY_PORT" in os.environ


def is_slurm_rank() -> bool:
    """Return whether `srun` has started this process as one of several ranks."""
    return (
        "RANK" not in os.environ
        and "SLURM_PROCID" in os.environ
        and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
        and not _is_interactive_slurm_shell()
    )


def count_started_ranks() -> int:
    """Return the number of ranks that were started together with this process, itself included."""
    if "RANK" in os.environ:
        return int(os.environ.get("WORLD_SIZE", 1))
    return int(os.environ["SLURM_STEP_NUM_TASKS"]) if is_slurm_rank() else 1


def is_distributed() -> bool:
    """Return whether this process is one of several ranks."""
    return count_started_ranks() > 1


def is_global_zero() -> bool:
    """Return whether this is the process that writes a run's files."""
    return not is_distributed() or int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]) == 0


def check_started_ranks(device_count: int, node_count: int) -> None:
    """Raise `UserError` unless the started ranks fit `trainer.devices` and `trainer.num_nodes`."""
    if not is_distributed():
        if node_count > 1:
            raise UserError(
                f"trainer.num_nodes={node_count} needs torchrun or Slurm's srun to start each node."
            )
        return
    rank_count = count_started_ranks()
    if is_slurm_rank():
        started_nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", node_count))
        # Slurm writes "2(x3)" for three nodes with two tasks each, and "2,1" for unequal counts.
        if "," in (task_counts := os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
            raise UserError(
                f"srun started unequal numbers of tasks on its nodes ({task_counts}). "
                "Give it --ntasks-per-node."
            )
        if started_nodes != node_count:
            raise UserError(
                f"srun started {rank_count} tasks on {started_nodes} nodes. Set "
                f"trainer.num_nodes={started_nodes} trainer.devices={rank_count // started_nodes}."
            )
    if rank_count != device_count * node_count:
        raise UserError(
            f"{rank_count} processes were started, but trainer.devices times trainer.num_nodes "
            f"is {device_count * node_count}. Make them agree."
        )
