"""`draftscope inspect`."""

from typing import Any

import typer
from rich.console import Console

from ..terminal.flags import Draft, PairName, Prompt, PromptFile, Target, required_prompt, with_settings
from ..terminal.progress import INTERRUPTED, run_with_progress
from ..trace.settings import MACHINE_SETTINGS
from .job import inspect_request, table_job
from .terminal import table_report


@with_settings(MACHINE_SETTINGS)
def inspect(
    target: Target = None,
    draft: Draft = None,
    pair: PairName = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    **settings: Any,
) -> None:
    """Print what one pass predicts at every position of a plain text. The default pair is gpt2."""
    text = required_prompt(prompt, prompt_file)
    asked = inspect_request(text, target, draft, pair, settings)
    console = Console()
    if not run_with_progress(table_job, asked, console, lambda table: console.print(table_report(table))):
        raise typer.Exit(INTERRUPTED)
