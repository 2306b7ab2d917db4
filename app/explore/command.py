"""`draftscope run`."""

from typing import Annotated, Any

import typer
from rich.console import Console

from ..loading.requests import run_request
from ..prompts.options import template_options_in
from ..terminal.flags import (
    ChatFile,
    Draft,
    Out,
    PairName,
    Prompt,
    Target,
    TemplateOptions,
    required_prompt,
    text_or_chat,
    with_settings,
)
from ..terminal.progress import INTERRUPTED, destination, run_with_progress
from ..trace.events import RoundPlayed, TraceCollector
from ..trace.outputs import check_output
from ..trace.records import Trace
from . import terminal
from .job import run_job


@with_settings()
def run(
    target: Target = None,
    draft: Draft = None,
    pair: PairName = None,
    prompt: Prompt = None,
    prompt_file: ChatFile = None,
    template_option: TemplateOptions = None,
    baseline: Annotated[bool, typer.Option(help="Time the target alone as well.")] = True,
    out: Out = None,
    **settings: Any,
) -> None:
    """Run one pair on one prompt and print every round."""
    asked = text_or_chat(required_prompt(prompt, prompt_file), prompt_file, raw=settings["raw"])
    settings["template_options"] = template_options_in(template_option or [])
    request = run_request(asked, target, draft, pair, baseline, settings)
    check_output(out, ".json", others=[prompt_file])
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

    finished = run_with_progress(run_job, request, console, show)
    if trace := collector.trace():
        console.print(terminal.conclusion(trace))
        if out:
            trace.save(destination(out, finished, console))
    if not finished:
        raise typer.Exit(INTERRUPTED)
