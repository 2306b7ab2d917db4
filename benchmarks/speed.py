"""Draftscope against itself and against transformers, on the default settings.

python -m benchmarks.speed [--repeats 2] [--no-reference] [--out speed.json]
"""

import argparse
import json
import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from rich.console import Console
from rich.table import Table

import app
from app.explore.analysis import time_split

from . import reference
from .memory import peak_gigabytes

# The `auto` draft length was chosen on other prompts.
PROMPTS = {
    "code": "Write a Python function that merges two sorted lists.",
    "explanation": "Explain how a rainbow forms.",
    "story": "Tell a story about a fox who finds a key.",
    "list": "List the planets of the solar system with one fact about each.",
    "maths": "A train covers 180 km in 2.5 hours. What is its average speed? Show your steps.",
    "summary": "Summarise: The council met on Monday to discuss the new bridge. "
    "Engineers said that the old bridge was unsafe, and residents asked for a cycle lane. "
    "The council agreed to vote in March.",
    "advice": "How should I prepare for a job interview?",
    "sql": "Write an SQL query for the five customers who spent the most last year.",
}

RATIOS = {
    "speedup": "speculative / our baseline, decoding",
    "end_to_end": "speculative / our baseline, end to end",
    "over_generate": "speculative / generate, end to end",
    "over_assisted": "speculative / assisted generation, end to end",
    "assisted_gain": "assisted generation / generate",
    "baseline_rate": "our baseline, tokens/s",
    "speculative_rate": "speculative, tokens/s",
    "bandwidth_share": "our baseline / measured memory bandwidth",
    "draft_step": "draft step / target step",
    "five_positions": "5 positions / 1 position",
    "recording": "judging and recording / decoding time",
}


def measure(prompt: str, pair: str, other: Executor, with_reference: bool) -> dict[str, float]:
    """Every way to generate, one straight after the other, so that they meet the same machine."""
    trace = app.run(prompt, pair=pair, device="cpu")
    summary, baseline = trace.summary, trace.baseline
    assert baseline and trace.draft and summary.speedup and summary.end_to_end_speedup
    outputs = {"our baseline": baseline.output_ids}
    steps = [seconds for round_ in trace.rounds for seconds in round_.draft_step_seconds]
    figures = {
        "speedup": summary.speedup,
        "end_to_end": summary.end_to_end_speedup,
        "baseline_rate": 1 / baseline.token_seconds,
        "speculative_rate": len(trace.output_ids) / summary.decode_seconds,
        "bandwidth": other.submit(reference.bandwidth).result(),
        "draft_step": sum(steps) / len(steps) / baseline.token_seconds,
        "five_positions": trace.pass_seconds[4] / trace.pass_seconds[0],
        "recording": time_split(trace).rest / summary.decode_seconds,
    }
    figures["bandwidth_share"] = trace.target.weight_bytes / baseline.token_seconds / figures["bandwidth"]
    if with_reference:
        seconds = {}
        for name, draft in (("assisted", trace.draft.name), ("generate", None)):
            asked = (trace.target.name, draft, trace.prompt_ids, trace.settings.max_new_tokens)
            outputs[name], seconds[name] = other.submit(reference.generate, *asked).result()
            figures[f"over_{name}"] = seconds[name] / summary.total_seconds
        figures["assisted_gain"] = seconds["generate"] / seconds["assisted"]
    if different := [name for name, ids in outputs.items() if ids != trace.output_ids]:
        raise SystemExit(f"The output differs from {' and '.join(different)} on: {prompt}")
    return figures


def summarise(runs: dict[str, list[dict[str, float]]]) -> dict[str, dict[str, Any]]:
    """Each prompt's median over the repeats; then their geometric mean, and that of each repeat alone."""
    summary = {}
    for name in next(iter(runs.values()))[0]:
        values = {kind: [run[name] for run in repeats] for kind, repeats in runs.items()}
        medians = {kind: median(repeats) for kind, repeats in values.items()}
        summary[name] = {
            "mean": geometric_mean(medians.values()),
            "by_prompt": medians,
            "by_repeat": [geometric_mean(repeat) for repeat in zip(*values.values(), strict=True)],
        }
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", default="smollm2")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--no-reference", action="store_true", help="skip transformers' generate, which is slow"
    )
    parser.add_argument("--out", type=Path, help="write the JSON here instead of printing it")
    options = parser.parse_args()

    began = time.perf_counter()
    first = app.run("Hi", pair=options.pair, device="cpu", max_new_tokens=1, baseline=False)
    ready = time.perf_counter() - began - first.summary.total_seconds
    runs = defaultdict(list)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        for _ in range(options.repeats):
            for kind, prompt in PROMPTS.items():
                runs[kind].append(measure(prompt, options.pair, other, not options.no_reference))
    summary = summarise(runs)

    table = Table("", "geometric mean", "over prompts", "over repeats", title=first.environment.hardware)
    for name, title in RATIOS.items():
        if name in summary:
            spreads = summary[name]["by_prompt"].values(), summary[name]["by_repeat"]
            table.add_row(
                title, f"{summary[name]['mean']:.3g}", *(f"{min(s):.3g}–{max(s):.3g}" for s in spreads)
            )
    Console(width=110).print(table)
    print(f"Outputs match. Ready in {ready:.1f} s, imports included. Peak memory {peak_gigabytes():.2f} GB.")
    result = {
        "environment": first.environment.model_dump(),
        "ready_seconds": ready,
        "peak_gigabytes": peak_gigabytes(),
    }
    text = json.dumps(result | {"summary": summary, "runs": runs}, indent=1)
    if options.out:
        options.out.write_text(text)
    else:
        print(text)


if __name__ == "__main__":
    main()
