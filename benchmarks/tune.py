"""A sweep against the grid of real runs that it replaces: is it right, and how much quicker is it?

python -m benchmarks.tune [--pair NAME] [--prompts N] [--max-new-tokens N]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from statistics import median
from time import perf_counter

import app
from app.explore.job import run_together
from app.loading import catalogue
from app.loading.jobs import shared_pool
from app.loading.requests import run_request
from app.tune.records import LENGTHS, Length
from app.tune.sweep import prompts_of

from .steps import finished


def grid_for(prompt: str, pair: catalogue.Pair, tokens: int) -> tuple[dict[Length, app.Trace], float, float]:
    """Each length's real run, the baseline's seconds a token, and the seconds that the grid took."""
    request = run_request(prompt, None, None, pair.name, True, {"max_new_tokens": tokens})
    began, traces = perf_counter(), {}
    pairings = [
        replace(finished(shared_pool().pair(request.but(draft_length=length))), lane=length)
        for length in LENGTHS
    ]
    for event in run_together(pairings, prompt, baseline=True):
        if isinstance(event, tuple) and isinstance(trace := event[1], app.Trace) and trace.baseline:
            traces[LENGTHS[event[0]]] = trace
            if len(traces) == len(LENGTHS):
                return traces, trace.baseline.token_seconds, perf_counter() - began
    raise AssertionError("every length has a trace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", default=catalogue.default_pair().name)
    parser.add_argument("--prompts", type=int, default=6)
    parser.add_argument("--max-new-tokens", type=int, default=20)
    asked = parser.parse_args()
    pair, tokens = catalogue.pair(asked.pair), asked.max_new_tokens
    prompts = [prompt.text for prompt in prompts_of(None).items[: asked.prompts]]
    app.run(
        "Hello", pair=pair.name, max_new_tokens=2, draft_length=12, baseline=False
    )  # neither pays to load

    # The sweep runs between the two halves of the grid.
    grids = [grid_for(prompt, pair, tokens) for prompt in prompts[: len(prompts) // 2]]
    began = perf_counter()
    report = app.tune(prompts, pairs=[pair.name], max_new_tokens=tokens)
    sweep_seconds = perf_counter() - began
    grids += [grid_for(prompt, pair, tokens) for prompt in prompts[len(prompts) // 2 :]]

    totals: dict[Length, list[float]] = defaultdict(lambda: [0, 0, 0])
    for traces, token_seconds, _ in grids:
        for length, trace in traces.items():
            own = len(trace.rounds), token_seconds * len(trace.output_ids), trace.summary.decode_seconds
            totals[length] = [total + part for total, part in zip(totals[length], own, strict=True)]
    print(f"{pair.title}; {report.environment.hardware}; {len(prompts)} prompts of {tokens} new tokens")
    print("length  rounds: replayed  real  speed-up: predicted  measured  error")
    errors = []
    for row in report.results:
        rounds, alone, drafted = totals[row.draft_length]
        errors.append(row.predicted_speedup / (alone / drafted) - 1)
        print(
            f"{row.draft_length:>6} {row.rounds:>17} {rounds:>5.0f} {row.predicted_speedup:>20.2f} "
            f"{alone / drafted:>9.2f} {errors[-1]:>+6.1%}"
        )
    grid_seconds = sum(seconds for _, _, seconds in grids)
    checking = sum(
        run.seconds + check.baseline_token_seconds * run.rounds
        for check in report.checks
        for run in check.runs
    )
    print(
        f"The sweep read as {report.timing}. Median error {median(map(abs, errors)):.1%}, "
        f"largest {max(map(abs, errors)):.1%}.\n"
        f"Sweep {sweep_seconds:.0f} s, of which its real runs decoded for {checking:.0f} s; "
        f"grid {grid_seconds:.0f} s: {grid_seconds / sweep_seconds:.1f}× quicker."
    )


if __name__ == "__main__":
    main()
