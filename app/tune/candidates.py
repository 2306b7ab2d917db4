"""What a sweep tries beside the drafts that were named: their int8 copies, their prices and their trees."""

from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..engine.drafters import draft_label
from ..errors import DraftscopeError
from ..runs.requests import Request
from ..trace.events import Status
from ..trace.settings import PRICE_SETTINGS, Settings
from .records import Report, SweptDraft
from .sweep import Sweep

if TYPE_CHECKING:
    from ..loading.pool import Draft, ModelPool
    from ..runs.pair import Pair

_CACHED = 20e6  # bytes of weights; a smaller draft stays in a CPU's caches, and gains nothing from int8


class Candidate(NamedTuple):
    draft: "Draft"
    copy_of: str | None = None


def with_copies(
    sweep: Sweep, earlier: Report | None, pool: "ModelPool", settings: Settings, drafts: Mapping[str, "Draft"]
) -> Generator[Status, None, dict[str, Candidate]]:
    """The drafts, each followed by its int8 copy if that is to be tried. A resumed sweep keeps to its own."""
    from ..loading.head import LoadedHead
    from ..loading.model import Model

    models = {name: one for name, one in drafts.items() if isinstance(one, Model | LoadedHead)}
    if earlier:
        wanted = [one.copy_of for one in earlier.drafts if one.copy_of in models]
    elif sweep.options.draft_weights or sweep.prices:
        wanted = [*models] if sweep.options.draft_weights == "int8" else []
    else:  # a head is slow to replay, so its copy must be asked for
        wanted = [
            name for name, one in models.items() if isinstance(one, Model) and one.weight_bytes > _CACHED
        ]
    found = {}
    for name, draft in drafts.items():
        found[name] = Candidate(draft)
        if name in wanted and models[name].spec.kernel.startswith("compiled"):
            _, [copy] = yield from pool.assemble(sweep.target, [name], settings.but(draft_weights="int8"))
            if isinstance(copy, Model | LoadedHead) and copy.spec.precision.int8:
                found[f"{name} ({copy.spec.precision.weights})"] = Candidate(copy, name)
    return found


def swept_drafts(
    sweep: Sweep, pairs: Mapping[str, "Pair"], candidates: Mapping[str, Candidate], settings: Settings
) -> tuple[list[SweptDraft], list[str]]:
    """Each draft's record, and notes on what was asked for and cannot be tried. Warms the models up."""
    drafts, refusals = [], []
    for name, pair in pairs.items():
        priced = pair.settled(Request(prompt="", settings=settings.but(draft_length="priced"))).settings
        pair.warm_up(settings)
        draft = SweptDraft(
            name=name,
            kind=pair.kind(settings).name,
            model=pair.weights.details() if pair.weights else None,
            copy_of=candidates[name].copy_of,
            tree=sweep.settings.tree,
            **priced.model_dump(include={*PRICE_SETTINGS}),
        )
        if draft.tree and (refusal := _no_tree(pair, settings.but(**draft.settings_for("tree")))):
            refusals.append(f"No tree was tried with {draft_label(name)}. {refusal}")
            draft = draft.model_copy(update={"tree": None})
        drafts.append(draft)
    if len(refusals) == len(drafts):
        raise DraftscopeError(refusals[0])
    if sweep.options.draft_weights == "int8" and not any(draft.copy_of for draft in drafts):
        refusals.append("No int8 copy was tried. Only a model or a head on a CPU's compiled kernels has one.")
    return drafts, refusals


def _no_tree(pair: "Pair", settings: Settings) -> str | None:
    if not pair.kind(settings).trees:
        return "Only a head, or a draft model with the target's tokenizer, can rank a tree's branches."
    try:
        pair.warm_up(settings)
    except DraftscopeError as error:
        return str(error)
    return None
