"""Trees on the compiled step."""

import copy
import random

import pytest
import torch

from app.engine.protocols import Proposal
from app.kernels.choice import choose_kernel

from ..tables import empty_cache
from .test_cpu import MIXED, some_ids, tiny
from .test_trees import branch


def random_tree(size, choices):
    return [choices.randrange(max(-1, node - 4), node) for node in range(size)]


def path_to(node, parents):
    return [] if node < 0 else [*path_to(parents[node], parents), node]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"head_dim": 80}),
        ("mistral", {"sliding_window": 3}),
        ("mistral", {"sliding_window": 70}),
        ("qwen3", {"use_sliding_window": True, **MIXED}),
    ],
)
def test_every_node_has_the_logits_of_an_uncached_pass_over_its_path(kind, changes):
    model = tiny(kind, torch.bfloat16, **changes)
    reference, decoder = copy.deepcopy(model).float(), choose_kernel(model).decoder
    choices, text, cache = random.Random(0), some_ids(56), empty_cache(decoder, 200)
    decoder.prefill(cache, text)
    for size in (16, 2, 64, 9):  # over the edge of a page, and longer than a block
        parents, (last, *ids) = random_tree(size, choices), some_ids(size + 1, size)
        text.append(last)
        seen = decoder.forward(cache, [last], Proposal(ids, parents=parents), [1])
        for node in range(-1, size):
            own = text + [ids[n] for n in path_to(node, parents)]
            expected = reference(torch.tensor([own]), output_hidden_states=True)
            found = seen.logits[node + 1], seen.hidden[1][node + 1]
            wanted = expected.logits[0, -1], expected.hidden_states[1][0, -1]
            torch.testing.assert_close(found, wanted, atol=5e-4, rtol=5e-4)
        path = path_to(size - 1, parents)
        cache.commit(path)
        text += [ids[n] for n in path]
        assert cache.ids == text
    assert torch.equal(decoder.forward(cache, [7]).logits[0], decoder.logits_of([*text, 7])[-1])


@pytest.mark.parametrize("prompt", [0, 60])
def test_a_tree_grown_over_several_passes_gives_a_chains_logits_to_the_bit(prompt):
    decoder = choose_kernel(tiny("mistral", torch.bfloat16, sliding_window=5)).decoder
    text, ids, parents = some_ids(prompt), some_ids(20, 1), [-1, *random_tree(20, random.Random(1))[1:]]
    parents[1] = -1
    cache = empty_cache(decoder, 100)
    decoder.prefill(cache, text)
    found = torch.cat([branch(decoder, cache, ids[a:b], parents[a:b]) for a, b in [(0, 1), (1, 4), (4, 20)]])
    for node, logits in enumerate(found):
        assert torch.equal(logits, decoder.logits_of(text + [ids[n] for n in path_to(node, parents)])[-1])
