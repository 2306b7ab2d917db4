"""DeepSeek and GLM checkpoints, whose head is one more layer, run by transformers."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.generation.candidate_generator import MTPCandidateGenerator

from .checkpoints import (
    TARGETS,
    VOCABULARY,
    Config,
    load_target,
    random_weights,
    shapes_of,
    split_experts,
    write_config,
    write_weights,
)
from .recording import STEPS, outputs_of, record, release

HIDDEN = 32
LAYERS = 2
HEAD = f"model.layers.{LAYERS}."
COMMON = {
    "bos_token_id": 1,
    "eos_token_id": 2,
    "first_k_dense_replace": 1,
    "hidden_act": "silu",
    "hidden_size": HIDDEN,
    "intermediate_size": 48,
    "max_position_embeddings": 512,
    "moe_intermediate_size": 8,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": LAYERS,
    "num_nextn_predict_layers": 1,
    "n_group": 1,
    "topk_group": 1,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": VOCABULARY,
}
DEEPSEEK = COMMON | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "attention_bias": False,
    "kv_lora_rank": 16,
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "rms_norm_eps": 1e-6,
    "rope_scaling": {
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 8.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "original_max_position_embeddings": 64,
        "type": "yarn",
    },
    "rope_theta": 10000,
    "routed_scaling_factor": 2.5,
    "v_head_dim": 16,
}
GLM = COMMON | {
    "architectures": ["Glm4MoeForCausalLM"],
    "attention_bias": True,
    "head_dim": 16,
    "model_type": "glm4_moe",
    "num_key_value_heads": 2,
    "partial_rotary_factor": 0.5,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000000,
    "routed_scaling_factor": 1.0,
    "use_qk_norm": True,
}


def write_checkpoint(kind: str, fields: Config) -> None:
    folder = write_config(TARGETS / kind, fields)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    head = shapes_of(model.model.layers[-1]) | {"eh_proj.weight": (HIDDEN, 2 * HIDDEN)}
    head |= {f"{norm}.weight": (HIDDEN,) for norm in ("enorm", "hnorm", "shared_head.norm")}
    weights = random_weights(kind, shapes_of(model) | {HEAD + name: shape for name, shape in head.items()})
    weights[f"{HEAD}embed_tokens.weight"] = weights["model.embed_tokens.weight"].clone()
    weights[f"{HEAD}shared_head.head.weight"] = weights["lm_head.weight"].clone()
    write_weights(folder, split_experts(weights))


def record_head(kind: str) -> None:
    target = load_target(kind)
    # transformers finds the head by the published models' layer numbers (61, 46 and 92).
    target._keys_to_ignore_on_load_unexpected = [HEAD.replace(".", r"\.")]

    def draft(ids: torch.Tensor) -> torch.Tensor:
        generator = MTPCandidateGenerator(target, target.generation_config, {})
        head, length = generator.mtp_model, ids.shape[1]
        read = target(ids[:, :-1], **generator.model_kwargs_overrides)
        with outputs_of(head.layers[0]) as states:
            text, first = generator.get_candidates(
                ids, {"position_ids": torch.arange(length)[None]}, read, False, n_last_matches=0
            )
            # transformers drafts one token a layer. The later steps reuse the layer, as vLLM does.
            guess, steps = text[:, -1:], [first]
            for position in range(length, length + STEPS - 1):
                guess, logits, _ = head(
                    guess, states[-1][:, -1:], None, torch.tensor([[position]]), generator.mtp_cache
                )
                steps.append(logits)
        return torch.cat(steps, dim=1)[0]

    record(f"mtp-{kind}", kind, release("transformers"), draft)


if __name__ == "__main__":
    for kind, fields in {"deepseek_v3": DEEPSEEK, "glm4_moe": GLM}.items():
        write_checkpoint(kind, fields)
        record_head(kind)
