"""How much memory a model and its caches take."""

from collections.abc import Iterable, Iterator
from types import ModuleType

from torch import Tensor, nn
from transformers import PreTrainedModel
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
