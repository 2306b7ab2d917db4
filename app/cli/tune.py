import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Option

from ..analysis.advice import concluded
from ..errors import DraftscopeError
from ..jobs.sweeps import SWEPT_SETTINGS, Keeper, prompts_of, sweep_of, swept_models, template_options_in
from ..jobs.tune import tune_job
from ..render.report_terminal import print_report, print_what_if
from ..trace.reading import read_document
from ..trace.report import Report, check_step_times, results_csv
from ..trace.sweep import Swept
from ..trace.writing import check_writable, write_text
from .options import Target, with_settings
from .watching import INTERRUPTED, watch


@with_settings(without=SWEPT_SETTINGS)
def tune(
    target: Target = None,
    draft: Annotated[list[str] | None, Option(metavar="MODEL", help="A model or lookup; repeat it.")] = None,
    pair: Annotated[list[str] | None, Option(metavar="NAME", help="A catalogue pair; repeat it.")] = None,
    prompts: Annotated[
        Path | None, Option(help="Text, CSV, TSV, JSON or JSONL; else a built-in set.")
    ] = None,
    sample: Annotated[int | None, Option(help="Take this many of the prompts, at random.")] = None,
    logged: Annotated[bool, Option(help="Replay the file's responses, where it has them.")] = True,
    template_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="For the chat template: enable_thinking=false.")
    ] = None,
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
    _check_files({"--prompts": prompts, "--out": out, "--csv": csv}, saved)
    console, finished = Console(), True
    if saved:
        if target or draft or pair or prompts:
            raise DraftscopeError("--open shows a report and runs nothing. Leave out the models and prompts.")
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
        keeper = Keeper(sweep, out, prompt_text=prompt_text)
        console.quiet = not keeper.leads
        finished, swept = _sweep(keeper, console)
        if swept is None:
            raise typer.Exit(INTERRUPTED)
        report = swept
    print_report(console, report)
    if times and report.results:
        print_what_if(console, report, report.what_if(*times))
    if csv and not console.quiet:
        write_text(csv, results_csv(report))
    if not finished:
        console.print("Stopped. " + ("Repeat the command to resume." if out else "With --out it can resume."))
        raise typer.Exit(INTERRUPTED)


def _sweep(keeper: Keeper, console: Console) -> tuple[bool, Report | None]:
    def receive(event: Swept) -> None:
        keeper.add(event)
        if not sys.stdout.isatty():  # a log has no progress bar
            console.print(event.progress)

    if earlier := keeper.sweep.earlier:
        console.print(f"Resuming after {len(earlier.prompts)} of {earlier.planned} prompts.")
    try:
        finished = watch(tune_job, keeper.sweep, console, receive)
    finally:
        report = keeper.close()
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


def _check_files(files: dict[str, Path | None], saved: Path | None) -> None:
    seen = {}
    for flag, file in files.items():
        if file is None:
            continue
        place = (file.expanduser() if flag == "--prompts" else check_writable(file)).resolve()
        if place in seen or (flag == "--csv" and saved and place == saved.expanduser().resolve()):
            raise DraftscopeError(f"{flag} would overwrite {file}. Give another file.")
        seen[place] = flag
