"""Facts about an architecture that the fast paths depend on."""

from transformers import PreTrainedConfig, PreTrainedModel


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
    kinds = [getattr(module, "rope_type", "default") for module in model.modules()]
    names = {name for kind in kinds for name in (kind.values() if isinstance(kind, dict) else [kind])}
    config = model.config
    causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    return causal and names <= {"default", "linear", "llama3", "yarn"}
