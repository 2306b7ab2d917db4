"""The cores and memory that this process may use. A container sees all of its host's. Needs no torch."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def cpu_quota() -> int | None:
    """The cores that may be kept busy, if there is a limit."""
    found = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((max(1, quota // period) for quota, period in found if quota > 0), default=None)


def usable_memory() -> int:
    """In bytes."""
    found = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in found)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our cgroup and each above it. cgroup v2 names no controller."""
    own = PurePosixPath()
    with suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()):
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # the file is absent, or says "max"
            texts = [(_CGROUPS / controller / group / name).read_text() for name in names]
            yield [int(number) for number in " ".join(texts).split()]
