"""Records a step as a CUDA graph. Only this module calls CUDA itself."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

Step = Callable[[], tuple[Tensor, ...]]
Capture = Callable[[Step], Step]  # records a step; what it returns replays it into fixed output buffers


class CudaCapture:
    """Captures graphs into one memory pool, which is safe as outputs are copied before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            step()  # libraries set themselves up on first use, which a capture forbids
            _rehearse(step)
            torch.cuda.synchronize(self._device)
            with _undisturbed():
                graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
                try:
                    outputs = step()
                finally:
                    graph.capture_end()
        torch.cuda.synchronize(self._device)
        return _Replay(graph, self._device, outputs)


class _Replay:
    def __init__(
        self, graph: torch.cuda.CUDAGraph, device: torch.device, outputs: tuple[Tensor, ...]
    ) -> None:
        self._graph, self._device, self._outputs = graph, device, outputs

    def __call__(self) -> tuple[Tensor, ...]:
        with torch.cuda.device(self._device):
            self._graph.replay()
        return self._outputs


def _rehearse(step: Step) -> None:
    """Raise on a wait for the host here: in the middle of a capture it can leave CUDA unusable."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keeps other graphs' lives apart from the one that is being captured.

    cuBLAS has one workspace for each stream, torch deals out the same 32 streams in turn, and dropping a
    graph frees its stream's workspace. So, as in torch's own compiler, a capture starts with no workspace
    and leaves none: it takes one from its own pool, which lasts as long as the graph.
    """
    collecting = gc.isenabled()
    gc.disable()  # collecting an old graph would call CUDA in the middle of the capture
    try:
        torch._C._cuda_clearCublasWorkspaces()
        yield
    finally:
        if collecting:
            gc.enable()
        torch._C._cuda_clearCublasWorkspaces()
