"""Gemma 4's assistant, with and without centroids, run by transformers."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator

from .checkpoints import (
    FIXTURES,
    VOCABULARY,
    load_target,
    random_weights,
    seeded,
    shapes_of,
    write_config,
    write_target,
    write_weights,
)
from .recording import STEPS, record, release

HIDDEN = 32
TEXT = {
    "attention_bias": False,
    "attention_k_eq_v": False,
    "bos_token_id": 1,
    "dtype": "bfloat16",
    "enable_moe_block": False,
    "eos_token_id": 2,
    "global_head_dim": 32,
    "head_dim": 16,
    "hidden_activation": "gelu_pytorch_tanh",
    "intermediate_size": 32,
    "max_position_embeddings": 512,
    "model_type": "gemma4_text",
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_kv_shared_layers": 2,
    "pad_token_id": 0,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {
        "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1e6, "rope_type": "proportional"},
        "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"},
    },
    "sliding_window": 12,
    "tie_word_embeddings": True,
    "vocab_size": VOCABULARY,
}
TARGET = TEXT | {
    "architectures": ["Gemma4ForCausalLM"],
    "final_logit_softcapping": 30.0,
    "hidden_size": HIDDEN,
    "hidden_size_per_layer_input": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "num_hidden_layers": 6,
    "use_double_wide_mlp": True,
    "vocab_size_per_layer_input": VOCABULARY,
}
ASSISTANT = TEXT | {
    "hidden_size": 16,
    "hidden_size_per_layer_input": 0,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_hidden_layers": 2,
    "use_double_wide_mlp": False,
    "vocab_size_per_layer_input": 0,
}


def assistant(case: str, centroids: bool) -> None:
    fields = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "backbone_hidden_size": HIDDEN,
        "centroid_intermediate_top_k": 3,
        "dtype": "bfloat16",
        "model_type": "gemma4_assistant",
        "num_centroids": 8,
        "text_config": ASSISTANT,
        "tie_word_embeddings": True,
        "use_ordered_embeddings": centroids,
    }
    folder = write_config(FIXTURES / case / "head", fields)
    untrained = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    weights = random_weights(case, shapes_of(untrained, without=("lm_head",)))
    if centroids:
        weights["masked_embedding.token_ordering"] = torch.randperm(VOCABULARY, generator=seeded(case))
    write_weights(folder, weights)
    head = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    head.generation_config.num_assistant_tokens = STEPS
    target = load_target("gemma4")

    def draft(ids: torch.Tensor) -> torch.Tensor:
        generator = SinglePositionMultiTokenCandidateGenerator(
            head, target.get_input_embeddings(), GenerationConfig(max_length=512)
        )
        read = target(ids[:, :-1], **generator.model_kwargs_overrides)
        _, logits = generator.get_candidates(ids, {}, read, is_first_iteration=False, n_last_matches=0)
        return logits[0]

    record(case, "gemma4", release("transformers"), draft)


if __name__ == "__main__":
    write_target("gemma4", TARGET)
    assistant("gemma4-assistant", centroids=False)
    assistant("gemma4-assistant-centroids", centroids=True)
