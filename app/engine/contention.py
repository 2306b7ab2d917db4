"""Measures how much other programs got in the way of a timing."""

from time import perf_counter

import psutil

_TICK = 0.01  # the system counts processor time in steps of about this many seconds


class ContentionMeter:
    """Starts when made. `threads` is how many cores the models keep busy."""

    def __init__(self, threads: int) -> None:
        self._threads, self._process = threads, psutil.Process()
        pinned = hasattr(self._process, "cpu_affinity")  # macOS has no such thing
        self._cores = self._process.cpu_affinity() if pinned else range(psutil.cpu_count() or 1)
        self._began, self._others = perf_counter(), self._others_seconds()

    def share(self) -> float:
        """Of the cores that were needed, the share that others have had. Spare cores are theirs to use."""
        seconds, needed = perf_counter() - self._began, min(self._threads, len(self._cores))
        taken = self._others_seconds() - self._others - 2 * _TICK * len(self._cores)
        return round(min(1.0, max(0.0, taken / seconds - (len(self._cores) - needed)) / needed), 3)

    def _others_seconds(self) -> float:
        busy = ("user", "nice", "system", "irq", "softirq", "steal")
        cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        own = self._process.cpu_times()
        return sum(getattr(times, name, 0) for times in cores for name in busy) - own.user - own.system
