"""Tries a tree on a loaded model. A config does not say whether a model heeds a mask or position ids."""

from functools import partial

import torch
from torch import Tensor

from ..engine.protocols import Cache, Decoder, Proposal
from ..errors import first_line

_DECOYS = 9  # siblings before the path, which put its slots far from its positions
_SLOTS = _DECOYS + 6


def tree_failure(decoder: Decoder, vocabulary: int, rounding: float) -> str | None:
    """Why a tree's logits are not those of a chain along the same path, as a clause, if they are not."""
    text, cache = [vocabulary * n // 8 for n in range(1, 7)], decoder.new_cache()
    tree = partial(_along_last_branch, decoder, cache, text)
    try:
        _start(decoder, cache, text)
        chain = decoder.forward(cache, text[2:3], Proposal(text[3:])).logits
        found = tree([(3 + 5 * n) % vocabulary for n in range(_DECOYS + 1)])
        errors = (found - chain).std(-1) / chain.std()
        if errors.max() <= rounding:
            return None
        if errors[:-1].max() <= rounding:
            return "its cache cannot keep one branch and drop the others"
        other = tree([(4 + 7 * n) % vocabulary for n in range(_DECOYS + 1)])
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a model's own code raises what it likes
        return f"transformers fails on a pass under a tree mask ({first_line(error)})"
    if ((found - other).std(-1) / chain.std()).max() > rounding:
        return "it does not heed a tree mask, so one branch would see the others"
    return "it does not place a node at its depth when given that as a position id"


def _start(decoder: Decoder, cache: Cache, text: list[int]) -> None:
    cache.reset(text[:3], max_length=_SLOTS, max_draft=0)
    decoder.prefill(cache, text[:2])


def _along_last_branch(decoder: Decoder, cache: Cache, text: list[int], decoys: list[int]) -> Tensor:
    """The rows after `text[2:]`, where two of its tokens are nodes, and the last follows their commit."""
    _start(decoder, cache, text)
    ids, parents = [*decoys[1:], text[3], decoys[0], text[4]], [-1] * (_DECOYS + 1) + [_DECOYS] * 2
    logits = decoder.forward(cache, text[2:3], Proposal(ids, parents=parents)).logits
    cache.commit([_DECOYS, _DECOYS + 2])
    return torch.cat([logits[[0, _DECOYS + 1, _DECOYS + 3]], decoder.forward(cache, text[5:]).logits])
