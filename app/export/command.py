"""`draftscope export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..compare.records import Comparison
from ..trace.outputs import check_output
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.writing import is_stream, write_text


def export(
    file: Annotated[Path, typer.Argument(help="A saved trace or comparison.")],
    out: Annotated[Path | None, typer.Option(help="The page to write; FILE.html by default.")] = None,
) -> None:
    """Write one HTML file with the interactive viewer, which works offline."""
    from .standalone import standalone_page

    document = read_document(file, Trace, Comparison)
    page = out or file.with_suffix(".html")
    check_output(page, ".html", ".htm", others=[file])
    write_text(page, standalone_page(document))
    if not is_stream(page):
        print(f"Wrote {page}")
