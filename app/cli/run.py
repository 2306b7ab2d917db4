from typing import Annotated, Any

import typer
from rich.console import Console

from ..errors import DraftscopeError
from ..jobs.asking import run_request
from ..jobs.run import run_job
from ..render import terminal
from ..trace.events import RoundPlayed, TraceCollector
from ..trace.records import Trace
from ..trace.writing import check_writable
from .options import Out, Prompt, PromptFile, Target, prompt_text, with_settings
from .watching import INTERRUPTED, watch


@with_settings()
def run(
    target: Target = None,
    draft: Annotated[str | None, typer.Option(metavar="MODEL", help="A model, lookup or none.")] = None,
    pair: Annotated[str | None, typer.Option(metavar="NAME", help="A pair from the catalogue.")] = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    baseline: Annotated[bool, typer.Option(help="Time the target alone as well.")] = True,
    out: Out = None,
    **settings: Any,
) -> None:
    """Run one pair on one prompt and print every round."""
    text = prompt_text(prompt, prompt_file)
    if text is None:
        raise DraftscopeError("There is no prompt. Give --prompt or --prompt-file.")
    request = run_request(text, target, draft, pair, baseline, settings)
    if out:
        check_writable(out)
    console, collector = Console(), TraceCollector()
    labels: dict[int, str] = {}
    rounds = 0

    def show(event: Trace | RoundPlayed) -> None:
        nonlocal rounds
        collector.add(event)
        labels.update(event.labels)
        if isinstance(event, RoundPlayed):
            rounds += 1
            console.print(terminal.track(rounds, event.round, labels, console.width))
        elif not event.rounds:
            console.print(terminal.heading(event))

    finished = watch(run_job, request, console, show)
    if trace := collector.trace():
        console.print(terminal.conclusion(trace))
        if out:
            trace.save(out)
    if not finished:
        raise typer.Exit(INTERRUPTED)
