"""What a draft loses in right guesses to fewer bits or a shortlisted head, and the most that it could gain.

    python -m benchmarks.cheap_drafts REPORT

REPORT is a greedy sweep's. It supplies the target's text and the cost of its passes, and nothing is timed
here. Its first draft is rounded in plain torch. A step is priced by the bytes that it would read, which no
kernel can beat.
"""

import sys
from collections import Counter
from functools import partial
from statistics import geometric_mean

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

import app
from app.engine.policy import AUTO_CONFIDENCE, AUTO_LENGTH
from app.engine.protocols import Proposal
from app.engine.replay import confident_length, replay
from app.trace.costs import CostModel, Work
from app.tune.analysis import pooled
from app.tune.samples import Sample

# Bits, the weights that share a 16-bit scale (0 for a row), and the first ids that the head keeps.
FORMS = {
    "stored": (16, 0, None),
    "int8": (8, 0, None),
    "4 bits, in blocks of 32": (4, 32, None),
    "int8, the first 32,768 tokens": (8, 0, 32768),
    "int8, the first 16,384 tokens": (8, 0, 16384),
}


def rounded(weight: Tensor, bits: int, block: int) -> Tensor:
    """Each block's largest weight becomes the lowest integer, as in llama.cpp's Q4_0."""
    blocks, half = weight.view(-1, block or weight.shape[1]), 2 ** (bits - 1)
    scales = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -half
    return ((blocks / scales).nan_to_num().round().clamp(-half, half - 1) * scales).view_as(weight)


def guess(choices: list[int], confidences: list[float], done: int, limit: int, floor: float) -> Proposal:
    ids = choices[done : done + confident_length(confidences[done:], limit, floor)]
    return Proposal(ids, steps=len(ids))


def work(model: nn.Module, sample: Sample, shortlist: int | None) -> Work:
    output = sample.output_ids
    ids = torch.tensor([sample.prompt_ids + output[:-1]])
    top = model(ids, logits_to_keep=len(output)).logits[0, :, :shortlist].softmax(-1).max(-1)
    guesser = partial(guess, top.indices.tolist(), top.values.tolist())
    rounds = replay(output, guesser, AUTO_LENGTH, budget=len(output), floor=AUTO_CONFIDENCE)
    return Work(len(output), Counter(one.drafted for one in rounds), sum(one.steps for one in rounds))


@torch.no_grad()
def main(path: str) -> None:
    report = app.load(path)
    draft, samples = report.drafts[0].name, [one.sample for one in report.prompts if one.sample]
    measured = pooled(report.timings, draft)
    print("| draft | bytes read | tokens a pass | speed-up at best |\n|---|--:|--:|--:|")
    for name, (bits, block, shortlist) in FORMS.items():
        model = AutoModelForCausalLM.from_pretrained(draft, dtype=torch.float32)
        matrices = [part.weight for part in model.modules() if isinstance(part, nn.Linear)]
        for weight in matrices if bits < 16 else ():
            weight.copy_(rounded(weight, bits, block))
        unread = model.lm_head.weight[shortlist:].numel() if shortlist else 0
        share = (bits / 16 + (1 / block if block else 0)) * (1 - unread / sum(map(torch.numel, matrices)))
        costs = CostModel(measured.step, measured.checks, share * measured.draft_step)
        works = [work(model, sample, shortlist) for sample in samples]
        per_pass = geometric_mean(one.tokens / sum(one.rounds.values()) for one in works)
        print(f"| {name} | {share:.0%} | {per_pass:.2f} | {geometric_mean(map(costs.speedup, works)):.2f}× |")


if __name__ == "__main__":
    main(sys.argv[1])
