"""Facts about an architecture that the fast paths depend on."""

from torch import nn
from transformers import DynamicCache, PreTrainedConfig, PreTrainedModel
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer


def attention_windows(config: PreTrainedConfig) -> list[int | None]:
    """How many positions each layer looks at, its own included; None for all."""
    window = getattr(config, "sliding_window", None)
    if config.model_type in ("mistral", "phi3"):
        return [window] * config.num_hidden_layers
    if config.model_type in ("gemma2", "gemma3_text", "qwen2", "qwen3"):
        return [window if kind == "sliding_attention" else None for kind in config.layer_types]
    return [None] * config.num_hidden_layers  # the others ignore a stray `sliding_window`


def has_static_rope(model: PreTrainedModel) -> bool:
    """Whether attention is causal, and a position's rotation does not depend on the text's length."""
    names = {name for module in model.modules() for name in rope_types(module)}
    config = model.config
    causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    return causal and names <= {"default", "linear", "llama3", "yarn"}


def cache_layer_kinds(config: PreTrainedConfig) -> set[type]:
    try:
        return {type(layer) for layer in DynamicCache(config=config).layers}
    except (KeyError, AttributeError, TypeError):  # a config that does not describe its layers
        return set()


def is_recurrent(config: PreTrainedConfig) -> bool:
    """Whether it has state other than keys and values. A dummy layer shares another's, or has none."""
    return not cache_layer_kinds(config) <= {DynamicLayer, DynamicSlidingWindowLayer, DummyLayer}


def rope_types(module: nn.Module) -> set[str]:
    kind = getattr(module, "rope_type", "default")
    return set(kind.values()) if isinstance(kind, dict) else {kind}
