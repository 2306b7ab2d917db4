"""Replays each short pass as one CUDA graph: launching its kernels takes longer than running them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...engine.protocols import Seen
from ...errors import first_line
from ..base import AttentionCache, BaseDecoder
from ..modules import stock_decoder
from ..stock import StockCache
from .static import StaticPass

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


class GraphCache(AttentionCache):
    """A static cache with its graphs, or transformers' own cache once graphs have failed."""

    def __init__(self, decoder: "GraphDecoder") -> None:
        super().__init__()
        self._decoder = decoder
        self.graphs: _Graphs | None = None
        self.eager = StockCache()

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        # Past the end of a learned position table, CUDA would fail for the life of the process.
        limit = min(max_length, getattr(self._decoder.model.config, "n_positions", max_length))
        super().reset(prompt_ids, max_length=limit, max_draft=max_draft)
        self.eager.reset(prompt_ids, max_length=limit, max_draft=max_draft)
        self._decoder.prepare(self, max_draft)

    def rewind(self, count: int) -> None:
        super().rewind(count)
        self.eager.rewind(max(0, len(self.eager.ids) - len(self.ids)))


class GraphDecoder(BaseDecoder[GraphCache]):
    """First uses the device when a cache is reset. After a failure the stock decoder takes over."""

    def __init__(
        self, model: PreTrainedModel, capture: Callable[[torch.device], Capture] = CudaCapture
    ) -> None:
        super().__init__(len(model.get_input_embeddings().weight))
        self.model, self._new_capture, self._eager = model, capture, stock_decoder(model)

    def new_cache(self) -> GraphCache:
        return GraphCache(self)

    def run(self, cache: GraphCache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> Seen:
        if cache.graphs is not None:
            with self._falling_back(cache):
                return Seen(cache.graphs.feed(len(cache.ids), ids, rows))
        self._eager.prefill(cache.eager, cache.ids[len(cache.eager.ids) :])  # what the graphs had read
        seen = self._eager.run(cache.eager, ids, rows, ())
        cache.eager.ids += ids
        return seen

    @torch.no_grad()
    def prepare(self, cache: GraphCache, max_draft: int) -> None:
        # Powers of two let most runs reuse the graphs. A pass reads every slot, so a huge cache goes.
        capacity = max(_SMALLEST_CACHE, 1 << (cache.max_length - 1).bit_length())
        if self.fallback or (cache.graphs and not capacity <= cache.graphs.static.capacity <= 4 * capacity):
            cache.graphs = None  # frees the old cache first
        if self.fallback is None:
            with self._falling_back(cache):
                cache.graphs = cache.graphs or _Graphs(
                    self.model, capacity, self._new_capture(self.model.device)
                )
                # A draft reads two ids after a round that was accepted whole.
                cache.graphs.extend(min(max(2, max_draft + 1), _LONGEST_GRAPH))
                cache.graphs.static.clear()

    @contextmanager
    def _falling_back(self, cache: GraphCache) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cache.graphs = None
            if isinstance(error, torch.OutOfMemoryError):
                raise  # one text's size is no reason to slow every later one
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
        expected = stock_decoder(self._model).logits_of(ids)[_PREFIX:]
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
