"""Compares each compiled path with transformers' own modules, on the model's weights, before use."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...engine.protocols import Proposal
from ..modules import stock_decoder
from .linear import CompiledLinear
from .llama import LlamaDecoder
from .weights import dequantise, quantise, to_int8

_TOLERANCE = 1e-3  # of the largest value; float32 sums taken in another order differ by about 1e-6
_INT8_TOLERANCE = 1e-2  # its activations are rounded to 16 bits, and transformers' are not
_SAMPLE = 256  # rows of the vocabulary


def _compare(found: Tensor, expected: Tensor, int8: bool) -> None:
    error = float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-30))
    if not error <= (_INT8_TOLERANCE if int8 else _TOLERANCE):  # NaN fails too
        raise ArithmeticError(f"its results differ from transformers' by {error:.2g} of their size")


def _excerpt(model: PreTrainedModel) -> PreTrainedModel:
    """The model's first layer and the start of its vocabulary, over the same memory."""
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    layers = model.model.layers
    memo = {**shared, id(layers): nn.ModuleList([copy.deepcopy(layers[0], dict(shared))])}
    excerpt = copy.deepcopy(model, memo)
    for module in (excerpt.model.embed_tokens, excerpt.lm_head):
        module.weight = nn.Parameter(module.weight[:_SAMPLE], requires_grad=False)
    excerpt.lm_head.out_features = len(excerpt.lm_head.weight)
    excerpt.model.embed_tokens.padding_idx = None
    return excerpt


def check_whole_step(model: PreTrainedModel, *, int8: bool = False) -> None:
    """Prefill, a pass with a cut and a longer pass must give float32 transformers' logits.

    With `int8`, transformers is given the rounded weights.
    """
    excerpt = _excerpt(model)
    if int8:
        quantise(excerpt)
    ids = [(37 * i + 11) % excerpt.lm_head.out_features for i in range(12)]
    decoder = LlamaDecoder(excerpt)
    cache = decoder.new_cache()
    cache.reset(ids, max_length=len(ids), max_draft=5)
    decoder.prefill(cache, ids[:5])
    step = decoder.forward(cache, ids[5:6], Proposal(ids[:3])).logits[:1]
    cache.commit([])
    found = torch.cat([step, decoder.forward(cache, [], Proposal(ids[6:])).logits])
    dequantise(excerpt)
    _compare(found, stock_decoder(excerpt.float()).logits_of(ids)[5:], int8)


@torch.no_grad()
def check_layers(model: nn.Module, layers: dict[str, CompiledLinear]) -> None:
    """One layer of each shape must give the product that its float32 original gives, rounded alike."""
    generator = torch.Generator().manual_seed(0)
    kinds = {(layer.matrix.values.shape, layer.matrix.values.dtype): name for name, layer in layers.items()}
    for (_, dtype), name in kinds.items():
        original: Any = model.get_submodule(name)
        x = torch.randn(7, layers[name].in_features, generator=generator)
        # Only its last rows: a whole head is too large to copy.
        weight = (original.weight if isinstance(original, nn.Linear) else original.weight.T)[-_SAMPLE:]
        weight = to_int8(weight).rows(slice(None)) if dtype == torch.int8 else weight.float()
        bias = None if original.bias is None else original.bias[-_SAMPLE:].float()
        _compare(layers[name](x)[:, -_SAMPLE:], nn.functional.linear(x, weight, bias), dtype == torch.int8)


def check_runs(model: PreTrainedModel) -> None:
    """Fails where a model's own code reaches into a layer that has been replaced."""
    decoder = stock_decoder(model)
    cache = decoder.new_cache()
    cache.reset([1, 2, 3], max_length=8, max_draft=0)
    # Recurrent layers have one path for a first pass, one for a single step and one for a longer pass.
    if any(decoder.forward(cache, ids).logits.isnan().any() for ids in ([1, 2, 3], [4], [5, 6])):
        raise ArithmeticError("its logits are not numbers")
