"""The two plain targets that the EAGLE-3 and DFlash heads share."""

from .checkpoints import VOCABULARY, write_target

COMMON = {
    "attention_bias": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "head_dim": 16,
    "hidden_act": "silu",
    "intermediate_size": 64,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": VOCABULARY,
}
LLAMA = COMMON | {"model_type": "llama", "hidden_size": 64, "rope_theta": 500000.0}
QWEN3 = COMMON | {"model_type": "qwen3", "hidden_size": 32, "rope_theta": 1000000, "rms_norm_eps": 1e-6}
LAYERS = 8

if __name__ == "__main__":
    write_target("llama", LLAMA | {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": LAYERS})
    write_target(
        "qwen3",
        QWEN3
        | {"architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": LAYERS, "tie_word_embeddings": True},
    )
