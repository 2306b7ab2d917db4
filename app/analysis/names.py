"""What a report's drafts are called on screen."""

from ..trace.report import Report
from .verdict import short_name


def draft_labels(report: Report) -> dict[str, str]:
    """Short names, unless two would be alike."""
    short = {
        draft.name: short_name(draft.name) if draft.model else "prompt lookup" for draft in report.drafts
    }
    return {name: label if list(short.values()).count(label) == 1 else name for name, label in short.items()}
