"""The CPU and memory limits of a Linux container, from cgroups version 2 or 1."""

import math
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def _read_numbers(*names: str) -> list[int]:
    """Return the numbers in those of the files that exist. `max` and `-1` mean no limit."""
    words = [
        word
        for name in names
        if (ROOT / name).is_file()
        for word in (ROOT / name).read_text().split()
    ]
    return [int(word) for word in words if word.isdigit()]


def read_cpu_limit() -> float:
    """Return the quota in cores, or infinity."""
    numbers = _read_numbers("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return numbers[0] / numbers[1] if len(numbers) == 2 else math.inf


def read_memory_limit() -> float:
    """Return the limit in bytes, or infinity."""
    return min(_read_numbers("memory.max", "memory/memory.limit_in_bytes"), default=math.inf)
