"""Gemma 4's assistant, run by transformers. It has no KV cache of its own: it attends over the target's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..engine.protocols import SharedKV


class Assistant(nn.Module):
    block = None
    vocabulary = None

    def __init__(self, model: PreTrainedModel, target: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.reads = [target.config.get_text_config(decoder=True).num_hidden_layers]
        self.embed: Callable[[Tensor], Tensor] = target.get_input_embeddings().__call__

    def begin(self, target_kv: Callable[[], SharedKV]) -> "_Run":
        return _Run(self, target_kv)


class _Run:
    def __init__(self, head: Assistant, target_kv: Callable[[], SharedKV]) -> None:
        self._head, self._target_kv = head, target_kv
        self._state, self._position = torch.empty(0), 0
        self._shared: SharedKV = {}

    def prefill(self, start: int, states: Tensor, next_ids: Sequence[int]) -> None:
        pass

    def first(self, start: int, states: Tensor, next_ids: Sequence[int], limit: int) -> Tensor:
        self._state, self._position = states[-1:], start + len(states)
        # In a replay the target has read beyond this point.
        self._shared = {
            kind: (keys[:, :, : self._position], values[:, :, : self._position])
            for kind, (keys, values) in self._target_kv().items()
        }
        return self.further(next_ids[-1])

    def further(self, guess: int) -> Tensor:
        """Every step stands at the same position, as the guesses leave no keys."""
        model = self._head.model
        like = model.model.norm.weight
        embedded = self._head.embed(torch.tensor([guess], device=like.device))
        output = model(
            inputs_embeds=torch.cat([embedded.to(like), self._state.to(like)], 1)[None],
            position_ids=torch.tensor([[self._position]], device=like.device),
            shared_kv_states=self._shared,
        )
        self._state = output.last_hidden_state[0]
        return output.logits[0].float()
