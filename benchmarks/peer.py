"""Draftscope's settings beside a native llama.cpp's, on the default pair, in one interleaved run.

    python -m benchmarks.peer PATH/llama-server [--repeats 1] [--out peer.json]

llama-quantize must lie beside llama-server, or on the PATH. The GGUF files take 7 GB of disk.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import httpx2

import app
from app.loading import catalogue
from scripts.make_gguf import make_gguf

from .server import serving
from .speed import PROMPTS

TOKENS = 48
OURS: dict[str, dict[str, Any]] = {
    "alone": {"draft": "none"},
    "auto": {},
    "priced": {"draft_length": "priced"},
    "int8, auto": {"draft_weights": "int8"},
    "int8, priced": {"draft_weights": "int8", "draft_length": "priced"},
    "int8, priced tree": {"draft_weights": "int8", "draft_length": "priced", "tree": 16},
    "tree of 16": {"tree": 16},
}
# The target's type, the draft's, the most guesses, and the confidence below which drafting stops.
THEIRS = [
    ("F16", None, 0, 0),
    ("F16", "F16", 3, 0),
    ("F16", "Q8_0", 2, 0),
    ("F16", "Q8_0", 3, 0),
    ("F16", "Q8_0", 3, 0.4),
    ("F16", "Q8_0", 5, 0.4),
    ("F16", "Q8_0", 8, 0.6),
    ("Q8_0", None, 0, 0),
    ("Q8_0", "Q8_0", 3, 0.4),
    ("Q4_K_M", None, 0, 0),
    ("Q4_K_M", "Q8_0", 3, 0.4),
]


class Written(NamedTuple):
    ids: list[int]
    rate: float  # tokens a second, without reading the prompt
    per_pass: float


def ours(options: dict[str, Any], reference: app.Trace) -> Written:
    trace = app.run(reference.prompt, device="cpu", max_new_tokens=TOKENS, baseline=False, **models(options))
    if trace.output_ids != reference.output_ids:
        raise SystemExit(f"The text differs with {options} on: {reference.prompt}")
    summary = trace.summary
    return Written(trace.output_ids, len(trace.output_ids) / summary.decode_seconds, summary.tokens_per_pass)


def models(options: dict[str, Any]) -> dict[str, Any]:
    pair = catalogue.pair("smollm2")
    return {"target": pair.target, "draft": pair.draft} | options


def theirs(url: str, reference: app.Trace) -> Written:
    """Not streamed, so that no client competes with it for the cores."""
    asked = {"prompt": reference.prompt_ids, "n_predict": TOKENS, "temperature": 0}
    asked |= {"cache_prompt": False, "return_tokens": True}
    reply = (
        httpx2.post(f"{url}/completion", json=asked, timeout=300, trust_env=False).raise_for_status().json()
    )
    timings = reply["timings"]
    tokens = timings["predicted_n"] - 1  # its first token comes from the prefill
    passes = tokens - timings.get("draft_n_accepted", 0)
    return Written(reply["tokens"], 1000 * tokens / timings["predicted_ms"], tokens / passes)


def gguf_file(repository: str, kind: str, program: str) -> Path:
    if kind in ("F16", "Q8_0"):
        return make_gguf(repository, kind)
    whole = make_gguf(repository, "F16")
    path = whole.with_name(whole.name.replace("F16", kind))
    if not path.exists():
        places = os.pathsep.join([str(Path(program).parent), *os.get_exec_path()])
        if not (quantize := shutil.which("llama-quantize", path=places)):
            raise SystemExit("llama-quantize is neither beside llama-server nor on the PATH.")
        subprocess.run([quantize, whole, path.with_suffix(".part"), kind], check=True, capture_output=True)
        path.with_suffix(".part").replace(path)
    return path


def start_servers(stack: ExitStack, program: str) -> dict[str, Callable[[app.Trace], Written]]:
    """One for each setting. They map the same files, and an idle one takes no processor time."""
    pair, ways = catalogue.pair("smollm2"), {}
    for target, draft, length, floor in THEIRS:
        flags, name = ["-m", gguf_file(pair.target, target, program), "--cache-ram", 0], "alone"
        if draft:
            flags += ["--spec-type", "draft-simple", "-md", gguf_file(pair.draft, draft, program)]
            flags += ["--spec-draft-n-max", length, "--spec-draft-p-min", floor]
            name = f"{draft} draft, up to {length}" + (f", stop below {floor}" if floor else "")
        ways[f"llama.cpp {target}: {name}"] = partial(theirs, stack.enter_context(serving(program, *flags)))
    return ways


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--out", type=Path, help="also write every run's figures here")
    asked = parser.parse_args()
    plain = partial(app.run, device="cpu", baseline=False, **models({}))
    references = [plain(prompt, max_new_tokens=TOKENS) for prompt in PROMPTS.values()]
    runs: dict[str, list[list[Written]]] = defaultdict(lambda: [[] for _ in references])
    with ExitStack() as stack:
        ways = {f"Draftscope: {name}": partial(ours, options) for name, options in OURS.items()}
        ways |= start_servers(stack, asked.program)
        shuffler = random.Random(0)  # so that no way always follows the same one
        for _ in range(asked.repeats):
            for number, reference in enumerate(references):
                for name in shuffler.sample([*ways], len(ways)):
                    runs[name][number].append(written := ways[name](reference))
                    print(f"{number + 1} {name}: {written.rate:.1f}", file=sys.stderr)
    if asked.out:
        asked.out.write_text(json.dumps(runs))
    show({name: runs[name] for name in ways}, references)


def show(runs: dict[str, list[list[Written]]], references: list[app.Trace]) -> None:
    rates = {name: [median(one.rate for one in repeats) for repeats in own] for name, own in runs.items()}
    per_pass = {name: geometric_mean(repeats[0].per_pass for repeats in own) for name, own in runs.items()}
    print("| engine and setting | tokens/s | tokens a pass | our text |\n|---|--:|--:|--:|")
    for name, own in runs.items():
        same = sum(repeats[0].ids == one.output_ids for repeats, one in zip(own, references, strict=True))
        print(f"| {name} | {geometric_mean(rates[name]):.1f} | {per_pass[name]:.2f} | {same} of {len(own)} |")

    def best(start: str) -> str:
        return max((name for name in runs if name.startswith(start)), key=lambda n: geometric_mean(rates[n]))

    print(f"\nThe fastest exact setting is {(winner := best('Draftscope'))}. Its speed is")
    others = [name for name in runs if name.endswith(": auto")]
    for other in others + [best(f"llama.cpp {kind}") for kind in ("F16", "Q8_0", "Q4_K_M")]:
        ratios = [a / b for a, b in zip(rates[winner], rates[other], strict=True)]
        print(f"  {geometric_mean(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f}) that of {other}")
    gain = per_pass["Draftscope: tree of 16"] / per_pass["Draftscope: auto"]
    print(f"A tree of 16 gives {gain:.2f}× the tokens a pass of auto. {references[0].environment.hardware}")


if __name__ == "__main__":
    main()
