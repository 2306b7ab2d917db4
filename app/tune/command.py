"""`draftscope tune`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Option

from ..errors import DraftscopeError
from ..prompts.options import template_options_in
from ..terminal.flags import Drafts, Pairs, Target, TemplateOptions, with_settings
from ..terminal.progress import INTERRUPTED, destination, run_with_progress
from ..terminal.text import plain
from ..trace.outputs import check_output
from ..trace.reading import read_document
from ..trace.writing import write_text
from .advice import concluded
from .job import tune_job
from .records import Report, check_step_times, results_csv
from .saving import ReportFile
from .sweep import SWEEP_SETTINGS, Swept, prompts_of, sweep_of, swept_models
from .terminal import print_report, print_what_if


@with_settings(SWEEP_SETTINGS)
def tune(
    target: Target = None,
    draft: Drafts = None,
    pair: Pairs = None,
    prompts: Annotated[
        Path | None, Option(help="Text, CSV, TSV, JSON, JSONL or Parquet; else a built-in set.")
    ] = None,
    sample: Annotated[int | None, Option(help="Take this many of the prompts, at random.")] = None,
    logged: Annotated[bool, Option(help="Replay the file's responses, where it has them.")] = True,
    template_option: TemplateOptions = None,
    checks: Annotated[int | None, Option(help="Prompts to run for real (3 to 8).")] = None,
    max_batch: Annotated[int | None, Option(help="Also price up to this many concurrent requests.")] = None,
    what_if: Annotated[
        str | None, Option(metavar="TARGET,DRAFT[,POSITION]", help="Also predict from these times, in ms.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save the report here as it grows, and resume from it.")] = None,
    csv: Annotated[Path | None, Option(help="Save the results here as CSV.")] = None,
    prompt_text: Annotated[bool, Option(help="Keep the prompts' text in the saved report.")] = True,
    saved: Annotated[Path | None, Option("--open", help="Show a saved report instead of running.")] = None,
    **settings: Any,
) -> None:
    """Find the best draft and draft length for your prompts on this machine."""
    times = _step_times(what_if) if what_if else None
    check_output(csv, ".csv", others=[prompts, saved, out])
    console, finished = Console(), True
    if saved:
        if target or draft or pair or prompts:
            raise DraftscopeError("--open shows a report and runs nothing. Leave out the models and prompts.")
        check_output(out, ".json", ".csv", others=[saved])
        report = concluded(read_document(saved, Report))
        if out:
            report.save(out, prompt_text=prompt_text)
    else:
        sweep = sweep_of(
            *swept_models(target, draft or [], pair or []),
            prompts_of(prompts),
            settings,
            sample=sample,
            checks=checks,
            max_batch=max_batch,
            logged=logged,
            template_options=template_options_in(template_option or []),
        )
        report_file = ReportFile(sweep, out, prompt_text=prompt_text, others=[prompts, csv])
        console.quiet = not report_file.leads
        finished, swept = _sweep(report_file, console)
        if swept is None:
            raise typer.Exit(INTERRUPTED)
        report, progress = swept, report_file.progress
    print_report(console, report)
    if times and report.results:
        print_what_if(console, report, report.what_if(*times))
    if csv and not console.quiet:
        write_text(destination(csv, finished, console), results_csv(report))
    if not finished:
        advice = f"Repeat the command to resume from {progress}." if out else "With --out it can resume."
        console.print(plain(f"Stopped. {advice}"), soft_wrap=True)
        raise typer.Exit(INTERRUPTED)


def _sweep(report_file: ReportFile, console: Console) -> tuple[bool, Report | None]:
    def receive(event: Swept) -> None:
        report_file.add(event)
        if not sys.stdout.isatty():  # a log has no progress bar
            console.print(event.progress)

    if earlier := report_file.sweep.earlier:
        console.print(f"Resuming after {len(earlier.prompts)} of {earlier.planned} prompts.")
    try:
        finished = run_with_progress(tune_job, report_file.sweep, console, receive)
    finally:
        report = report_file.close()
    return finished, report


def _step_times(text: str) -> list[float]:
    try:
        times = [float(part) for part in text.split(",")]
    except ValueError:
        times = []
    if len(times) not in (2, 3):
        raise DraftscopeError("--what-if takes a target step and a draft step in ms, such as --what-if 25,3.")
    check_step_times(*times)
    return times
