"""A plan is a table of stages, which all threads work through in one compiled call."""

import platform
import threading
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from .operations import QUERIES, attend, pack, project, rotate
from .runtime import entry, increment, inner, wait_for
from .threads import thread_count
from .vectors import CHUNK, LANES, PANEL, SPAN, STEP

PACK, PROJECT, ROTATE, ATTEND = range(4)

BLOCK = 48  # most tokens in one run: longer feeds are cut up, so that activations stay in cache
_SHARE = 1 << 22  # weights in one task: small enough to even out a slow core, large enough to stream

STAGE = np.dtype(
    [
        ("operation", "i8"),
        ("independent", "i8"),  # may begin before the previous stage has ended
        ("source", "i8"),  # address of the input
        ("target", "i8"),  # address of the output
        ("stride", "i8"),  # floats from one token to the next: in a projection's target, else in the source
        ("width", "i8"),  # floats in one token's input, or in one head
        ("gains", "i8"),  # address of an RMS norm's weights, or 0
        ("gated", "i8"),
        ("weights", "i8"),  # address of [rows, width], as stored
        ("rows", "i8"),
        ("bias", "i8"),  # address, or 0
        ("residual", "i8"),  # add to the target
        ("heads", "i8"),
        ("kv_heads", "i8"),
        ("window", "i8"),
        ("angles", "i8"),  # address of each position's cosines, then sines
        ("keys", "i8"),
        ("values", "i8"),
        ("epsilon", "f4"),
        ("scale", "f4"),
    ],
    align=True,
)
_KINDS = {torch.bfloat16: np.uint16(0), torch.float16: np.int16(0), torch.float32: np.float32(0)}

# OpenMP shares torch's threads; numba's other pools compete with them for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
_one_at_a_time = threading.Lock()  # the last of those pools aborts the process if entered twice


@inner
def _work(
    kind: Any, plan: Any, tokens: int, position: int, threads: int, counters: int, scratch: int
) -> None:
    """Take numbered tasks until none is left. A task waits for the stages before it, never for a thread."""
    taken, finished = counters, counters + 128
    ticket, begin, needed = increment(taken), 0, 0
    for index in range(len(plan)):
        stage = plan[index]
        tasks = tokens
        if stage.operation == PROJECT:
            tasks = threads * max(1, stage.rows * stage.width // (threads * _SHARE))
        elif stage.operation == ATTEND:
            tasks = stage.heads * -(-tokens // QUERIES)
        if not stage.independent:
            needed = begin
        while ticket < begin + tasks:
            wait_for(finished, needed)
            task = ticket - begin
            if stage.operation == PACK:
                pack(kind, stage, task, tokens, scratch)
            elif stage.operation == PROJECT:
                project(kind, stage, task, tasks, tokens, scratch)
            elif stage.operation == ROTATE:
                rotate(stage, task, position + task)
            else:
                groups = tasks // stage.heads
                first = task % groups * QUERIES
                attend(stage, task // groups, first, min(QUERIES, tokens - first), position + first, scratch)
            increment(finished)
            ticket = increment(taken)
        begin += tasks


@entry
def _launch(kind: Any, plan: Any, tokens: int, position: int, threads: int, memory: int, size: int) -> None:
    for thread in numba.prange(threads):
        _work(kind, plan, tokens, position, threads, memory, memory + 256 + np.int64(thread) * size)


def make_plan(stages: list[dict[str, Any]]) -> np.ndarray:
    """Tensors become addresses, so the caller must keep them alive."""
    rows = [[stage.get(name, 0) for name in STAGE.names or ()] for stage in stages]
    return np.array([tuple(v.data_ptr() if isinstance(v, Tensor) else v for v in row) for row in rows], STAGE)


def packed_buffer(width: int) -> Tensor:
    """Room for what a PACK stage writes."""
    return torch.empty(-(-width // CHUNK), BLOCK, CHUNK, dtype=torch.float32)


def fits(weight: Tensor) -> bool:
    """Whether a PROJECT stage can read this [rows, width] matrix, once it is contiguous."""
    plain = type(weight) in (Tensor, torch.nn.Parameter) and weight.device.type == "cpu"
    if weight.dtype == torch.float16 and platform.machine().lower() in ("x86_64", "amd64"):
        plain = plain and binding.get_host_cpu_features().get("f16c", False)
    return plain and weight.dtype in _KINDS and weight.shape[0] >= PANEL and weight.shape[1] % STEP == 0


class Runner:
    """Runs plans over weights of one type, with rows of up to `width` floats and `capacity` positions."""

    def __init__(self, dtype: torch.dtype, width: int = 0, capacity: int = 0) -> None:
        self._kind = _KINDS[dtype]
        self._threads = min(thread_count(), numba.config.NUMBA_NUM_THREADS)
        floats = max(SPAN + BLOCK * PANEL * LANES, width, QUERIES * (width + capacity + 2 * SPAN))
        self._size = 4 * SPAN * -(-floats // SPAN)
        # Two counters on cache lines of their own, then each thread's scratch.
        self._memory = torch.empty(256 + self._threads * self._size, dtype=torch.uint8)
        self._counters = self._memory.numpy()[:256]

    def run(self, plan: np.ndarray, tokens: int, position: int = 0) -> None:
        if not len(plan):
            return
        with _one_at_a_time:
            torch_threads = torch.get_num_threads()
            numba.set_num_threads(self._threads)
            if torch.get_num_threads() != torch_threads:  # starting numba's pool resets OpenMP's count
                torch.set_num_threads(torch_threads)
            self._counters[:] = 0
            _launch(self._kind, plan, tokens, position, self._threads, self._memory.data_ptr(), self._size)
