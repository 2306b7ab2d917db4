from typing import Annotated

import typer
from rich.console import Console

from ..errors import DraftscopeError
from ..jobs.inspect import inspection, table_job
from ..render.lesson_terminal import table_report
from .options import Prompt, PromptFile, Target, prompt_text
from .watching import INTERRUPTED, watch


def inspect(
    target: Target = None,
    draft: Annotated[str | None, typer.Option(metavar="MODEL", help="A model to show beside it.")] = None,
    pair: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pair from the catalogue (gpt2).")
    ] = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = None,
    dtype: Annotated[str | None, typer.Option(help="auto, float32, float16 or bfloat16.")] = None,
    kernel: Annotated[str | None, typer.Option(help="auto, or stock for PyTorch's own layers.")] = None,
) -> None:
    """Print what one pass predicts at every position of a plain text."""
    text = prompt_text(prompt, prompt_file)
    if text is None:
        raise DraftscopeError("There is no prompt. Give --prompt or --prompt-file.")
    asked = inspection(text, target, draft, pair, {"device": device, "dtype": dtype, "kernel": kernel})
    console = Console()
    if not watch(table_job, asked, console, lambda table: console.print(table_report(table))):
        raise typer.Exit(INTERRUPTED)
