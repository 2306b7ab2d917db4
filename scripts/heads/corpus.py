"""The target's own text with its hidden states, written one file a batch so that a run can resume."""

import time
from pathlib import Path
from typing import Any

import torch
from prompts import training_prompts
from transformers import LlamaForCausalLM, PreTrainedTokenizerBase
from writer import write

# Prompts in a batch, and the tokens of prompt and answer together. Short answers buy more variety.
SHAPES = [(224, 96), (224, 96), (160, 176)]
TEMPERATURE = 0.7


def save_whole(content: Any, path: Path) -> None:
    """An interrupt leaves the old file or the new one."""
    partial = path.with_suffix(".partial")
    torch.save(content, partial)
    partial.replace(path)


def encode(tokenizer: PreTrainedTokenizerBase, prompts: list[str]) -> tuple[list[int], list[list[int]]]:
    """The system turn that opens every chat, and what follows it for each prompt."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    shared = encoded[0].index(tokenizer.bos_token_id, 1) + len(tokenizer.encode("<|im_start|>user\n"))
    return encoded[0][:shared], [ids[shared:] for ids in encoded]


def write_batches(
    target: LlamaForCausalLM, tokenizer: PreTrainedTokenizerBase, layers: list[int], count: int, folder: Path
) -> list[Path]:
    """Writes the batches that `folder` lacks, and returns all their files."""
    paths, used = [folder / f"text-{number:03}.pt" for number in range(count)], 0
    for number, path in enumerate(paths):
        rows, length = SHAPES[number % len(SHAPES)]
        used += rows
        if path.exists():
            continue
        began = time.monotonic()
        opening, prompts = encode(tokenizer, training_prompts(used)[-rows:])
        batch = write(
            target, opening, prompts, length=length, layers=layers, temperature=TEMPERATURE, seed=number
        )
        seconds = time.monotonic() - began
        save_whole({**batch, "seconds": seconds}, path)
        print(f"Text {number + 1} of {count}: {len(batch['ids'])} tokens in {seconds:.0f} s", flush=True)
    return paths


def held_out_text(
    target: LlamaForCausalLM, opening: list[int], prompts: list[list[int]], path: Path
) -> list[list[int]]:
    """Each prompt with the target's greedy answer."""
    if not path.exists():
        batch = write(target, opening, prompts, length=112, layers=[0], temperature=0, seed=0)
        save_whole([ids.tolist() for ids in batch["ids"].split(batch["lengths"].tolist())], path)
    return torch.load(path)
