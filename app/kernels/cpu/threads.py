"""How many threads the kernels use."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

# cgroup v2, then v1: the quota and its period.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


@cache
def cpu_quota(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The cores that a container may keep busy. It still sees, and torch may count, all of its host's."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
            if quota > 0:
                return max(1, quota // period)
    return None


def thread_count() -> int:
    threads = torch.get_num_threads()
    return min(threads, cpu_quota() or threads)
