"""One round of speculative decoding (Leviathan, Kalman and Matias, 2023, Algorithm 1)."""

from collections.abc import Collection

from torch import Tensor

from .acceptance import Acceptance, Stops, accept
from .drafters.base import Drafter
from .protocols import Cache, Decoder, Proposal
from .sampling import Sampler


def play_round(
    text: list[int],
    target: Decoder,
    cache: Cache,
    drafter: Drafter,
    sampler: Sampler,
    limit: int,
    end_ids: Collection[int],
    stops: Stops,
) -> tuple[Proposal, Tensor, Acceptance]:
    """Find the next 1 to `limit` + 1 tokens with ONE pass of the target.

    `cache` holds all of `text` but its last token, before the round and after it.
    """
    # 1. The drafter guesses γ tokens, cheaply: a chain, or a tree.
    proposal = drafter.propose(text, limit)

    # 2. The target reads the last token and all the guesses at once, by teacher forcing. Row 0 is what
    #    it would say after the text, and row i + 1 after guess i. In a tree, a guess sees its own path only.
    seen = target.forward(cache, text[-1:], proposal, drafter.hidden_layers)
    p = sampler.distributions(seen.logits, text, proposal.paths)  # [γ + 1, vocabulary]

    # 3. Guesses are kept until one fails, and its siblings too. The next row has read only accepted
    #    tokens, so it supplies one more: the correction at a cut, or the bonus if no guess is left.
    accepted = accept(proposal, p, sampler, end_ids, stops)

    # 4. The KV cache drops the guesses that were not kept, and the drafter learns how it did.
    cache.commit(accepted.path)
    drafter.observe(accepted.path, seen)
    return proposal, p, accepted
