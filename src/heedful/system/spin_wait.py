"""Stops OpenMP's threads from spin-waiting while other programs need the cores.

Between two parallel operations, an OpenMP thread spins for milliseconds before it sleeps. That is
fastest on an idle machine. On a busy one, it takes the core from the thread that it waits for, and
a step becomes several times slower. The number of threads stays, and so do the results.

GNU OpenMP, which torch uses on Linux, reads `GOMP_SPINCOUNT` only when it is loaded. But its manual
gives a second rule: it spins only 100 times while it has more threads than there are CPUs. So a
team of sleeping threads is kept for as long as the machine is busy. Other runtimes are left alone.
"""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil
import torch

SAMPLE_SECONDS = 0.25
MAX_SHORTAGE = 0.2  # CPUs that the threads may lack before spinning costs more than it saves


class CpuSample(NamedTuple):
    time: float
    cpu_count: int  # that this process may use
    other_seconds: float  # that other processes have used on those CPUs

    @classmethod
    def read(cls) -> CpuSample:
        allowed, all_times = os.sched_getaffinity(0), psutil.cpu_times(percpu=True)
        times = [x for index, x in enumerate(all_times) if index in allowed] or all_times
        used_seconds = sum(x.user + x.nice + x.system for x in times)
        return cls(time.monotonic(), len(allowed), used_seconds - time.process_time())

    def lacks_cpus(self, earlier: CpuSample, thread_count: int) -> bool:
        """Return whether, since `earlier`, other processes left too few CPUs for the threads."""
        other_load = (self.other_seconds - earlier.other_seconds) / (self.time - earlier.time)
        return other_load + thread_count > self.cpu_count + MAX_SHORTAGE


@cache
def _find_gnu_openmp() -> ctypes.CDLL | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    return None


class SpinWaitLimiter:
    """Call `update` before each step. It samples the machine's load a few times a second."""

    def __init__(self) -> None:
        self.sample = CpuSample.read() if _find_gnu_openmp() else None
        self.lock = threading.Lock()  # held while sampling, and while spinning is limited

    def update(self) -> None:
        thread_count = torch.get_num_threads()
        if thread_count == 1 or not self.sample or not self.lock.acquire(blocking=False):
            return
        if self._is_busy(thread_count):
            threading.Thread(target=self._limit_spinning, args=[thread_count], daemon=True).start()
        else:
            self.lock.release()

    def _is_busy(self, thread_count: int) -> bool:
        assert self.sample
        if time.monotonic() < self.sample.time + SAMPLE_SECONDS:
            return False
        earlier, self.sample = self.sample, CpuSample.read()
        return self.sample.lacks_cpus(earlier, thread_count)

    def _limit_spinning(self, thread_count: int) -> None:
        """Start a team of OpenMP threads, which sleeps until this thread ends."""
        openmp = _find_gnu_openmp()
        assert openmp
        try:
            # What `#pragma omp parallel` compiles to: a function, its argument, a team size, flags.
            openmp.GOMP_parallel(openmp.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0)
            time.sleep(SAMPLE_SECONDS)
            while self._is_busy(thread_count):
                time.sleep(SAMPLE_SECONDS)
        finally:
            self.lock.release()


limit_spin_wait = SpinWaitLimiter().update
