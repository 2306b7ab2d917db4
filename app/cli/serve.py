from pathlib import Path
from typing import Annotated

import typer


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on (127.0.0.1).")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port (the first free from 7860).")
    ] = None,
    open_file: Annotated[Path | None, typer.Option("--open", help="A saved result to show first.")] = None,
) -> None:
    """Serve the page."""
    from ..ui.server import build, launch

    launch(build(host=host, opened=open_file), port=port)
