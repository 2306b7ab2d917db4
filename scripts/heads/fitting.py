"""The training loop. A step's data and noise follow from its number, so resuming changes nothing."""

import random
import time
from pathlib import Path

import torch
from corpus import save_whole
from head import save_head
from samples import Sample, pack
from shampoo import Shampoo
from speculators.losses import resolve_loss_config
from speculators.models.eagle3 import Eagle3DraftModel

# A step is several passes over a few sequences each, as eager attention is quadratic in what is packed.
PASSES, PACKED = 5, 3
RATE, NORM_RATE, WEIGHT_DECAY = 1e-3, 3e-3, 3.0
WARMUP, COOLDOWN, DEEP_STEPS = 5, 160, 48
# The cooldown meets text that the head has seen before, so it gets more noise.
NOISE, LATE_NOISE = 0.2, 0.4
# Every chat opens with the same system turn. Training on it each time would cost a fifth of the run.
WITH_OPENING = 0.25
SAVE_EVERY = 16
LOSS = resolve_loss_config("kl_div", "eager")
# This one leans towards the acceptance rate itself, once the head is near enough for that to have a gradient.
LATE_LOSS = resolve_loss_config("lk_hybrid", "eager")


def _draft_steps(step: int, left: int, number: int) -> int:
    """Most of what the head learns carries over from the first draft step, which is three times cheaper."""
    if left <= DEEP_STEPS:
        return 3
    return 2 if step >= 100 and number < 2 else 1


def _samples_for(step: int, samples: list[Sample], opening: Sample) -> list[Sample]:
    size, chance = PASSES * PACKED, random.Random(step)
    epoch, place = divmod(step, len(samples) // size)
    chosen = random.Random(epoch).sample(samples, len(samples))[place * size :][:size]
    return [sample.after(opening) if chance.random() < WITH_OPENING else sample for sample in chosen]


def fit(
    head: Eagle3DraftModel, samples: list[Sample], opening: Sample, steps: int, folder: Path, checkpoint: Path
) -> float:
    """Trains from `checkpoint` if there is one, and returns the seconds that all the steps took."""
    trained = {name: weight for name, weight in head.named_parameters() if weight.requires_grad}
    matrices, norms = ([weight for weight in trained.values() if weight.ndim == n] for n in (2, 1))
    optimizers = [
        Shampoo(matrices, RATE, WEIGHT_DECAY, head.hidden_size),
        torch.optim.Adam(norms, NORM_RATE, betas=(0.9, 0.95)),
    ]
    done, seconds = 0, 0.0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        head.load_state_dict(saved["weights"], strict=False)
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        done, seconds = saved["done"], saved["seconds"]
        print(f"Resuming after step {done}.", flush=True)

    # Each channel's noise is in proportion to how much it varies.
    spread = torch.cat([sample.states[:, :-1] for sample in samples[:160]]).flatten(1).float().std(0)
    correct = total = 0.0
    for step in range(done, steps):
        began, chosen = time.monotonic(), _samples_for(step, samples, opening)
        losses, noise = (LATE_LOSS, LATE_NOISE) if steps - step <= COOLDOWN else (LOSS, NOISE)
        torch.manual_seed(step)
        for number in range(PASSES):
            rows = pack(chosen[number::PASSES])
            rows["hidden_states"] += noise * spread * torch.randn_like(rows["hidden_states"])
            depth = _draft_steps(step, steps - step, number)
            _, loss, metrics = head(**rows, ttt_steps=depth, ttt_step_loss_decay=0.6, loss_config=losses)
            (loss * metrics["full_acc_0_total"]).backward()
            correct, total = correct + metrics["full_acc_0_sum"], total + metrics["full_acc_0_total"]
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        for optimizer, rate in zip(optimizers, (RATE, NORM_RATE), strict=True):
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / WARMUP, 1, (steps - step) / COOLDOWN)
            optimizer.step()
            optimizer.zero_grad()
        done, seconds = step + 1, seconds + time.monotonic() - began
        if done % SAVE_EVERY == 0 or done == steps:
            states = [optimizer.state_dict() for optimizer in optimizers]
            save_whole(
                {"weights": trained, "optimizers": states, "done": done, "seconds": seconds}, checkpoint
            )
            save_head(head, folder)
            print(
                f"Step {done} of {steps}, {seconds:.0f} s: {correct / total:.1%} right in training",
                flush=True,
            )
            correct = total = 0.0
    save_head(head, folder)
    return seconds
