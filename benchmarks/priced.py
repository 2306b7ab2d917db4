"""Replays the rule behind `--draft-length priced` with other constants, under several machines' costs.

python -m benchmarks.priced REPORT

REPORT is a greedy sweep's, and supplies the target's text. Only its first draft runs here, and nothing is
timed. After each miss the draft goes on from its own wrong guess, so the rounds' sizes are a real run's too.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import cast

import app
from app.engine.policy import AUTO_CONFIDENCE, AUTO_LENGTH, PRICED_LENGTH, DraftPolicy
from app.engine.prefill import shared_length
from app.engine.protocols import Proposal
from app.engine.replay import Guesser, TeacherForced, confident_length, replay
from app.runs.jobs import shared_pool
from app.runs.pair import Pair, load_pair
from app.runs.requests import Request, RunRequest
from app.trace.costs import CostModel, Work, linear_costs
from app.trace.settings import Settings
from app.tune.analysis import pooled
from app.tune.samples import Sample

from .steps import finished

FLOORS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7)


def guesses(pair: Pair, request: Request, sample: Sample) -> Guesser:
    output, request = sample.output_ids, request.model_copy(update={"ids": sample.prompt_ids})
    forced = cast(TeacherForced, finished(pair.guesser(request, output, len(output))))
    drafter, astray = pair.drafter(request, len(output) + PRICED_LENGTH), {}
    drafter.setup = replace(drafter.setup, policy=DraftPolicy(PRICED_LENGTH, min_joint_confidence=FLOORS[0]))
    for place in (i for i, token in enumerate(output) if forced.choices[i] != token):
        astray[place] = drafter.propose(sample.prompt_ids + output[:place], PRICED_LENGTH)

    def guesser(done: int, limit: int, floor: float) -> Proposal:
        cut = done + shared_length(forced.choices[done:], output[done:])
        rest = astray.get(cut, Proposal())
        confidences = [*forced.confidences[done:cut], *rest.confidences]
        ids = [*output[done:cut], *rest.ids][: confident_length(confidences, limit, floor)]
        return Proposal(ids, steps=len(ids))

    return guesser


def work(output: Sequence[int], guesser: Guesser, length: int, floor: float) -> Work:
    rounds = replay(output, guesser, length, budget=len(output), floor=floor)
    return Work(len(output), Counter(one.drafted for one in rounds), sum(one.steps for one in rounds))


def main(path: str) -> None:
    report = app.load(path)
    draft = report.drafts[0].name
    settings = Settings(draft_length=PRICED_LENGTH)
    run = finished(
        load_pair(shared_pool(), RunRequest(prompt="", target=draft, draft=draft, settings=settings))
    )
    scored = [(one.sample.output_ids, guesses(*run, one.sample)) for one in report.prompts if one.sample]
    measured = pooled(report.timings, draft)
    checks = [seconds / measured.step for seconds in measured.checks]
    machines = {f"the report's passes, c={c}": CostModel(1, checks, c) for c in (0.05, 0.09, 0.2, 0.4)}
    machines |= {f"1% a position, c={c}": linear_costs(1, c, 0.01) for c in (0.05, 0.09, 0.2, 0.4)}
    rules = {"auto": (AUTO_LENGTH, AUTO_CONFIDENCE)} | {str(one): (PRICED_LENGTH, one) for one in FLOORS}
    print(f"{len(scored)} prompts; passes cost", *(f"{cost:.2f}" for cost in checks))
    print("| speed-up at a floor of |", " | ".join(rules), "|")
    for name, costs in machines.items():
        gains = (
            geometric_mean(costs.speedup(work(*one, *rule)) for one in scored) for rule in rules.values()
        )
        print(f"| {name} |", " | ".join(f"{gain:.2f}" for gain in gains), "|")


if __name__ == "__main__":
    main(sys.argv[1])
