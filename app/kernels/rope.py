"""Position embeddings that change with the text's length: dynamic RoPE and LongRoPE.

transformers rotates a whole pass for the length at its end. `generate` reads the prompt in one pass and then
a token at a time, so here each position is rotated for the length that `generate` would have had there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..engine.protocols import PassOutput
from .architecture import rope_types
from .base import joined
from .branches import Branches
from .stock import CausalDecoder, StockCache

_CHANGING = {"dynamic", "longrope"}
# Once their text outgrows its original length, `generate` reads all of it again with the long factors.
_REREADING = {"phi3", "phimoe", "phi4_multimodal"}


class Rotation:
    """Takes over a model's changing rotary modules. There are none in most models."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.modules = [module for module in model.modules() if rope_types(module) & _CHANGING]
        self.switch: int | None = None
        if model.config.model_type in _REREADING and self.modules:
            self.switch = getattr(model.config, "original_max_position_embeddings", None)

    @contextmanager
    def as_if(self, shortest: int) -> Iterator[None]:
        """Within this, a position is rotated as in a text that ends with it, or has `shortest` tokens."""
        for module in self.modules:
            module.forward = partial(_rotate, partial(type(module).forward, module), shortest)
        try:
            yield
        finally:
            for module in self.modules:
                del module.forward


def _rotate(
    forward: Callable[..., Any], shortest: int, x: Tensor, position_ids: Tensor, *more: Any, **named: Any
) -> tuple[Tensor, ...]:
    forward(x, torch.zeros_like(position_ids[..., :1]), *more, **named)  # dynamic RoPE forgets longer texts
    order = position_ids.flatten(0, -2)[0].argsort(stable=True)  # and only grows, but a tree goes up and down
    position_ids = position_ids[..., order]
    early = int((position_ids.flatten(0, -2)[0] < shortest).sum())
    parts = []
    if early:
        padded = torch.cat(
            [position_ids[..., :early], torch.full_like(position_ids[..., :1], shortest - 1)], -1
        )
        parts.append([part[..., :-1, :] for part in forward(x, padded, *more, **named)])
    for n in range(early, position_ids.shape[-1]):
        parts.append(forward(x, position_ids[..., n : n + 1], *more, **named))
    return tuple(torch.cat(pieces, -2)[..., order.argsort(), :] for pieces in zip(*parts, strict=True))


class ChangingRopeDecoder(CausalDecoder):
    no_batches = "its rotation changes with the length of each text"
    reuses_prefixes = False

    def __init__(self, model: PreTrainedModel, rotation: Rotation) -> None:
        super().__init__(model)
        self._rotation = rotation

    def run(self, cache: StockCache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> PassOutput:
        start, switch = len(cache.ids), self._rotation.switch
        if switch is None or len(cache.prompt_ids) > switch:
            return self._run(cache, ids, rows, hidden_layers, len(cache.prompt_ids))
        text = cache.ids + ids
        short = max(0, min(len(ids), switch - start))  # ids before the switch
        parts = []
        if short:
            self._hold(cache, cache.ids, long=False)
            parts.append(self._run(cache, ids[:short], max(0, rows - len(ids) + short), hidden_layers, 0))
        if short < len(ids):
            self._hold(cache, text[: start + short], long=True)
            parts.append(self._run(cache, ids[short:], min(rows, len(ids) - short), hidden_layers, 0))
        return joined(parts)

    def run_tree(
        self, cache: StockCache, ids: list[int], rows: int, hidden_layers: Sequence[int], branches: Branches
    ) -> PassOutput:
        switch = self._rotation.switch
        if switch is None or len(cache.prompt_ids) > switch:
            with self._rotation.as_if(len(cache.prompt_ids)):
                return super().run_tree(cache, ids, rows, hidden_layers, branches)
        # A tree that reaches across the switch is read with both factors, and each node takes its own.
        late, parts = branches.positions[-len(ids) :] >= switch, []
        for long in late.unique().tolist():
            earlier = [] if getattr(cache.layers, "long", False) == long else cache.ids[branches.trunk :]
            self._hold(cache, cache.ids[: branches.trunk], long=long, length=switch + 1)
            with self._rotation.as_if(switch + 1 if long else 0):
                whole = replace(branches, count=len(earlier) + len(ids))
                parts.append(super().run_tree(cache, earlier + ids, rows, hidden_layers, whole))

        def own(short: Tensor, long: Tensor, count: int) -> Tensor:
            return torch.where(late[-count:, None].to(short.device), long[-count:], short[-count:])

        short, last = parts[0], parts[-1]
        hidden = {layer: own(short.hidden[layer], last.hidden[layer], len(ids)) for layer in hidden_layers}
        return PassOutput(own(short.logits, last.logits, rows), hidden)

    def _hold(self, cache: StockCache, ids: list[int], *, long: bool, length: int = 0) -> None:
        """Read `ids` again if the cache has them with the other factors."""
        if getattr(cache.layers, "long", False) != long:
            cache.layers = self.new_layers()
            cache.layers.long = long
            if ids:
                self._run(cache, ids, 0, (), max(length, len(ids) + 1) if long else 0)

    def _run(
        self, cache: StockCache, ids: list[int], rows: int, layers: Sequence[int], shortest: int
    ) -> PassOutput:
        with self._rotation.as_if(shortest):
            return self._run_at(cache.layers.get_seq_length(), cache, ids, rows, layers)
