"""DFlash drafters in the layouts of z-lab and speculators, each run by its own code."""

from typing import Any

import torch
from dflash.model import DFlashDraftModel, dflash_generate
from speculators.models import dflash as speculators_dflash
from torch.nn.functional import one_hot, pad
from transformers import AutoConfig

from .checkpoints import (
    FIXTURES,
    VOCABULARY,
    Config,
    load_target,
    random_weights,
    reduced_vocabulary,
    shapes_of,
    speculators_config,
    write_config,
    write_weights,
)
from .recording import outputs_of, record, release, states_at, widened
from .targets import LAYERS, QWEN3

BLOCK = 6
MASK_TOKEN = 95
FULL = QWEN3 | {
    "num_hidden_layers": 2,
    "intermediate_size": 48,
    "layer_types": ["full_attention", "full_attention"],
    "sliding_window": None,
    "use_sliding_window": False,
}
SLIDING = FULL | {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 10,
    "use_sliding_window": True,
}


def zlab(case: str, layers: Config) -> None:
    fields = layers | {
        "architectures": ["DFlashDraftModel"],
        "auto_map": {"AutoModel": "dflash.DFlashDraftModel"},
        "block_size": BLOCK,
        "dflash_config": {"mask_token_id": MASK_TOKEN, "target_layer_ids": [0, 3, 6]},
        "num_target_layers": LAYERS,
        "tie_word_embeddings": True,
    }
    folder = write_config(FIXTURES / case / "head", fields)
    shapes = shapes_of(DFlashDraftModel(AutoConfig.from_pretrained(folder)))
    write_weights(folder, random_weights(case, shapes))
    head = DFlashDraftModel.from_pretrained(folder, dtype=torch.float32)
    target = load_target("qwen3")

    def draft(ids: torch.Tensor) -> torch.Tensor:
        def choose_newest(_module: Any, _inputs: Any, output: Any) -> None:
            output.logits = one_hot(ids[0, -1], VOCABULARY).expand_as(output.logits).float()

        # The package's whole loop runs, with the target's choice replaced by the text's newest token.
        with target.register_forward_hook(choose_newest), outputs_of(target.lm_head) as passes:
            dflash_generate(head, target, ids[:, :-1], max_new_tokens=BLOCK, stop_token_ids=None)
        _prefill, guesses, *_ = passes
        return guesses[0]

    record(case, "qwen3", release("dflash"), draft)


def speculators(case: str, layers: Config) -> None:
    fields = speculators_config("dflash", "qwen3", BLOCK - 1) | {
        "architectures": ["DFlashDraftModel"],
        "aux_hidden_state_layer_ids": [2, 3, 6],
        "block_size": BLOCK,
        "mask_token_id": MASK_TOKEN,
        "sliding_window_non_causal": False,
        # Its layers norm their queries and keys as Qwen3's do, whatever this says.
        "transformer_layer_config": layers | {"model_type": "llama"},
    }
    folder = write_config(FIXTURES / case / "head", fields)
    config = speculators_dflash.DFlashSpeculatorConfig.from_pretrained(folder)
    config.transformer_layer_config._attn_implementation = "eager"
    shapes = shapes_of(speculators_dflash.DFlashDraftModel(config), without=("verifier_", "embed_tokens"))
    write_weights(folder, random_weights(case, shapes) | reduced_vocabulary(case))
    head = speculators_dflash.DFlashDraftModel.from_pretrained(folder, config=config, dtype=torch.float32)
    target = load_target("qwen3")

    def draft(ids: torch.Tensor) -> torch.Tensor:
        # The trainer starts a block where the loss mask is set, and wants a block's room after it.
        states = pad(states_at(target, ids[:, :-1], head.target_layer_ids), (0, 0, 0, BLOCK + 1))
        anchor = one_hot(torch.tensor([ids.shape[1] - 1]), states.shape[1])
        _, logits, *_ = head._backbone_forward(
            states,
            pad(ids, (0, BLOCK)),
            loss_mask=anchor,
            verifier_last_hidden_states=torch.zeros(*anchor.shape, head.hidden_size),
            document_ids=torch.zeros_like(anchor),
            max_anchors=1,
        )
        return widened(logits[0, 1:], head.t2d)

    record(case, "qwen3", release("speculators"), draft)


if __name__ == "__main__":
    zlab("dflash", FULL)
    zlab("dflash-sliding", SLIDING)
    speculators("dflash-speculators", FULL)
    speculators("dflash-speculators-sliding", SLIDING)
