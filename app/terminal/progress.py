"""Runs a job under a progress line. Ctrl-C stops it and keeps what it had made."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TextColumn

from ..paths import user_path
from ..runs.jobs import Asked, Job, running
from ..trace.events import Status
from ..trace.outputs import holds_work, unused_beside
from ..trace.writing import create_like, is_stream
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


def save_and_show(
    save: Callable[[Path], object],
    out: Path | None,
    finished: bool,
    console: Console,
    show: Callable[[], object],
) -> None:
    """A file is saved first, as printing may block. What a stopped job made replaces no earlier result."""
    if out is None or is_stream(out := user_path(out)):
        show()
        if out:
            save(out)
        return
    file = out if finished or not holds_work(out) else unused_beside(out)
    try:
        create_like(file, out)
        save(file)
    finally:
        show()
    if file != out:
        console.print(plain(f"{out} stays as it was. The unfinished result is in {file}."), soft_wrap=True)
