"""A request's decoding rule, from transformers' own processors."""

from transformers import (
    ForcedBOSTokenLogitsProcessor,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from ..engine.sampling import PresencePenalty, Processor, Sampler
from ..trace.settings import Settings


def sampler_for(settings: Settings, forced_first_id: int | None = None, start: int = 0) -> Sampler:
    """The same processors, in the same order, as transformers' `generate`. `start` ids precede the output.

    `generate` has no presence penalty. It stands where vLLM has it, after the repetition penalty.
    """
    penalties: list[Processor] = []
    warpers: list[Processor] = []
    if settings.repetition_penalty != 1:
        penalties.append(RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
    if settings.presence_penalty:
        penalties.append(PresencePenalty(settings.presence_penalty, start))
    if forced_first_id is not None:  # it picks a translation's language
        penalties.append(ForcedBOSTokenLogitsProcessor(forced_first_id))
    if settings.temperature not in (0, 1):
        warpers.append(TemperatureLogitsWarper(settings.temperature))
    if settings.top_k:
        warpers.append(TopKLogitsWarper(settings.top_k))
    if settings.top_p < 1:
        warpers.append(TopPLogitsWarper(settings.top_p))
    if settings.min_p:
        warpers.append(MinPLogitsWarper(settings.min_p))
    return Sampler(greedy=settings.greedy, penalties=penalties, warpers=warpers, seed=settings.seed or 0)
