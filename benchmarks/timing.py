"""Can a speed-up be trusted? One prompt again and again: on a quiet machine, then with a load in mid-run.

python -m benchmarks.timing [--pair NAME] [--repeats N] [--max-new-tokens N]
"""

import argparse
import subprocess
import sys
from statistics import median

import psutil

import app
from app.explore.job import run_job
from app.runs.jobs import running
from app.runs.requests import RunRequest, run_request
from app.trace.events import RoundPlayed
from app.trace.words import gain

PROMPT = "Explain how a rainbow forms."
# The shares of the text at which one busy process starts and ends.
LOADS = [(0.0, 0.15), (0.0, 0.5), (0.3, 0.6), (0.5, 1.0), (0.85, 1.0), (0.0, 1.0)]


def run(request: RunRequest, load: tuple[float, float] = (1, 0)) -> app.Trace:
    busy = psutil.Process(subprocess.Popen([sys.executable, "-c", "while True: pass"]).pid)
    busy.suspend()
    try:
        with running(run_job, request) as events:
            for event in events:
                if isinstance(event, app.Trace):
                    trace, tokens = event, 0
                    if trace.baseline:
                        return trace
                elif isinstance(event, RoundPlayed):
                    loaded = load[0] <= tokens / request.settings.max_new_tokens <= load[1]
                    busy.resume() if loaded else busy.suspend()
                    tokens += len(event.round.emitted_ids)
    finally:
        busy.kill()
        busy.wait()
    raise AssertionError("the run has a baseline")


def line(trace: app.Trace) -> str:
    summary = trace.summary
    speedup = gain(summary.speedup, summary.speedup_interval)
    step = 1000 * trace.baseline.token_seconds if trace.baseline else 0
    return f"{speedup}  step {step:.0f} ms  contention {trace.contention:.2f}  {summary.timing}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", default="smollm2")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    asked = parser.parse_args()
    request = run_request(PROMPT, None, None, asked.pair, True, {"max_new_tokens": asked.max_new_tokens})

    quiet = []
    for _ in range(asked.repeats):
        quiet.append(run(request))
        print(f"quiet: {line(quiet[-1])}", flush=True)
    speedups = [trace.summary.speedup or 0 for trace in quiet]
    spread = max(speedups) / min(speedups)
    usual, steady = median(speedups), sum(trace.summary.timing == "steady" for trace in quiet)
    print(f"Median {usual:.2f}×; highest / lowest {spread:.3f}; {steady} of {len(quiet)} steady")
    for load in LOADS:
        trace = run(request, load)
        off = (trace.summary.speedup or 0) / usual - 1
        print(
            f"load from {load[0]:.0%} to {load[1]:.0%}: {line(trace)}  {off:+.1%} off the median", flush=True
        )
    print(trace.environment.hardware)


if __name__ == "__main__":
    main()
