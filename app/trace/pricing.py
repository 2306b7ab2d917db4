"""The prices of a `priced` run that its user left open. They come from the models' sizes, never a clock."""

from math import sqrt

from .records import HeadInfo, ModelInfo
from .settings import PRICE_SETTINGS, Settings

_CPU_OVERHEAD = 0.01  # of a draft step, beside reading its weights
_CPU_POSITION = 0.17  # the mean over passes of up to 9 positions, on two AVX2 cores
_GPU_POSITION = 0.01  # a guess: a GPU has arithmetic to spare


def with_prices(
    settings: Settings, target: ModelInfo, draft: ModelInfo | None, head: HeadInfo | None = None
) -> Settings:
    """A drafter with no weights has no confidence to weigh. It gets no prices, and so drafts as on `auto`."""
    if settings.draft_length != "priced":
        return settings
    if draft is None:
        return settings.model_copy(update=dict.fromkeys(PRICE_SETTINGS))
    usual = _usual_prices(target, draft, head)
    return settings.but(**{name: usual[name] for name in usual if getattr(settings, name) is None})


def as_asked(
    settings: Settings, target: ModelInfo, draft: ModelInfo | None, head: HeadInfo | None = None
) -> Settings:
    """Without the prices that `with_prices` would fill in again, which would else stick to other models."""
    if settings.draft_length != "priced" or draft is None:
        return settings
    usual = _usual_prices(target, draft, head)
    return settings.but(**{name: None for name in usual if getattr(settings, name) == usual[name]})


def _usual_prices(target: ModelInfo, draft: ModelInfo, head: HeadInfo | None) -> dict[str, float]:
    share = (draft.weight_bytes + (head.borrowed_bytes if head else 0)) / max(1, target.weight_bytes)
    on_cpu = target.device == "cpu"
    # A CPU's step takes as long as reading the weights. A GPU spends more of a small model's on launches.
    step = share + _CPU_OVERHEAD if on_cpu else max(share, sqrt(share))
    return {
        "draft_price": 0 if head and head.block else round(min(step, 100), 3),  # a block is one step in all
        "position_price": _CPU_POSITION if on_cpu else _GPU_POSITION,
    }
