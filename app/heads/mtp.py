"""Multi-token prediction: one more decoder layer inside the target's checkpoint, run by transformers.

The layer is used again for each further guess, as vLLM does.
"""

import copy
import re
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedConfig, PreTrainedModel
from transformers.modeling_layers import MtpModel

from ..engine.protocols import SharedKV
from ..kernels.tree_mask import tree_masks
from .layers import forget_from
from .nodes import Nodes
from .target import borrowed_output_layer

MODEL_TYPES = (
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "qwen3_next",
    "deepseek_v3",
    "deepseek_v32",
    "glm4_moe",
    "glm4_moe_lite",
    "glm_moe_dsa",
)
# What the layer is, where a config lists a type for each of its layers. None is as the last of them.
_LAYER_TYPES = {"layer_types": None, "mlp_layer_types": "sparse", "indexer_types": "full"}


def weight_names(config: PreTrainedConfig) -> re.Pattern[str]:
    """Qwen keeps the head under a name of its own, and DeepSeek and GLM as a layer after the last."""
    return re.compile(rf"^mtp\.|^model\.layers\.{config.get_text_config(decoder=True).num_hidden_layers}\.")


class Mtp(nn.Module):
    block = None
    vocabulary = None

    def __init__(self, target: PreTrainedModel) -> None:
        super().__init__()
        self.reads = [target.config.get_text_config(decoder=True).num_hidden_layers]
        self.model = MtpModel.from_pretrained(_as_with_one_layer(target), device_map={"": "cpu"})
        self.model.layers[0].mtp_block.register_forward_hook(_states_only)
        self.model.shared_head = borrowed_output_layer(target)
        # Kept out of the module tree, where widening the head would reach the target's own weights.
        self.embed: Callable[[Tensor], Tensor] = self.model.embed_tokens.__call__
        self.model.embed_tokens = None
        self.model.layers.to(target.device)  # ZeroGPU can only follow `.to`

    def begin(self, target_kv: Callable[[], SharedKV]) -> "_Run":
        return _Run(self)


def _states_only(layer: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """GLM-5's layer also returns the positions that it attended to."""
    return output[0] if isinstance(output, tuple) else output


def _as_with_one_layer(target: PreTrainedModel) -> PreTrainedModel:
    """transformers looks for the layer by the published models' depths, and not at all in Qwen3.5."""
    described = copy.copy(target)
    described._keys_to_ignore_on_load_unexpected = weight_names(target.config).pattern.split("|")
    described.config = config = copy.deepcopy(target.config)
    text = config.get_text_config(decoder=True)
    text.num_mtp_layers = 1
    for name, kind in _LAYER_TYPES.items():
        if types := getattr(text, name, None):
            setattr(text, name if name == "indexer_types" else f"mtp_{name}", [kind or types[-1]])
    return described


class _Run:
    def __init__(self, head: Mtp) -> None:
        self._head, self.cache, self._state = head, DynamicCache(config=head.model.config), torch.empty(0)
        self._nodes = Nodes(self._state, 0)

    def prefill(self, start: int, states: Tensor, next_ids: Sequence[int]) -> None:
        forget_from(self.cache, start)
        self._state = self._read(states, next_ids, torch.arange(start, start + len(next_ids)))[-1:]

    def first(self, start: int, states: Tensor, next_ids: Sequence[int], limit: int) -> Tensor:
        self.prefill(start, states, next_ids)
        self._nodes = Nodes(self._state, start + len(states))
        return self._head.model.shared_head(self._state).float()

    def further(self, guess: int) -> Tensor:
        return self.first(self.cache.get_seq_length(), self._state, [guess], 1)

    def branch(self, guesses: Sequence[int], parents: Sequence[int]) -> Tensor:
        states, branches = self._nodes.add(parents)
        with tree_masks(branches):
            outputs = self._read(states, guesses, branches.positions[-len(guesses) :])
        self._nodes.keep(outputs)
        return self._head.model.shared_head(outputs).float()

    def _read(self, states: Tensor, next_ids: Sequence[int], positions: Tensor) -> Tensor:
        """`positions` are those of the states. Each is read where its next token stands."""
        model = self._head.model
        like = model.layers[0].enorm.weight
        embedded = self._head.embed(torch.tensor([next_ids], device=like.device)).to(like)
        positions = positions[None].to(like.device) + 1
        return model.forward_layer(0, states[None].to(like), positions, self.cache, inputs_embeds=embedded)[0]
