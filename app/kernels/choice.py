"""Picks the fastest way to run a model that gives the same results as transformers' own modules."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import PreTrainedModel

from ..errors import first_line
from .base import BaseDecoder
from .cuda import static
from .cuda.graphs import GraphDecoder
from .modules import stock_decoder
from .precision import Precision


@dataclass(frozen=True)
class Kernel:
    name: str  # "compiled", "compiled-linear", "cuda-graphs" or "stock"
    precision: Precision
    note: str  # why a faster path was passed over, if one was
    decoder: BaseDecoder[Any]
    bytes_saved: int = 0  # by rounding its weights


def choose_kernel(model: PreTrainedModel, *, stock: bool = False, int8: bool = False) -> Kernel:
    """Call once for each loaded model, which may be changed in place. Nothing here runs on a GPU.

    `int8` is for drafts. Only the compiled kernels take it, and the precision says whether one did.
    """
    if stock:
        return _stock(model, "")
    if obstacle := _obstacle(model):
        return _stock(model, obstacle)
    if model.device.type == "cuda":
        if not static.is_supported(model):
            return _stock(model, f"CUDA graphs do not cover this {model.config.model_type} model.")
        return Kernel("cuda-graphs", Precision.of(model.dtype), "", GraphDecoder(model))
    note = ""
    for label, path in (("The compiled step", _whole_step), ("The compiled layers", _linear_layers)):
        try:
            if kernel := path(model, int8):
                return replace(kernel, note=note)
        except Exception as error:  # a missing or broken compiler must only cost speed
            note = f"{label} could not be used: {first_line(error).rstrip('.')}."
    return _stock(model, note or "The compiled kernels have no layer of this model's shape and type.")


def compile_kernels() -> None:
    """Get the CPU kernels ready for bfloat16 and int8 weights, with no model. Any thread may call it."""
    with suppress(Exception):  # loading a model reports a missing or broken compiler
        from .cpu.plan import compile_for

        compile_for(torch.bfloat16, torch.int8)


def _is_quantised(model: PreTrainedModel) -> bool:
    return bool(getattr(model, "is_quantized", False) or getattr(model.config, "quantization_config", None))


def _devices(model: PreTrainedModel) -> set[torch.device]:
    return {parameter.device for parameter in model.parameters()}


def _obstacle(model: PreTrainedModel) -> str:
    if _is_quantised(model):
        return "Quantised models run on transformers' own layers."
    if len(_devices(model)) > 1 or model.device.type == "meta":
        return "A model that is offloaded or spread over several devices runs on transformers' own layers."
    if model.device.type not in ("cpu", "cuda"):
        return f"There is no faster kernel for {model.device.type} devices."
    return ""


def _widen(model: PreTrainedModel) -> None:
    """Give the model the values that loading it in float32 would have."""
    for module in model.float().modules():
        if hasattr(module, "scalar_embed_scale"):  # Gemma rounds this constant to the type it is loaded in
            module.embed_scale.fill_(module.scalar_embed_scale)


def _stock(model: PreTrainedModel, note: str) -> Kernel:
    quantised = _is_quantised(model)
    if _devices(model) == {torch.device("cpu")} and not quantised:
        _widen(model)  # half-precision arithmetic is slower on most CPUs, and changes tokens
    precision = Precision.of(model.dtype)
    return Kernel(
        "stock",
        precision._replace(weights="quantised") if quantised else precision,
        note,
        stock_decoder(model),
    )


def _whole_step(model: PreTrainedModel, int8: bool) -> Kernel | None:
    from .cpu import checks, llama, weights

    if not llama.is_supported(model):
        return None
    checks.check_whole_step(model, int8=int8)
    saved = weights.quantise(model) if int8 else 0
    return Kernel(
        "compiled", Precision.compiled(model.lm_head.weight.dtype), "", llama.LlamaDecoder(model), saved
    )


def _linear_layers(model: PreTrainedModel, int8: bool) -> Kernel | None:
    from .cpu import checks, linear

    layers = linear.compile_layers(model, int8=int8)
    if not layers:
        return None
    checks.check_layers(model, layers)
    precision, saved = (
        Precision.compiled(torch.int8 if int8 else model.dtype),
        linear.bytes_saved(model, layers),
    )
    originals = {name: model.get_submodule(name) for name in layers}
    try:
        for name, layer in layers.items():
            model.set_submodule(name, layer)
        _widen(model)
        checks.check_runs(model)
    except Exception:
        for name, original in originals.items():
            model.set_submodule(name, original)
        raise
    return Kernel("compiled-linear", precision, "", stock_decoder(model), saved)
