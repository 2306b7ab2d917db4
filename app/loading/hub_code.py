"""Keeps transformers from fetching kernels from the Hub, which it would run as code."""

from collections.abc import Iterator
from typing import Any

from transformers import PreTrainedConfig
from transformers.quantizers import AutoQuantizationConfig

from ..errors import DraftscopeError, first_line

_BUILT_IN = {
    "attn_implementation": (None, "eager", "sdpa"),  # even flash attention falls back to the Hub
    "experts_implementation": (None, "eager", "batched_mm", "grouped_mm"),
}
# Quantised formats that only kernels from the Hub can multiply.
_UNPACKABLE = ("fp8", "mxfp8", "mxfp4", "metal")
_ALWAYS_PACKED = ("eetq", "nvfp4")


def offline_options(name: str, config: PreTrainedConfig) -> dict[str, Any]:
    """Arguments for `from_pretrained`. `config` loses any kernel that it names, so it is safe to build."""
    options: dict[str, Any] = {"use_kernels": False}
    for option, built_in in _BUILT_IN.items():
        if any(getattr(part, f"_{option}", None) not in built_in for part in _parts(config)):
            setattr(config, f"_{option}", None)
            options[option] = None
    described = getattr(config, "quantization_config", None)
    method = described.get("quant_method") if isinstance(described, dict) else None
    if method in _ALWAYS_PACKED:
        raise DraftscopeError(
            f"{name} is quantised with {method}, which needs code from the Hub that Draftscope never runs. "
            "Use the model that it was quantised from."
        )
    if described and method and (method in _UNPACKABLE or described.get("use_optimized_inference")):
        try:
            unpacking = AutoQuantizationConfig.from_dict(described | {"dequantize": True})
        except Exception as error:  # a missing package, or fields that transformers does not accept
            raise DraftscopeError(
                f"{name} is quantised with {method} and cannot load here: {first_line(error)}"
            ) from None
        options["quantization_config"] = unpacking
    return options


def _parts(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    yield config
    for name in config.sub_configs:
        if isinstance(part := getattr(config, name, None), PreTrainedConfig):
            yield from _parts(part)
