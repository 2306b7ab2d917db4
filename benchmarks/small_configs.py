"""A tiny config for any architecture, made by shrinking its default one field by field."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import transformers

VOCABULARY, LAYERS = 290, 4

_LAYER_COUNTS = """
    num_hidden_layers n_layer n_layers num_layers num_blocks encoder_layers decoder_layers
    num_decoder_layers num_encoder_layers depth
"""
_SIZES = {
    VOCABULARY: """
        vocab_size vocab_size_per_layer_input decoder_vocab_size unpadded_vocab_size
        src_vocab_size tgt_vocab_size
    """,
    256: """
        max_position_embeddings n_positions max_seq_len max_target_positions context_length
        encoder_hash_byte_group_vocab position_embedding_size
    """,
    64: """
        hidden_size n_embd d_model emb_dim embed_dim embedding_size word_embed_proj_dim lru_width
        mamba_d_ssm attention_hidden_size intermediate_size ffn_dim d_ff n_inner dff ffn_hidden_size
        encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp dense_intermediate_size out_hidden_size
        embedding_dim codebook_dim
    """,
    32: """
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        expert_ffn_hidden_size moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank o_lora_rank
        qk_head_dim
    """,
    16: """
        head_dim d_kv kv_channels v_head_dim qk_nope_head_dim qk_rope_head_dim global_head_dim
        index_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim
        hidden_size_per_layer_input attention_head_dim swa_head_dim mamba_d_state state_size
        ssm_state_size
    """,
    8: "rotary_dim chunk_size mamba_chunk_size attention_chunk_size laurel_rank",
    6: "sliding_window sliding_window_size attention_window_size window_size",
    4: """
        num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_kv_heads num_experts num_local_experts
        n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads linear_num_heads
        index_n_heads num_encoder_attention_heads num_decoder_attention_heads swa_num_attention_heads
        swa_num_key_value_heads
    """,
    2: "num_experts_per_tok num_experts_per_token moe_topk moe_k attn_layer_period layer_group_size",
    1: """
        n_group topk_group first_k_dense_replace n_groups mamba_n_groups mamba_ngroups attn_layer_offset
    """,
}
_SIZE_OF = {
    name: size for size, names in [*_SIZES.items(), (LAYERS, _LAYER_COUNTS)] for name in names.split()
}
# Tried in turn, for the architectures whose sizes must fit each other in some way of their own.
_VARIANTS: list[dict[str, Any]] = [
    {},
    {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_num_heads": 8, "mamba_head_dim": 16, "mamba_d_ssm": 128},
    {"num_heads": 8, "intermediate_size": 128},
    {"fill": True, "n_shared_experts": 1},  # also the sizes whose default is None
    {"mrope_section": [2, 3, 3]},
    {"mrope_section": [2, 1, 1]},
]


def small_configs(kind: str) -> Iterator[Any]:
    """Candidates, of which the first that builds and generates is the one to use."""
    default = transformers.CONFIG_MAPPING[kind]().to_dict()
    for keep_lists in (True, False):
        for variant in _VARIANTS:
            with suppress(Exception):  # configs validate themselves with errors of many kinds
                fields = _shrunk(default, _SIZE_OF | variant, keep_lists)
                fields |= (
                    {"is_decoder": True}
                    if "is_decoder" in fields and not fields.get("is_encoder_decoder")
                    else {}
                )
                yield transformers.CONFIG_MAPPING[kind].from_dict(fields)


def _shrunk(fields: dict[str, Any], sizes: dict[str, Any], keep_lists: bool) -> dict[str, Any]:
    layers = next((fields[name] for name in _LAYER_COUNTS.split() if isinstance(fields.get(name), int)), None)
    small: dict[str, Any] = {}
    for name, value in fields.items():
        if name == "per_layer_config":
            continue
        if name == "attn_layer_indices":
            value = [1, 3]
        elif isinstance(value, dict):
            value = _shrunk(value, sizes, keep_lists)
        elif isinstance(value, list) and len(value) == layers and name != "architectures":
            if not keep_lists:
                continue
            # Every kind of layer is kept, in the order in which they first occur.
            kinds = [item for n, item in enumerate(value) if item not in value[:n]]
            value = [sizes.get(name, kinds[n % len(kinds)]) for n in range(LAYERS)]
        elif name in sizes and (sizes.get("fill") if value is None else type(value) is int and value > 0):
            value = sizes[name]
        elif name == "num_kv_shared_layers" and value:
            value = 2
        elif name in ("eos_token_id", "forced_eos_token_id"):
            value = None if name != "eos_token_id" or value is None else 1
        elif str(name).endswith(("_token_id", "_token_index")) and type(value) is int and value >= VOCABULARY:
            value = 0 if name in ("pad_token_id", "bos_token_id") else VOCABULARY - 1 - len(name) % 9
        elif name in ("initializer_range", "init_std") and value:
            value = 0.2  # large enough that the text depends on its context
        small[name] = value
    if "mrope_section" in sizes and "rope_theta" in fields:
        small["mrope_section"] = sizes["mrope_section"]
    if "mamba_n_heads" in fields and len(set(small.get("layer_types") or "ab")) == 1:
        small["layer_types"] = [small["layer_types"][0], "full_attention"] * (LAYERS // 2)
    if small.get("pad_token_id") == 0 and small.get("is_encoder_decoder"):
        small["decoder_start_token_id"] = small.get("decoder_start_token_id") or 0
    return small
