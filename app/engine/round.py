"""One round of speculative decoding (Leviathan, Kalman and Matias, 2023, Algorithm 1)."""

from collections.abc import Collection
from typing import NamedTuple

from torch import Tensor

from .acceptance import Verdict, correct, judge
from .decoder import Reader
from .drafters import Draft, Drafter
from .sampling import Sampler


class Outcome(NamedTuple):
    draft: Draft
    p: Tensor
    verdicts: list[Verdict]  # up to the first rejection; later tokens are never judged
    emitted: list[int]


def play_round(
    sequence: list[int],
    *,
    target: Reader,
    drafter: Drafter,
    sampler: Sampler,
    limit: int,
    end_ids: Collection[int],
) -> Outcome:
    """Extend `sequence` by 1 to `limit` + 1 tokens with ONE pass of the target."""
    # 1. The draft guesses γ tokens, one cheap step each.
    draft = drafter.propose(sequence, limit)
    guessed = sequence + draft.ids

    # 2. The target reads them all at once. Row i is what it would have said in place of guess i,
    #    and the last row is what follows the last guess.
    logits = target.logits(guessed, rows=len(draft.ids) + 1)  # [γ + 1, vocabulary]
    p = sampler.distributions(logits, guessed)

    # 3. Guesses are kept from the left until one fails.
    verdicts = []
    for i, token in enumerate(draft.ids):
        q = draft.q(i)
        verdicts.append(judge(token, p[i], q, sampler))
        if not verdicts[i].accepted:
            # 4. The cut. Row i read only accepted tokens, so it supplies the correction.
            #    Later rows read the rejected token, so they are of no use.
            return Outcome(draft, p, verdicts, [*draft.ids[:i], correct(token, p[i], q, sampler)])
        if token in end_ids:
            return Outcome(draft, p, verdicts, draft.ids[: i + 1])

    # 5. Every guess passed, so the last row is sound too: a bonus token.
    return Outcome(draft, p, verdicts, [*draft.ids, sampler.choose(p[-1])])
