"""How many threads torch and the kernels use."""

import torch

from ..limits import cpu_quota


def thread_count() -> int:
    threads = torch.get_num_threads()
    return min(threads, cpu_quota() or threads)


def limit_threads() -> None:
    """torch counts the host's cores. Threads beyond a container's quota get them all paused in mid-pass."""
    if (threads := thread_count()) < torch.get_num_threads():
        torch.set_num_threads(threads)
