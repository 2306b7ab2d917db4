"""`draftscope export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..compare.records import Comparison
from ..errors import DraftscopeError
from ..trace.reading import read_document
from ..trace.records import Trace
from ..trace.writing import write_text


def export(
    file: Annotated[Path, typer.Argument(help="A saved trace or comparison.")],
    out: Annotated[Path | None, typer.Option(help="The page to write; FILE.html by default.")] = None,
) -> None:
    """Write one HTML file with the interactive viewer, which works offline."""
    from .standalone import standalone_page

    document = read_document(file, Trace, Comparison)
    page = out or file.with_suffix(".html")
    if page.exists() and page.samefile(file):
        raise DraftscopeError(f"The page would overwrite {file}. Give another --out.")
    write_text(page, standalone_page(document))
    print(f"Wrote {page}")
