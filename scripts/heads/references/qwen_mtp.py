"""Qwen3.5 checkpoints with their `mtp.*` weights, run by speculators."""

import tempfile

import torch
from speculators.convert.mtp import MTPConverter
from speculators.models.mtp import MTPDraftModel
from torch.nn.functional import pad
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.masking_utils import create_causal_mask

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
from .recording import STEPS, record, release

HIDDEN = 32
TEXT = {
    "attention_bias": False,
    "attn_output_gate": True,
    "dtype": "bfloat16",
    "eos_token_id": 2,
    "full_attention_interval": 4,
    "head_dim": 32,
    "hidden_act": "silu",
    "hidden_size": HIDDEN,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 8,
    "max_position_embeddings": 512,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "num_attention_heads": 2,
    "num_hidden_layers": 4,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
        "partial_rotary_factor": 0.25,
        "rope_theta": 10000,
        "rope_type": "default",
    },
    "vocab_size": VOCABULARY,
}
VISION = {
    "depth": 1,
    "hidden_size": 8,
    "in_channels": 3,
    "intermediate_size": 8,
    "num_heads": 1,
    "num_position_embeddings": 4,
    "out_hidden_size": HIDDEN,
    "patch_size": 2,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
}
EXPERTS = {
    "moe_intermediate_size": 8,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "shared_expert_intermediate_size": 8,
}


def write_checkpoint(kind: str, architecture: str, text: Config, tied: bool) -> None:
    fields = {
        "architectures": [architecture],
        "image_token_id": 92,
        "model_type": kind,
        "text_config": TEXT | text | {"model_type": f"{kind}_text", "tie_word_embeddings": tied},
        "tie_word_embeddings": tied,
        "video_token_id": 93,
        "vision_config": VISION | {"model_type": kind},
        "vision_end_token_id": 95,
        "vision_start_token_id": 94,
    }
    folder = write_config(TARGETS / kind, fields)
    model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    layer = shapes_of(model.model.language_model.layers[-1])
    head = {f"mtp.layers.0.{name}": shape for name, shape in layer.items()}
    head["mtp.fc.weight"] = (HIDDEN, 2 * HIDDEN)
    for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        head[f"mtp.{norm}.weight"] = (HIDDEN,)
    weights = random_weights(kind, shapes_of(model, without=("lm_head",) if tied else ()))
    # As published: the target's experts are stacked, and the head's are not.
    write_weights(folder, weights | split_experts(random_weights(kind, head)))


def record_head(kind: str) -> None:
    checkpoint = str(TARGETS / kind)
    with tempfile.TemporaryDirectory() as converted:
        MTPConverter().convert(checkpoint, converted, checkpoint, num_speculative_steps=1, validate=False)
        head = MTPDraftModel.from_pretrained(converted, dtype=torch.float32)
    target = load_target(kind)

    def draft(ids: torch.Tensor) -> torch.Tensor:
        # After the final norm, as vLLM serves it.
        states = target.model(ids[:, :-1]).last_hidden_state
        (first_step,), *_ = head(pad(ids, (0, 1)), states)
        # From step 2 on, the trainer's `forward` replaces the earlier rows' states with the head's own.
        # A server keeps them and adds one row a step, so the layer is run that way here.
        steps = []
        for _ in range(STEPS):
            positions = torch.arange(states.shape[1])[None]
            output = head.mtp_layers[0](
                hidden_states=states,
                token_embeddings=head.embed_tokens(ids[:, 1:]),
                attention_mask=create_causal_mask(head.config.transformer_layer_config, states, None, None),
                position_embeddings=head.rotary_emb(states, positions.expand(3, 1, -1)),
            )[:, -1:]
            steps.append(head.lm_head(output)[0, 0])
            states = torch.cat([states, output], dim=1)
            ids = torch.cat([ids, steps[-1].argmax().view(1, 1)], dim=1)
        torch.testing.assert_close(steps[0], first_step[0, -1])
        return torch.stack(steps)

    record(f"mtp-{kind}", kind, release("speculators"), draft)


if __name__ == "__main__":
    write_checkpoint("qwen3_5", "Qwen3_5ForConditionalGeneration", {"intermediate_size": 48}, tied=True)
    record_head("qwen3_5")
    write_checkpoint("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", EXPERTS, tied=False)
    record_head("qwen3_5_moe")
