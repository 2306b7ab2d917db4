"""The MTP families that have no reference fixture, against one uncached pass of the same head."""

import json
import re

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import app
from app.runs.jobs import shared_pool
from app.runs.pair import load_pair
from app.runs.requests import RunRequest
from app.trace.settings import Settings
from benchmarks.steps import finished

from .. import tiny
from .conftest import FIXTURES

DEEPSEEK = json.loads((FIXTURES / "targets" / "deepseek_v3" / "config.json").read_text())
LATENT = {name: size for name, size in DEEPSEEK.items() if type(size) is int and "token" not in name}
INDEXED = LATENT | {
    "index_topk": 6,
    "index_head_dim": 16,
    "index_n_heads": 24,
}  # with few heads, scores tie at 0
QWEN = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
QWEN |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN |= {"shared_expert_intermediate_size": 8, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
FAMILIES = {
    "deepseek_v32": INDEXED,
    "glm_moe_dsa": INDEXED,
    "glm4_moe_lite": LATENT,
    "qwen3_next": QWEN | {"layer_types": ["linear_attention", "full_attention", "full_attention"]},
}


def with_head(folder, kind):
    """A model of three layers, whose last becomes the head."""
    sizes = FAMILIES[kind] | {"num_hidden_layers": 3, "vocab_size": tiny.SIZE, "initializer_range": 0.25}
    tiny.save(folder, kind, **sizes)
    config = json.loads((folder / "config.json").read_text())
    config |= {name: types[:2] for name, types in config.items() if name.endswith("_types") and types}
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    parts = [f"model.layers.2.{name}" for name in ("eh_proj", "enorm", "hnorm", "shared_head.norm")]
    if kind == "qwen3_next":
        weights = {re.sub(r"model\.layers\.2\.", "mtp.layers.0.", name): w for name, w in weights.items()}
        parts = [f"mtp.{name}" for name in ("fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")]
    weights |= {f"{part}.weight": torch.rand(32) + 0.5 for part in parts}
    save_file(weights | {f"{parts[0]}.weight": torch.randn(32, 64) / 4}, folder / "model.safetensors")
    return str(folder)


@pytest.mark.parametrize("kind", FAMILIES)
def test_rounds_guess_what_a_fresh_head_would(kind, tmp_path):
    asked = {
        "prompt": "the other cat sat on the mat there",
        "target": with_head(tmp_path, kind),
        "draft": "mtp",
    }
    trace = app.run(**asked, max_new_tokens=6, draft_length=3, baseline=False)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert trace.output_ids == tiny.generated(reference, trace.prompt_ids, 6)
    pair, request = finished(load_pair(shared_pool(), RunRequest(**asked, settings=Settings(draft_length=3))))
    text = trace.start_ids
    for round_ in trace.rounds:
        pair.target.forget_texts()
        fresh = pair.drafter(request, 6).propose(text, round_.drafted)
        assert fresh.confidences == pytest.approx([one.confidence for one in round_.positions[:-1]], abs=1e-4)
        text = text + round_.emitted_ids
