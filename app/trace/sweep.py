"""What a user asks of Tune."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from .prompts import Prompt
from .report import Report
from .settings import Settings


@dataclass(frozen=True)
class Sweep:
    target: str
    drafts: list[str]
    prompts: list[Prompt]
    settings: Settings
    template_options: dict[str, Any] = field(default_factory=dict)
    checks: int | None = None  # prompts to run for real; None chooses by the size of the sweep
    max_batch: int | None = None
    notes: list[str] = field(default_factory=list)
    earlier: Report | None = None  # an unfinished report to go on from
    shared: bool = False  # whether to share the prompts with the other processes of `accelerate launch`

    @property
    def key(self) -> str:
        """Equal for two sweeps only if one's finished prompts hold for the other."""
        asked = [self.target, self.drafts, self.prompts, self.settings.model_dump(), self.template_options]
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Swept:
    """A job's event: the report so far, without its conclusions."""

    report: Report
    progress: str
