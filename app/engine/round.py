"""One round of speculative decoding (Leviathan, Kalman and Matias, 2023, Algorithm 1)."""

from torch import Tensor

from .acceptance import Acceptance, accept
from .drafters.base import propose_together
from .protocols import Decoder, Proposal
from .sequence import Sequence


def play_round(target: Decoder, batch: list[Sequence]) -> list[tuple[Proposal, Tensor, Acceptance]]:
    """Give each sequence its next 1 to γ + 1 tokens, with ONE pass of the target. A run is a batch of one."""
    # 1. Each drafter guesses γ tokens, cheaply: a chain, or a tree.
    proposals = propose_together([(one.drafter, one.text, one.draft_limit) for one in batch])

    # 2. The target reads each text's last token and all its guesses at once, by teacher forcing. Row 0 is
    #    what it would say after the text, and row i + 1 after guess i. A tree's guess sees its own path only.
    outputs = target.forward_batch([one.to_read(own) for one, own in zip(batch, proposals, strict=True)])

    played = []
    for sequence, proposal, output in zip(batch, proposals, outputs, strict=True):
        sampler, end_ids = sequence.setup.sampler, sequence.setup.end_ids
        p = sampler.distributions(output.logits, sequence.text, proposal.paths)  # [γ + 1, vocabulary]

        # 3. Guesses are kept until one fails, and its siblings too. The next row has read only accepted
        #    tokens, so it supplies one more: the correction at a cut, or the bonus if no guess is left.
        accepted = accept(proposal, p, sampler, end_ids, sequence.completes_stop)

        # 4. The text gains those tokens, and the KV cache drops the guesses that were not kept.
        sequence.commit(accepted.path, accepted.tokens(proposal))
        played.append((proposal, p, accepted))
    return played
