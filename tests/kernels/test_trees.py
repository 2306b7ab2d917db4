"""Every node of a tree against an uncached transformers pass over its own path."""

import random

import pytest
import torch

from app.engine.protocols import PassInput, Proposal
from app.kernels import stock
from app.kernels.choice import choose_kernel
from app.kernels.modules import stock_decoder
from app.trace.tree import ancestors

from ..tables import empty_cache
from .test_cpu import MIXED, VOCABULARY, some_ids, tiny
from .test_graphs import ARCHITECTURES, needs_cuda, recorded

NODES = 12
LONG_FACTORS = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}


def uncached(model):
    def last_row(text):
        output = model(torch.tensor([text], device=model.device), output_hidden_states=True)
        return output.logits[0, -1].float(), output.hidden_states[1][0, -1].float()

    return last_row


def branch(decoder, cache, ids, parents):
    return decoder.forward_batch([PassInput(cache, [], Proposal(ids, parents=parents), grows=True)])[0].logits


def assert_follows_trees(decoder, model, rounds=4, nodes=NODES, tolerance=5e-4, reference=None):
    """Random trees, read in one pass or in three, each committed along its last and deepest branch."""
    choices, text, reference = random.Random(1), some_ids(5), reference or uncached(model)
    cache = empty_cache(decoder, len(text) + (rounds + 1) * (nodes + 1), prompt=list(text))
    decoder.prepare_trees(cache, [3, nodes + 1])
    decoder.prefill(cache, text[:-1])
    for turn in range(rounds):
        ids = choices.sample(range(VOCABULARY), nodes)
        parents = [-1, -1, *(choices.randrange(max(-1, n - 4), n) for n in range(2, nodes))]
        paths = [[*above, node] for node, above in enumerate(ancestors(parents))]
        first = 3 if turn % 2 else nodes
        seen = decoder.forward(cache, text[-1:], Proposal(ids[:first], parents=parents[:first]), [1])
        rows = [seen.logits]
        for part in (slice(3, 6), slice(6, None)) if turn % 2 else ():
            rows.append(branch(decoder, cache, ids[part], parents[part]))
        expected = [reference(text + [ids[node] for node in path]) for path in [[], *paths]]
        logits, states = map(torch.stack, zip(*expected, strict=True))
        torch.testing.assert_close(torch.cat(rows), logits, atol=tolerance, rtol=tolerance)
        torch.testing.assert_close(
            seen.hidden[1].float(), states[: 1 + first], atol=tolerance, rtol=tolerance
        )
        kept = max(reversed(paths), key=len)
        assert kept != list(range(len(kept)))
        cache.commit(kept)
        text += [ids[node] for node in kept]
        assert cache.ids == text
        text.append(turn + 3)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("mistral", {"sliding_window": 3}),
        ("gemma2", {**MIXED, "attn_implementation": "eager"}),
        ("gemma3_text", MIXED),
        (
            "llama4_text",
            {
                "attention_chunk_size": 4,
                "attn_temperature_tuning": False,
                "num_local_experts": 2,
                "intermediate_size_mlp": 80,
            },
        ),
    ],
)
def test_stock_nodes_equal_their_own_paths(kind, changes):
    model = tiny(kind, **changes)
    decoder = stock_decoder(model)
    assert decoder.tree_obstacle is None
    assert_follows_trees(decoder, model)


def test_compiled_layers_take_a_tree():
    kernel = choose_kernel(tiny("gemma3_text", **MIXED))
    assert kernel.name == "compiled-linear"
    assert_follows_trees(kernel.decoder, tiny("gemma3_text", **MIXED))


def test_long_rope_takes_each_nodes_own_length():
    changes = {"original_max_position_embeddings": 9, "rope_parameters": LONG_FACTORS | {"rope_theta": 1e4}}
    assert_follows_trees(stock_decoder(tiny("phi3", **changes)), tiny("phi3", **changes))


