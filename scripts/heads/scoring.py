"""Counts the head's right guesses on the target's greedy answers to prompts that it was not trained on."""

from typing import Any

import torch
from fitting import LOSS
from samples import Sample, pack
from speculators.models.eagle3 import Eagle3DraftModel

DRAFT_STEPS = 4
COUNTED = (
    "Each i from answer_start to len(ids) - 2 is one position. At step 1 the head has the target's float32 "
    "states for ids[:i] and the tokens ids[1:i + 1], and guesses ids[i + 1]. Step k guesses ids[i + k], "
    "where there is one, and is correct only if steps 1 to k all are. 'true_token' compares the guess with "
    "ids, so a token outside the draft vocabulary is a miss: this is greedy acceptance. 'speculators' is "
    "that package's full_acc, which compares it with the target's likeliest token within the draft "
    "vocabulary."
)


def _counts(head: Eagle3DraftModel, sample: Sample) -> list[dict[str, int]]:
    # The last token is only a label.
    rows = pack([Sample(sample.ids[:-1], sample.states[:-1], sample.scored_from)])
    guesses, _, metrics = head(**rows, ttt_steps=DRAFT_STEPS, loss_config=LOSS)
    right, counts = torch.ones(len(sample.ids), dtype=torch.bool), []
    for step, guess in enumerate(guesses):
        truth = sample.ids[sample.scored_from + 1 + step :]
        guessed = guess[0, sample.scored_from - 1 :][: len(truth)]
        right = right[: len(truth)] & (guessed + head.d2t[guessed] == truth)
        counts.append(
            {
                "total": len(truth),
                "true_token": int(right.sum()),
                "speculators": int(metrics[f"full_acc_{step}_sum"]),
                "in_vocabulary": int(head.t2d[truth].sum()),
            }
        )
    return counts


@torch.no_grad()
def score(head: Eagle3DraftModel, prompts: list[str], samples: list[Sample]) -> dict[str, Any]:
    counts = [_counts(head, sample) for sample in samples]
    steps = [{name: sum(one[name] for one in step) for name in step[0]} for step in zip(*counts, strict=True)]
    return {
        "counted": COUNTED,
        "first_position_accuracy": {
            name: steps[0][name] / steps[0]["total"] for name in ("speculators", "true_token")
        },
        "steps": steps,
        "sequences": [
            {
                "prompt": prompt,
                "answer_start": sample.scored_from,
                "step_1": one[0],
                "ids": sample.ids.tolist(),
            }
            for prompt, sample, one in zip(prompts, samples, counts, strict=True)
        ],
    }
