"""A container's limits."""

import math

import pytest

from heedful.system import cgroups


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, math.inf, math.inf),
        ({"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        ({"cpu.max": "150000 100000", "memory.max": "4096"}, 1.5, 4096),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf, math.inf),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2, math.inf),
        ({"memory/memory.limit_in_bytes": "8192"}, math.inf, 8192),
    ],
)
def test_limits_are_read_from_either_version(tmp_path, monkeypatch, files, cores, memory):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (cgroups.read_cpu_limit(), cgroups.read_memory_limit()) == (cores, memory)
