"""Trains a small EAGLE-3 head for SmolLM2-360M-Instruct on the target's own text.

Run it again after an interrupt, and it goes on from its last batch of text or its last checkpoint.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from corpus import encode, held_out_text, write_batches
from fitting import fit
from head import load_head, new_head
from prompts import HELD_OUT
from samples import Sample, read_samples
from scoring import score
from transformers import AutoTokenizer, LlamaForCausalLM
from writer import states_of

TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Indices into hidden_states. In a linear fit these predicted the target better than the usual 2, 16 and 29.
LAYERS = [2, 24, 31]
LAST = 32
BATCHES, STEPS = 7, 288


def prepare_text(batches: int, work: Path) -> tuple[list[Path], Sample, list[Sample]]:
    """All that needs the target: the files of training text, the chats' opening, and the held-out answers."""
    target = LlamaForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
    tokenizer, layers = AutoTokenizer.from_pretrained(TARGET), [*LAYERS, LAST]

    def sample(ids: list[int], scored_from: int) -> Sample:
        return Sample(torch.tensor(ids), states_of(target, ids)[:, layers], scored_from)

    paths = write_batches(target, tokenizer, layers, batches, work)
    opening, prompts = encode(tokenizer, HELD_OUT)
    texts = held_out_text(target, opening, prompts, work / "held-out.pt")
    held_out = [
        sample(opening + text, len(opening + prompt)) for text, prompt in zip(texts, prompts, strict=True)
    ]
    return paths, sample(opening, len(opening)), held_out


def train(folder: Path, batches: int, steps: int) -> None:
    work = folder / "work"
    work.mkdir(parents=True, exist_ok=True)
    paths, opening, held_out = prepare_text(batches, work)
    samples = [sample for path in paths for sample in read_samples(path, [*LAYERS, LAST])]
    head = new_head(TARGET, LAYERS, samples)
    # An earlier report would not describe the weights that are about to be saved.
    (folder / "training.json").unlink(missing_ok=True)
    seconds = fit(head, samples, opening, steps, folder, work / f"checkpoint-{batches}-{steps}.pt")

    # The score is that of the saved files, as speculators reads them.
    scores = score(load_head(folder), HELD_OUT, held_out)
    trained = sum(weight.numel() for weight in head.parameters() if weight.requires_grad)
    report = {
        "target": TARGET,
        "parameters": {
            "trained": trained,
            "lm_head": head.lm_head.weight.numel(),
            "embeddings": head.embed_tokens.weight.numel(),
        },
        "training_sequences": len(samples),
        "training_tokens": sum(len(sample.ids) for sample in samples),
        "steps": steps,
        "wall_clock_minutes": {
            "text": round(sum(torch.load(path, mmap=True)["seconds"] for path in paths) / 60, 1),
            "training": round(seconds / 60, 1),
        },
        "held_out": scores,
    }
    (folder / "training.json").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    accuracy = scores["first_position_accuracy"]["true_token"]
    print(f"Saved in {folder}. On held-out text, {accuracy:.1%} of its first guesses are right.")
    print(f"{work} is needed only to resume or to train again.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/train_head.sh", description=__doc__)
    default = Path("heads/smollm2-360m-eagle3")
    parser.add_argument("--output", type=Path, default=default, help="the head's folder (%(default)s)")
    parser.add_argument("--batches", type=int, default=BATCHES, help="batches of text to write (%(default)s)")
    parser.add_argument("--steps", type=int, default=STEPS, help="training steps (%(default)s)")
    given = parser.parse_args()
    if min(given.batches, given.steps) < 1:
        parser.error("--batches and --steps must be at least 1.")
    try:
        train(given.output, given.batches, given.steps)
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command to resume.")


if __name__ == "__main__":
    main()
