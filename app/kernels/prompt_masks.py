"""Models whose attention treats the prompt apart from the output.

Under `generate` they can tell the two by the passes: the prompt is the first pass. Here the prompt is read in
blocks, and its last token shares a pass with guesses, so they have to be told where it ends.
"""

from collections.abc import Sequence

import torch
from transformers import DynamicCache, PreTrainedModel

from ..engine.protocols import PassOutput
from .stock import CausalDecoder, StockCache

_OWN_MASK = "it has a mask of its own for the prompt, which is made for one chain of tokens"


class PrefixDecoder(CausalDecoder):
    """PaliGemma: each of the prompt's tokens sees the whole prompt."""

    no_trees = no_batches = _OWN_MASK
    reuses_prefixes = False

    def run(self, cache: StockCache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> PassOutput:
        start, prompt, text = len(cache.ids), list(cache.prompt_ids), cache.ids + ids
        if start >= max(1, len(prompt) - 1):  # the prompt's last token has nothing ahead of it to see
            return super().run(cache, ids, rows, hidden_layers)
        if text[: len(prompt)] != prompt[: len(text)]:
            prompt = []
        ahead = prompt[len(text) :]
        kinds = self._batch([int(n >= len(prompt)) for n in range(len(text) + len(ahead))])
        cache.layers = self.new_layers()
        seen = self._run_at(0, cache, text + ahead, rows + len(ahead), hidden_layers, token_type_ids=kinds)
        if ahead:
            cache.layers.crop(-len(ahead))
        return PassOutput(
            seen.logits[:rows], {n: states[start : len(text)] for n, states in seen.hidden.items()}
        )


class OutputWindowDecoder(CausalDecoder):
    """The sliding window starts after the prompt. Unlimited-OCR also keeps the prompt in sight, Moshi not."""

    no_trees = no_batches = _OWN_MASK
    reuses_prefixes = False

    def __init__(self, model: PreTrainedModel, *, keeps_prompt: bool) -> None:
        super().__init__(model)
        self._window, self._keeps_prompt = model.config.get_text_config().sliding_window, keeps_prompt

    def new_layers(self) -> DynamicCache:
        return DynamicCache()

    def run(self, cache: StockCache, ids: list[int], rows: int, hidden_layers: Sequence[int]) -> PassOutput:
        start, prompt, dtype = len(cache.ids), len(cache.prompt_ids), self._model.dtype
        keys = torch.arange(start + len(ids), device=self._model.device)
        queries = keys[start:, None]
        exempt = keys < prompt if self._keeps_prompt else queries < prompt
        visible = (keys <= queries) & (exempt | (queries - keys < self._window))
        mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
        return self._run_at(start, cache, ids, rows, hidden_layers, attention_mask=mask[None, None])
