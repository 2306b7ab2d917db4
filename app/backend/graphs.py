"""Replays each short pass as one CUDA graph: launching its kernels takes longer than running them."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..errors import first_line
from .bounds import check_feed, check_rewind
from .static import StaticPass
from .stock import stock_decoder

Step = Callable[[], Tensor]
Capture = Callable[[Step], Step]  # records a step; what it returns replays it into one fixed output buffer

_SMALLEST_CACHE = 256
_LONGEST_GRAPH = 17  # bounds the time spent capturing; longer passes run uncaptured
_BLOCK = 512  # ids in one uncaptured pass, which bounds the size of its mask
_PREFIX = 3  # ids cached before a graph is checked, so that it replays at another position than it recorded


class CudaCapture:
    """Captures graphs into one memory pool, which is safe as each output is copied before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            step()  # libraries set themselves up on first use, which a capture forbids
            self._rehearse(step)
            torch.cuda.synchronize(self._device)
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                output = step()
            finally:
                graph.capture_end()
        torch.cuda.synchronize(self._device)

        def replay() -> Tensor:
            with torch.cuda.device(self._device):
                graph.replay()
            return output

        return replay

    @staticmethod
    def _rehearse(step: Step) -> None:
        """Raise on a wait for the host here: in the middle of a capture it can leave CUDA unusable."""
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)


class GraphDecoder:
    """First uses the device in `start`. After a failure the stock decoder runs, and `fallback` says why."""

    def __init__(
        self, model: PreTrainedModel, capture: Callable[[torch.device], Capture] = CudaCapture
    ) -> None:
        self.fallback: str | None = None
        self._model, self._new_capture = model, capture
        self._vocabulary: int = model.get_input_embeddings().weight.shape[0]
        self._eager = stock_decoder(model)
        self._graphs: _Graphs | None = None
        self._ids: list[int] = []
        self._limit = 0

    @torch.no_grad()
    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        # Past the end of a learned position table, CUDA would fail for the life of the process.
        self._ids, self._limit = [], min(max_length, getattr(self._model.config, "n_positions", max_length))
        if self.fallback is None:
            try:
                self._prepare(max_draft)
            except Exception as error:
                self._give_up(error)
        self._eager.start([], max_length=max_length, max_draft=max_draft)
        if len(prompt_ids) > 1:
            self.feed(prompt_ids[:-1], 1)
        return list(prompt_ids)

    @torch.no_grad()
    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        check_feed(ids, rows, vocabulary=self._vocabulary, room=self._limit - len(self._ids))
        logits, unread = None, ids
        if self._graphs is not None:
            try:
                logits = self._graphs.feed(len(self._ids), ids, rows)
            except Exception as error:
                self._give_up(error)
                unread = [*self._ids, *ids]
        if logits is None:
            logits = self._eager.feed(unread, rows)
        self._ids += ids
        return logits

    def rewind(self, count: int) -> None:
        check_rewind(count, len(self._ids))
        del self._ids[len(self._ids) - count :]
        if self._graphs is None:
            self._eager.rewind(count)

    def _prepare(self, max_draft: int) -> None:
        # Powers of two let most runs reuse the graphs. A pass reads every slot, so a huge cache goes.
        capacity = max(_SMALLEST_CACHE, 1 << (self._limit - 1).bit_length())
        if self._graphs is None or not capacity <= self._graphs.static.capacity <= 4 * capacity:
            self._graphs = None  # frees the old cache first
            self._graphs = _Graphs(self._model, capacity, self._new_capture(self._model.device))
        # A draft reads two ids after a round that was accepted whole.
        self._graphs.extend(min(max(2, max_draft + 1), _LONGEST_GRAPH))
        self._graphs.static.clear()

    def _give_up(self, error: Exception) -> None:
        self._graphs = None
        if isinstance(error, torch.OutOfMemoryError):
            raise error  # one text's size is no reason to slow every later one
        self.fallback = f"CUDA graphs could not be used: {first_line(error).rstrip('.')}."


class _Graphs:
    """One static cache, and a checked graph for each length of pass from one upwards."""

    def __init__(self, model: PreTrainedModel, capacity: int, capture: Capture) -> None:
        self.static = StaticPass(model, capacity)
        self._model, self._device, self._capture = model, model.device, capture
        self._replays: dict[int, tuple[Tensor, Step]] = {}

    def extend(self, longest: int) -> None:
        """Capture the lengths that are missing. This overwrites the cache."""
        longest = min(longest, self._model.config.max_position_embeddings - _PREFIX)
        counts = range(len(self._replays) + 1, longest + 1)
        if not counts:
            return
        vocabulary = self._model.get_input_embeddings().weight.shape[0]
        ids = [(37 * i + 11) % vocabulary for i in range(_PREFIX + longest)]
        expected = stock_decoder(self._model).feed(ids, longest)
        # Half precision rounds differently for each shape of pass, by a few parts in a hundred.
        tolerance = 0.01 if self._model.dtype == torch.float32 else 0.1
        for count in counts:
            inputs = torch.zeros(1 + count, dtype=torch.long, device=self._device)
            self._replays[count] = inputs, self._capture(partial(self.static, inputs, count))
        self.static.clear()
        self.feed(0, ids[:_PREFIX], 1)
        for count in counts:
            found = self.feed(_PREFIX, ids[_PREFIX : _PREFIX + count], count)
            error = float((found - expected[:count]).norm() / expected[:count].norm())
            if not error <= tolerance:  # NaN fails too
                raise ArithmeticError(
                    f"a pass of {count} differs from transformers' by {error:.2g} of its size"
                )

    def feed(self, position: int, ids: Sequence[int], rows: int) -> Tensor:
        if len(ids) in self._replays:
            inputs, replay = self._replays[len(ids)]
            inputs.copy_(torch.tensor([position, *ids]))
            return replay()[len(ids) - rows :].clone()  # the next replay overwrites the buffer
        parts = []
        for begin in range(0, len(ids), _BLOCK):
            block = ids[begin : begin + _BLOCK]
            wanted = min(len(block), rows - (len(ids) - begin - len(block)))
            logits = self.static(
                torch.tensor([position + begin, *block], device=self._device), max(1, wanted)
            )
            parts.append(logits if wanted > 0 else logits[:0])
        return torch.cat(parts)
