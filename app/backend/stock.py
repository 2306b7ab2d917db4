"""Decoders that run transformers' own modules."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel


class CausalDecoder:
    """A decoder-only model. Its cache keeps every position, so a sliding window rewinds like any layer."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._cache = DynamicCache()
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        self._cache = DynamicCache()
        if len(prompt_ids) > 1:
            self.feed(prompt_ids[:-1], 1)
        return list(prompt_ids)

    @torch.no_grad()
    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        trim = {"logits_to_keep": rows} if self._trims_logits else {}
        output = self._model(input_ids=self._batch(ids), cache=self._cache, use_cache=True, **trim)
        return output.logits[0, -rows:].float()

    @torch.no_grad()
    def rewind(self, count: int) -> None:
        if count:
            self._cache.crop(-count)

    def _batch(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor([list(ids)], device=self._model.device)


class EncoderDecoder(CausalDecoder):
    """A T5-like model: the encoder reads the prompt once, and the rounds run in the decoder."""

    @torch.no_grad()
    def start(self, prompt_ids: Sequence[int], *, max_length: int, max_draft: int) -> list[int]:
        self._encoded = self._model.get_encoder()(input_ids=self._batch(prompt_ids))
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        first = self._model.generation_config.decoder_start_token_id
        return [self._model.config.decoder_start_token_id if first is None else first]

    @torch.no_grad()
    def feed(self, ids: Sequence[int], rows: int) -> Tensor:
        output = self._model(
            encoder_outputs=self._encoded,
            decoder_input_ids=self._batch(ids),
            cache=self._cache,
            use_cache=True,
        )
        return output.logits[0, -rows:].float()


def stock_decoder(model: PreTrainedModel) -> CausalDecoder:
    return EncoderDecoder(model) if model.config.is_encoder_decoder else CausalDecoder(model)
