"""Keeps a sweep's report on disk as it grows, and resumes from it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from time import monotonic

from ..errors import DraftscopeError
from ..trace.reading import read_document
from ..trace.writing import check_writable
from .advice import concluded
from .processes import Processes
from .records import Report
from .sweep import Sweep, Swept

_SAVING_SHARE = 0.05  # of a sweep's time, at most: a huge report is not rewritten after every prompt


class ReportFile:
    """Holds a sweep's latest report. Given a file, it saves there, and resumes what it finds there."""

    def __init__(self, sweep: Sweep, out: str | PathLike[str] | None, *, prompt_text: bool = True) -> None:
        self.leads = Processes().rank == 0  # of several processes, one writes
        self._out = check_writable(out) if out and self.leads else None
        if self._out and self._out.suffix.lower() == ".csv":
            raise DraftscopeError(
                "A sweep saves and resumes as JSON. For CSV use --csv, or the report's save."
            )
        self._prompt_text, self._due = prompt_text, 0.0
        self._latest: Report | None = None
        self.sweep = replace(sweep, shared=True, earlier=_unfinished(self._out, sweep) if self._out else None)

    def add(self, event: object) -> None:
        if isinstance(event, Swept):
            self._latest = event.report
            if self._out and (began := monotonic()) >= self._due:
                self.close()
                spent = monotonic() - began
                self._due = began + spent / _SAVING_SHARE if spent > 0.25 else 0

    def close(self) -> Report | None:
        """Save and return the report so far."""
        report = self._latest and concluded(self._latest)
        if report and report.prompts and self._out:
            report.save(self._out, prompt_text=self._prompt_text)
        return report


def _unfinished(file: Path, sweep: Sweep) -> Report | None:
    try:
        report = read_document(file, Report) if file.is_file() else None
    except DraftscopeError:
        return None
    if report is None or report.finished:
        return None
    if difference := sweep.difference(report):
        raise DraftscopeError(
            f"{file} holds an unfinished sweep with other inputs: {difference}. "
            "Repeat that sweep to resume it, or delete the file, or save to another."
        )
    return report
