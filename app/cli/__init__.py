"""The `draftscope` command."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ..errors import DraftscopeError
from ..render.terminal import plain
from ..version import VERSION
from . import compare, export, inspect, run, serve, tune

_cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (serve.serve, run.run, compare.compare, tune.tune, inspect.inspect, export.export):
    _cli.command()(_command)


@_cli.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """See where speculative decoding gains its speed. With no command, serves the page."""
    if version:
        print(VERSION)
        raise typer.Exit
    if context.invoked_subcommand is None:
        serve.serve()


def main(arguments: Sequence[str] | None = None) -> None:
    """Bad input ends with status 2 and a line or two, never a traceback or a page of usage."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a legacy console cannot print every token
    try:
        sys.exit(_cli(arguments, prog_name="draftscope", standalone_mode=False))
    except DraftscopeError as error:
        message = str(error)
    except typer.TyperException as error:
        message = f"{error.format_message()}\nSee draftscope --help."
    except typer.Abort:
        sys.exit(130)
    print(f"draftscope: {plain(message)}", file=sys.stderr)
    sys.exit(2)
