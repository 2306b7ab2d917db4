"""Checkpoint folders with random weights in the shapes of real models, and a tokenizer made here."""

import itertools
import shutil
from pathlib import Path
from typing import NamedTuple

import tokenizers
import torch
from tokenizers import decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config


class Shape(NamedTuple):
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    tie_word_embeddings: bool


SHAPES = {
    "Qwen2.5-0.5B": Shape(151936, 896, 4864, 24, 14, 2, True),
    "Qwen2.5-1.5B": Shape(151936, 1536, 8960, 28, 12, 2, True),
    "Qwen2.5-7B": Shape(152064, 3584, 18944, 28, 28, 4, False),
    "tiny draft": Shape(320, 32, 64, 1, 2, 1, True),
    "tiny target": Shape(336, 64, 128, 2, 4, 2, False),
}
_TOKENS = {"cuda": 151665, "cpu": 300}  # fewer than the heads have rows, as in Qwen


def checkpoint(parent: Path, name: str, device: str, noise: float = 0.0) -> Path:
    """Written once. `noise` disturbs the same weights, which makes a partly right draft."""
    folder = parent / f"{name}{' with noise' * bool(noise)}"
    if folder.exists():
        return folder
    emulated = device == "cuda" and torch.cuda.get_device_capability()[0] < 8
    torch.manual_seed(0)
    with torch.device(device):
        config = Qwen2Config(**SHAPES[name]._asdict())
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16 if emulated else torch.bfloat16)
    for weight in model.requires_grad_(False).parameters():
        if noise and weight.dim() > 1:
            weight += noise * weight.std() * torch.randn_like(weight)
    unfinished = parent / "unfinished"  # a stage that is stopped must leave no half of a model
    shutil.rmtree(unfinished, ignore_errors=True)
    model.save_pretrained(unfinished, max_shard_size="2GB")
    _tokenizer(_TOKENS[device]).save_pretrained(unfinished)
    return unfinished.rename(folder)


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    """It has no merges, so a prompt has a token for each byte."""
    words = map("".join, itertools.product("abcdefghijklmnopqrstuvwxyz", repeat=4))
    tokens = itertools.chain(["<|endoftext|>"], sorted(pre_tokenizers.ByteLevel.alphabet()), words)
    core = tokenizers.Tokenizer(models.BPE(dict(zip(tokens, range(size), strict=False)), []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|endoftext|>")
