"""Spinning is limited while other processes use the cores, and only then."""

import time

import psutil
import pytest
import torch

from heedful.system import spin_wait
from heedful.system.spin_wait import CpuSample, SpinWaitLimiter


@pytest.mark.parametrize(
    ("cpu_count", "thread_count", "other_load", "expected"),
    [(2, 2, 0.05, False), (2, 2, 0.5, True), (16, 8, 7, False), (16, 8, 9, True)],
)
def test_a_shortage_depends_on_the_free_cpus(cpu_count, thread_count, other_load, expected):
    earlier, later = CpuSample(10, cpu_count, 5), CpuSample(12, cpu_count, 5 + 2 * other_load)
    assert later.lacks_cpus(earlier, thread_count) == expected


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(not spin_wait._find_gnu_openmp(), reason="needs GNU OpenMP")
def test_the_sleeping_team_exists_only_while_the_machine_is_busy(monkeypatch):
    def list_new_threads():
        limiter.update()
        return {thread.id for thread in psutil.Process().threads()} - initial_threads

    monkeypatch.setattr(spin_wait, "SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    limiter, initial_threads = SpinWaitLimiter(), {x.id for x in psutil.Process().threads()}
    monkeypatch.setattr(CpuSample, "lacks_cpus", lambda *_: True)
    wait_until(lambda: len(list_new_threads()) > psutil.cpu_count())
    monkeypatch.setattr(CpuSample, "lacks_cpus", lambda *_: False)
    wait_until(lambda: not list_new_threads())
    assert not limiter.lock.locked()
