"""Facts about an architecture that the fast paths depend on."""

from torch import nn
from transformers import DynamicCache, PreTrainedConfig, PreTrainedModel
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

_LLAMA_LIKE = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}


def has_llama_step(model_class: type[PreTrainedModel], config: PreTrainedConfig) -> bool:
    return model_class.__name__ in _LLAMA_LIKE and config.hidden_act == "silu"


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


def counts_slots(config: PreTrainedConfig) -> str:
    """How it goes by cache slots, which in a tree are not positions. A short trial could miss these."""
    text = config.get_text_config(decoder=True)
    if getattr(text, "alibi", False) or text.model_type in ("bloom", "mpt"):
        return "its ALiBi biases count slots in the cache, and take no position ids"
    if "local" in getattr(text, "attention_layers", ()):
        return "its local attention counts slots in the cache, and takes no position ids"
    if getattr(text, "attn_temperature_tuning", False):
        return "it scales attention by the length of the cache, and not by position ids"
    return ""


def cache_layer_kinds(config: PreTrainedConfig) -> set[type]:
    try:
        return {type(layer) for layer in DynamicCache(config=config).layers}
    except (KeyError, AttributeError, TypeError):  # a config that does not describe its layers
        return set()


def is_recurrent(config: PreTrainedConfig) -> bool:
    """Whether it has state other than keys and values. A dummy layer shares another's, or has none."""
    return not cache_layer_kinds(config) <= {DynamicLayer, DynamicSlidingWindowLayer, DummyLayer}


def shared_kv_layers(config: PreTrainedConfig) -> dict[str, int]:
    """By layer type, the layer whose keys and values Gemma 4 lends to its assistant."""
    text = config.get_text_config(decoder=True)
    if text.model_type not in ("gemma4_text", "gemma4_unified_text"):
        return {}
    return {text.layer_types[n]: n for n, mode in enumerate(text.kv_sharing_modes) if mode == "store"}


def rope_types(module: nn.Module) -> set[str]:
    kind = getattr(module, "rope_type", "default")
    return set(kind.values()) if isinstance(kind, dict) else {kind}
