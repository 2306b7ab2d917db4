"""Tries a batch on a loaded model. A config does not say whether its attention can be taken apart."""

import torch
from torch import Tensor

from ..engine.protocols import Decoder, PassInput, Proposal
from ..errors import first_line


def batch_failure(decoder: Decoder, vocabulary: int, rounding: float) -> str | None:
    """Why a text's logits in a batch are not those that it has alone, as a clause, if they are not."""
    try:
        alone, together = (_logits(decoder, vocabulary, together=way) for way in (False, True))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a model's own code raises what it likes
        return f"transformers fails on a pass over several texts ({first_line(error)})"
    if ((together - alone).std(-1) / alone.std()).max() <= rounding:
        return None
    return "a pass over several texts gives other logits than a pass over each"


def _logits(decoder: Decoder, vocabulary: int, *, together: bool) -> Tensor:
    """Two texts of unlike length, through a pass with a cut and then an ordinary one."""
    ids, inputs = [vocabulary * n // 12 for n in range(1, 12)], []
    for text, guesses in ((ids[:5], ids[5:7]), (ids[7:9], ids[9:10])):
        cache = decoder.new_cache()
        cache.batched = True
        cache.reset(text, max_length=len(ids), max_draft=2)
        decoder.prefill(cache, text[:-1])
        inputs.append(PassInput(cache, text[-1:], Proposal(guesses)))
    batches = [inputs] if together else [[one] for one in inputs]
    rows = [output.logits for batch in batches for output in decoder.forward_batch(batch)]
    for one in inputs:
        one.cache.commit([0])
    return torch.cat([*rows, *(decoder.forward(one.cache, ids[10:]).logits for one in inputs)])
