"""Runs a job under a progress line. Ctrl-C stops it and keeps what it had made."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TextColumn

from ..loading.jobs import Asked, Job, running
from ..paths import user_path
from ..trace.events import Status
from ..trace.outputs import holds_work, unused_beside
from ..trace.writing import create_like
from .text import plain

INTERRUPTED = 130


def run_with_progress(
    job: Job[Asked, Any], asked: Asked, console: Console, receive: Callable[[Any], None]
) -> bool:
    """Pass each event but the statuses to `receive`. Returns whether the job finished."""
    # Redrawing only between passes keeps a drawing thread off the cores that are being timed.
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not sys.stdout.isatty(),
    )
    task = progress.add_task("Starting", total=1)  # the first import of torch takes seconds
    try:
        if not progress.disable:
            progress.start()
        with running(job, asked) as events:
            for event in events:
                if not isinstance(event, Status):
                    receive(event)
                elif event.notable:
                    console.print(plain(event.text, "dim"))
                else:
                    text = escape(plain(event.text).plain)
                    progress.update(task, description=text, completed=event.fraction or 0, refresh=True)
    except KeyboardInterrupt:
        return False
    finally:
        if not progress.disable:
            progress.stop()
    return True


def destination(out: Path, finished: bool, console: Console) -> Path:
    """Where to save. What a stopped job made does not replace an earlier result."""
    out = user_path(out)
    if finished or not holds_work(out):
        return out
    aside = unused_beside(out)
    create_like(aside, out)
    console.print(plain(f"{out} stays as it was. The unfinished result is in {aside}."), soft_wrap=True)
    return aside
