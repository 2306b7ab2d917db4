"""What a sweep tries beside the drafts that were named: their int8 copies, their prices and their trees."""

from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING

from ..engine.drafters import draft_label
from ..errors import DraftscopeError
from ..trace.events import Status
from ..trace.pricing import with_prices
from ..trace.settings import PRICE_SETTINGS, Settings
from .records import Report, SweptDraft
from .replay import at_length
from .sweep import Sweep

if TYPE_CHECKING:
    from ..loading.pairing import Draft, Pairing
    from ..loading.pool import ModelPool

_CACHED = 20e6  # bytes of weights; a smaller draft stays in a CPU's caches, and gains nothing from int8


def _copy_name(draft: str) -> str:
    return f"{draft} (int8)"


def with_copies(
    sweep: Sweep, earlier: Report | None, pool: "ModelPool", settings: Settings, drafts: Mapping[str, "Draft"]
) -> Generator[Status, None, dict[str, "Draft"]]:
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
    found: dict[str, Draft] = {}
    for name, draft in drafts.items():
        found[name] = draft
        if name in wanted and models[name].info().kernel.startswith("compiled"):
            _, [copy] = yield from pool.assemble(sweep.target, [name], settings.but(draft_weights="int8"))
            if isinstance(copy, Model | LoadedHead) and copy.info().precision.startswith("int8"):
                found[_copy_name(name)] = copy
    return found


def swept_drafts(sweep: Sweep, pairings: Mapping[str, "Pairing"]) -> tuple[list[SweptDraft], list[str]]:
    """Each draft's record, and notes on what was asked for and cannot be tried. Warms the models up."""
    stored = {_copy_name(name): name for name in sweep.drafts if _copy_name(name) not in sweep.drafts}
    drafts, refusals = [], []
    for name, own in pairings.items():
        own.warm_up()
        asked = sweep.settings.but(draft_length="priced")
        head = own.head.head_info() if own.head else None
        priced = with_prices(asked, own.target.info(), own.draft_info(), head)
        draft = SweptDraft(
            name=name,
            kind=own.kind.name,
            model=own.draft_details(),
            copy_of=stored.get(name),
            tree=sweep.settings.tree,
            **priced.model_dump(include={*PRICE_SETTINGS}),
        )
        if draft.tree and (refusal := _no_tree(at_length(own, draft, "tree"))):
            refusals.append(f"No tree was tried with {draft_label(name)}. {refusal}")
            draft = draft.model_copy(update={"tree": None})
        drafts.append(draft)
    if len(refusals) == len(drafts):
        raise DraftscopeError(refusals[0])
    if sweep.options.draft_weights == "int8" and not any(draft.copy_of for draft in drafts):
        refusals.append("No int8 copy was tried. Only a model or a head on a CPU's compiled kernels has one.")
    return drafts, refusals


def _no_tree(pairing: "Pairing") -> str | None:
    if not pairing.kind.trees:
        return "Only a head, or a draft model with the target's tokenizer, can rank a tree's branches."
    try:
        pairing.warm_up()
    except DraftscopeError as error:
        return str(error)
    return None
