"""A container's limits, from made-up cgroup files."""

from types import SimpleNamespace

import pytest
import torch

from app.kernels import limits
from app.loading import catalogue, devices


@pytest.fixture
def container(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        limits.cpu_quota.cache_clear()

    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 10**9))
    yield write
    limits.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "cores", "gigabytes"),
    [
        ({"cpu.max": "250000 100000", "memory.max": 4 * 10**9}, 2, 4),
        ({"cpu.max": "50000 100000"}, 1, 64),
        ({"cpu.max": "max 100000", "memory.max": "max"}, None, 64),
        ({"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4, 64),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None, 64),
        ({"own": "0::/job/step", "job/cpu.max": "300000 100000", "job/step/memory.max": 10**9}, 3, 1),
        ({"own": "4:memory:/job\n0::/", "memory/job/memory.limit_in_bytes": 2 * 10**9}, None, 2),
        ({}, None, 64),
    ],
)
def test_the_limits_are_read(container, files, cores, gigabytes):
    container(files)
    assert (limits.cpu_quota(), limits.usable_memory()) == (cores, gigabytes * 10**9)


def test_threads_and_the_default_pair_follow_the_container(container, monkeypatch):
    monkeypatch.setattr(catalogue, "gpu_gigabytes", lambda: 0)
    assert catalogue.default_pair().name == "smollm2"
    container({"cpu.max": "200000 100000", "memory.max": 4 * 10**9})
    assert catalogue.default_pair().name == "smollm2-light"
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(16)
        cpu = devices.choose_device("cpu")
        assert (torch.get_num_threads(), devices.memory_of(cpu)) == (2, 4 * 10**9)
        assert devices.environment(cpu).hardware.endswith(", 2 CPU threads")
    finally:
        torch.set_num_threads(before)
