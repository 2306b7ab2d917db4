"""Models whose state cannot be cut by dropping positions: recurrent, convolutional and compressed layers."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicLayer

from ..engine.protocols import Seen
from .base import AttentionCache
from .stock import CausalDecoder, StockCache


class RecurrentCache(StockCache):
    """A cut uses the states that transformers recorded during the pass. A rewind restores a snapshot."""

    def __init__(self, decoder: "RecurrentDecoder") -> None:
        super().__init__(decoder.new_layers)
        self._decoder = decoder
        self._marks: dict[int, list[Any]] = {}  # by the number of ids read
        self._recording = False

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        super().reset(prompt_ids, max_length=max_length, max_draft=max_draft)
        self._marks, self._recording = {}, False

    def expect_guesses(self) -> None:
        """Before a pass that has any. Passes without them run as they do in ordinary decoding."""
        self._recording = self._decoder.records and bool(self.ids)  # a first pass pads its convolutions
        if self._recording:
            for layer in self.layers.layers:
                if hasattr(layer, "recurrent_states"):
                    layer.activate_past_recording(recurrent_states_to_keep=self.uncommitted)
                elif hasattr(layer, "activate_past_recording"):
                    layer.activate_past_recording()
        else:
            self.mark(keep=max(2, len(self._marks) - 1))

    def mark(self, keep: int = 1) -> None:
        self._marks[len(self.ids)] = _snapshot(self.layers.layers)
        for length in sorted(self._marks.keys() - {0})[1:-keep]:
            del self._marks[length]

    @torch.no_grad()
    def rewind(self, count: int) -> None:
        recorded, self._recording = self._recording and count <= self.uncommitted, False
        AttentionCache.rewind(self, count)
        if recorded:
            self.layers.crop(-count)
            for layer in self.layers.layers:
                layer.record_past = False
        elif count:
            self._restore()

    def _restore(self) -> None:
        self._marks = {length: layers for length, layers in self._marks.items() if length <= len(self.ids)}
        length, kept, self.layers = max(self._marks, default=0), self.layers.layers, self._new_layers()
        if length:
            self.layers.layers = _snapshot(self._marks[length])
            for n, layer in enumerate(kept):
                if type(layer) is DynamicLayer:
                    layer.crop(min(0, length - layer.get_seq_length()))
                    self.layers.layers[n] = layer
        self.ids, unread = self.ids[:length], self.ids[length:]
        self._decoder.prefill(self, unread)


class RecurrentDecoder(CausalDecoder):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.records = True

    def new_cache(self) -> RecurrentCache:
        return RecurrentCache(self)

    def run(self, cache: Any, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> Seen:
        if cache.uncommitted:
            cache.expect_guesses()
        return super().run(cache, ids, rows, hidden_layers)

    def cut_more_slowly(self) -> bool:
        could, self.records = self.records, False
        self.note = "After each cut it reads the kept tokens again, which costs a second pass."
        return could


def _snapshot(layers: list[Any]) -> list[Any]:
    """Plain attention needs none. Keys and values are never changed in place, so they are shared."""
    shared = (getattr(layer, name, None) for layer in layers for name in ("keys", "values"))
    others = [None if type(layer) is DynamicLayer else layer for layer in layers]
    return copy.deepcopy(others, {id(tensor): tensor for tensor in shared})
