"""What can be said of a pair before any weights are downloaded."""

from collections.abc import Generator
from typing import TYPE_CHECKING

from ..errors import DraftscopeError
from ..trace.events import Status
from ..trace.settings import LOOKUP, NO_DRAFT, Request, Settings

if TYPE_CHECKING:
    from ..backend.pool import ModelPool


def check_job(request: Request, pool: "ModelPool") -> Generator[Status, None, None]:
    yield Status("Checking the models")
    yield Status(" ".join(check_pair(request.target, request.draft, request.settings, pool)), notable=True)


def check_pair(target: str, draft: str, settings: Settings, pool: "ModelPool") -> list[str]:
    """Findings as sentences. A pair that cannot run raises instead."""
    from ..backend.devices import WEIGHTS_SHARE, choose_device, memory_of
    from ..backend.pool import check_fit

    if target in (LOOKUP, NO_DRAFT):
        raise DraftscopeError(f"{target!r} can only be a draft. The target must be a model.")
    device = choose_device(settings.device)
    checkpoints = pool.checkpoints([target] if draft in (LOOKUP, NO_DRAFT) else [target, draft])
    distinct = {checkpoint.name: checkpoint for checkpoint in checkpoints}.values()
    needed, room = (
        sum(checkpoint.bytes_needed(settings, device) for checkpoint in distinct),
        memory_of(device),
    )
    check_fit(needed, device)
    findings = []
    if len(checkpoints) == 2:
        same = checkpoints[0].tokenizer.matches(checkpoints[1].tokenizer)
        findings.append(
            "The tokenizers match." if same else "The tokenizers differ: drafts pass through text."
        )
    findings.append("The cache can rewind.")
    findings.append(f"The weights take {needed / 1e9:.1f} of {room / 1e9:.0f} GB on {device}.")
    if needed > WEIGHTS_SHARE * room:
        findings.append(
            "They will be split over devices; any part left on the CPU makes timings meaningless."
        )
    missing = sum(sum(checkpoint.source.missing.values()) for checkpoint in distinct)
    findings.append(f"{missing / 1e9:.2f} GB to download." if missing else "Nothing to download.")
    return findings