def test_dynamic_rope_takes_each_nodes_own_length():
    """Here an uncached pass is not what `generate` computes, so the reference steps as that does."""
    changes = {
        "max_position_embeddings": 6,
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0},
    }
    model = tiny("llama", **changes)

    def stepwise(text):
        output = model(torch.tensor([text[:5]]), use_cache=True, output_hidden_states=True)
        for token in text[5:]:
            output = model(torch.tensor([[token]]), cache=output.cache, output_hidden_states=True)
        return output.logits[0, -1], output.hidden_states[1][0, -1]

    assert_follows_trees(stock_decoder(tiny("llama", **changes)), model, rounds=2, reference=stepwise)


@pytest.mark.parametrize("kind", ["gemma2", "gpt2", "mistral"])
def test_replayed_graphs_take_trees_of_any_shape(kind):
    model = tiny(kind, **ARCHITECTURES[kind])
    decoder, recorder = recorded(model)
    assert_follows_trees(decoder, model)
    checked, rounds = 6 + 2, 2 * 1 + 2 * 2  # a pass over 6 nodes has no graph
    assert (decoder.fallback, recorder.captured) == (None, checked)
    assert recorder.replayed >= checked + rounds


def test_a_graph_that_fails_in_mid_tree_loses_nothing(monkeypatch):
    model = tiny("mistral", sliding_window=6)
    decoder, recorder = recorded(model)
    run_tree = decoder.run_tree

    def breaking(cache, ids, rows, layers, branches):
        if branches and cache.uncommitted > len(ids):  # earlier nodes have been read
            recorder.broken = True
        return run_tree(cache, ids, rows, layers, branches)

    monkeypatch.setattr(decoder, "run_tree", breaking)
    assert_follows_trees(decoder, model)
    assert "replay failed" in decoder.fallback


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("kind", sorted(ARCHITECTURES))
def test_real_graphs_take_trees(kind):
    model = tiny(kind, **ARCHITECTURES[kind]).cuda()
    decoder = choose_kernel(model).decoder
    assert_follows_trees(decoder, model, tolerance=5e-3)
    assert decoder.fallback is None


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "recurrent and hybrid"),
        ("bloom", {}, "ALiBi"),
        ("t5", {}, "encoder-decoder"),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]]}, "local attention"),
    ],
)
def test_a_model_that_cannot_take_a_tree_says_why(kind, changes, cause):
    decoder = stock_decoder(tiny(kind, **changes))
    assert cause in decoder.tree_obstacle
    with pytest.raises(ValueError, match="cannot take a tree"):
        decoder.forward(empty_cache(decoder, 9), [1], Proposal([2, 3], parents=[-1, -1]))


@pytest.mark.parametrize("fault", ["tree mask", "position id", "keep one branch"])
def test_the_trial_finds_what_a_model_ignores(fault, monkeypatch):
    model = tiny("llama")
    decoder = stock_decoder(model)
    if fault == "tree mask":
        monkeypatch.setattr(stock, "tree_masks", lambda branches: torch.no_grad())
    elif fault == "position id":
        model.register_forward_pre_hook(
            lambda _, given, named: (given, named | {"position_ids": None}), with_kwargs=True
        )
    else:
        monkeypatch.setattr(stock, "move_slots", lambda *_: None)
    assert fault in decoder.tree_obstacle


def test_a_bad_tree_or_path_never_reaches_the_kernel():
    decoder = stock_decoder(tiny("llama"))
    cache = empty_cache(decoder, 9)
    for parents, message in [([-1], "one parent"), ([-1, 1], "not a tree"), ([-2, 0], "not a tree")]:
        with pytest.raises(ValueError, match=message):
            decoder.forward(cache, [1], Proposal([2, 3], parents=parents))
    decoder.forward(cache, [1], Proposal([2, 3, 4], parents=[-1, -1, 1]))
    for path in ([0, 1], [2], [0, 2], [3], [-1]):
        with pytest.raises(ValueError, match="not a start"):
            cache.commit(path)
    with pytest.raises(ValueError, match="whole"):
        cache.rewind(1)
    cache.commit([1, 2])
    assert cache.ids == [1, 3, 4]
