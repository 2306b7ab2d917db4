"""Models whose state cannot be cut by dropping positions: recurrent, convolutional and compressed layers."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicLayer

from ..engine.protocols import PassOutput
from .cache import AttentionCache
from .stock import CausalDecoder, StockCache, sharing_keys

_PINS = 3  # a system prompt, a longer shared part, and a whole prompt


class RecurrentCache(StockCache):
    """A cut uses the states that transformers recorded during the pass. A rewind restores a snapshot."""

    def __init__(self, decoder: "RecurrentDecoder") -> None:
        super().__init__(decoder.new_layers)
        self._decoder = decoder
        self._marks: dict[int, list[Any]] = {}  # by the number of ids read
        self._pins: dict[int, list[Any]] = {}  # marks that later texts may start from
        self._recording = False

    def reset(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> None:
        super().reset(prompt_ids, max_length=max_length, max_draft=max_draft)
        self._marks, self._pins, self._recording = {}, {}, False

    def record(self, states: int) -> None:
        """Have the next pass keep its last `states` states, which it then computes one by one."""
        self._recording = True
        for layer in self.layers.layers:
            if hasattr(layer, "recurrent_states"):
                layer.activate_past_recording(recurrent_states_to_keep=states)
            elif hasattr(layer, "activate_past_recording"):
                layer.activate_past_recording()

    def mark(self, keep: int = 1) -> None:
        self._marks[len(self.ids)] = _snapshot(self.layers.layers)
        for length in sorted(self._marks.keys() - {0})[1:-keep]:
            del self._marks[length]

    def pin(self) -> None:
        if self.ids:
            self._pins[len(self.ids)] = _snapshot(self.layers.layers)
        for length in sorted(self._pins)[1 : 1 - _PINS]:
            del self._pins[length]

    def lendable(self, length: int) -> int:
        return max((pinned for pinned in self._pins if pinned <= length), default=0)

    def saved(self, length: int) -> Any:
        pins = {pinned: layers for pinned, layers in self._pins.items() if pinned <= length}
        return self._layers_at(length, pins[length]), pins

    def restore(self, saved: Any) -> None:
        self.layers, self._pins = saved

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
        self._marks, self._pins = (
            {length: layers for length, layers in snapshots.items() if length <= len(self.ids)}
            for snapshots in (self._marks, self._pins)
        )
        snapshots, states = self._pins | self._marks, [*self.states]
        length = max(snapshots, default=0)
        self.layers = self._layers_at(length, snapshots[length]) if length else self._new_layers()
        self.ids, unread, layers = self.ids[:length], self.ids[length:], self._state_layers
        self._decoder.prefill(self, unread)
        self.states, self._state_layers = states, layers

    def _layers_at(self, length: int, snapshot: list[Any]) -> Any:
        cache = self._new_layers()
        cache.layers = _snapshot(snapshot)
        for n, layer in enumerate(self.layers.layers):
            if type(layer) is DynamicLayer:
                cache.layers[n] = sharing_keys(layer, [layer])
                cache.layers[n].crop(min(0, length - layer.get_seq_length()))
        return cache


class RecurrentDecoder(CausalDecoder):
    """It starts on the quickest method. Loading tries that, and moves on if it gives wrong logits.

    "guesses" records the states after the guesses only. "all" records every state of a pass, for layers whose
    parallel scan forgets the state that it starts from. "snapshot" records none.
    """

    no_trees = (
        "like other recurrent and hybrid models, it has state beside keys and values, which cannot branch"
    )
    no_batches = "like other recurrent and hybrid models, it would carry one text's state into the next"

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self.methods = ["guesses", "all", "snapshot"]

    def new_cache(self) -> RecurrentCache:
        return RecurrentCache(self)

    def run(self, cache: Any, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> PassOutput:
        # A first pass pads its convolutions, which cannot be recorded. A single step runs as it always does.
        method = self.methods[0] if cache.ids else "snapshot"
        if method == "all" and (cache.uncommitted or len(ids) > 1):
            cache.record(len(ids))
        elif cache.uncommitted and method == "guesses":
            cache.record(cache.uncommitted)
        elif cache.uncommitted:
            cache.mark(keep=2)
        seen = super().run(cache, ids, rows, hidden_layers)
        if not cache.uncommitted:
            cache.rewind(0)  # ends any recording
        return seen

    def cut_more_slowly(self) -> bool:
        if len(self.methods) == 1:
            return False
        del self.methods[0]
        if self.methods[0] == "snapshot":
            self.note = "After each cut it reads the kept tokens again, which costs a second pass."
        return True


def _snapshot(layers: list[Any]) -> list[Any]:
    """Plain attention needs none, as it is cut by dropping positions."""
    return sharing_keys([None if type(layer) is DynamicLayer else layer for layer in layers], layers)
