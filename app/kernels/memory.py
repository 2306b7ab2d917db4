"""How much memory a model and its caches take."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D


def bytes_held(*holders: object) -> int:
    """The size of every tensor that can be reached from these, with shared memory counted once."""
    sizes: dict[object, int] = {}
    for tensor in _tensors(holders, set()):
        if type(tensor) not in (Tensor, nn.Parameter):  # a quantiser's own kind may have no storage
            sizes[id(tensor)] = tensor.numel() * tensor.element_size()
        elif not tensor.is_meta:
            storage = tensor.untyped_storage()
            sizes[tensor.device, storage.data_ptr()] = storage.nbytes()
    return sum(sizes.values())


def kv_numbers(config: PreTrainedConfig) -> int:
    """How many numbers a position adds to a KV cache, were every layer one of full attention."""
    text, total = config.get_text_config(decoder=True), 0
    for layer in text.per_layer_config if getattr(text, "num_hidden_layers", 0) else [text]:
        heads = _size(layer, "num_attention_heads")
        width = _size(layer, "head_dim", _size(layer, "hidden_size") // heads)
        total += 2 * _size(layer, "num_key_value_heads", heads) * width
    return total


def _size(config: PreTrainedConfig, name: str, otherwise: int = 1) -> int:
    value = getattr(config, name, None)
    return value if isinstance(value, int) and value > 0 else otherwise


def widening_bytes(model: PreTrainedModel, stored: int) -> int:
    """What `compiled-linear` adds to weights of `stored` bytes each: it widens all but the linear layers."""
    linear = {id(part.weight) for part in model.modules() if type(part) in (nn.Linear, Conv1D)}
    others = sum(weight.numel() for weight in model.parameters() if id(weight) not in linear)
    embedding = model.get_input_embeddings().weight
    tied = embedding.numel() if id(embedding) in linear else 0  # the head keeps the narrow copy
    return others * (4 - stored) + tied * 4


def _tensors(holders: Iterable[object], visited: set[int]) -> Iterator[Tensor]:
    for holder in holders:
        if isinstance(holder, int | str | type | ModuleType) or id(holder) in visited:
            continue
        visited.add(id(holder))
        if isinstance(holder, Tensor):
            yield holder
        elif isinstance(holder, list | tuple | dict):
            yield from _tensors(holder.values() if isinstance(holder, dict) else holder, visited)
        else:
            yield from _tensors(getattr(holder, "__dict__", {}).values(), visited)
