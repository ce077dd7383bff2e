"""The ranks that Slurm starts, from mocks of its environment variables."""

import os

import psutil
import pytest
from lightning.pytorch.plugins.environments import LightningEnvironment

from heedful.errors import UserError
from heedful.system.cluster import check_started_ranks, count_started_ranks, is_global_zero
from heedful.system.cluster_environment import build_cluster_environment


@pytest.fixture
def set_variables(monkeypatch):
    """Return a function that mocks `srun -n 2` in an allocation of 8 tasks on 4 nodes."""

    def set_variables(**variables):
        defaults = {"NTASKS": 8, "NNODES": 4, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
        defaults |= {"PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "train"}
        for name, value in (defaults | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


def test_srun_needs_no_tasks_per_node(set_variables):
    set_variables(PROCID=1, LOCALID=1)
    check_started_ranks(2, 1)
    environment = build_cluster_environment()
    environment.validate_settings(num_devices=2, num_nodes=1)
    assert (environment.world_size(), environment.global_rank(), is_global_zero()) == (2, 1, False)


@pytest.mark.parametrize("variables", [{"JOB_NAME": "bash"}, {"PTY_PORT": 4321}])
def test_an_interactive_shell_is_one_process(set_variables, variables):
    set_variables(**variables)
    check_started_ranks(1, 1)
    assert isinstance(build_cluster_environment(), LightningEnvironment)


@pytest.mark.parametrize(("terminal", "expected"), [("/dev/pts/0", 1), (None, 2)])
def test_the_tasks_terminal_overrides_the_jobs_name(set_variables, monkeypatch, terminal, expected):
    set_variables(JOB_NAME="interactive", TASK_PID=os.getppid())
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: terminal, raising=False)
    assert count_started_ranks() == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"STEP_NUM_TASKS": 3}, "3 processes were started"),
        ({"STEP_NUM_NODES": 2}, "trainer.num_nodes=2 trainer.devices=1"),
        ({"STEP_TASKS_PER_NODE": "2,1"}, "--ntasks-per-node"),
    ],
)
def test_ranks_that_do_not_fit_the_config_are_refused(set_variables, variables, message):
    set_variables(**variables)
    with pytest.raises(UserError, match=message):
        check_started_ranks(2, 1)
