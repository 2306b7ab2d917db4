"""A head's tree against its own chains, which `test_references.py` holds to each head's project."""

from collections import deque

import pytest
import torch

import app
from app.trace.tree import ancestors, children

from .conftest import CASES, words
from .test_references import paired, replaying
from .test_runs import ONE_OF_EACH, TOKENS, generated, held  # noqa: F401

ATTENTION_ONLY = [name for name in CASES if "qwen3_5" not in name and "qwen3_next" not in name]


@pytest.mark.parametrize("name", ATTENTION_ONLY)
def test_each_node_has_the_q_of_a_chain_along_its_path(case, name):
    own = case(name)
    drafter = replaying(own, len(own.ids), "stock", tree=12, temperature=0.3)
    deque(drafter.read(own.ids[own.lengths[0] :]), maxlen=0)
    for length in own.lengths[:2]:
        text = own.ids[:length]
        tree = drafter.propose(text, 4)
        assert tree.steps == 1 if drafter.head.block else tree.steps > 1
        assert sum(map(bool, children(tree.parents))) > 2
        for q, above in zip(tree.probabilities, ancestors(tree.parents), strict=True):
            rows = drafter.rows(text, [tree.ids[node] for node in above] + [0] * 4, 4)
            torch.testing.assert_close(q, ([*rows][len(above)][0] / 0.3).softmax(-1), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if name in ATTENTION_ONLY])
def test_a_run_writes_generates_text_from_the_states_of_the_kept_path(held, name):  # noqa: F811
    asked, own, allowed = held(name)
    trace = app.run(
        words(own.ids[: own.lengths[0]]), draft=own.draft, tree=8, kernel="stock", baseline=False, **asked
    )
    assert trace.output_ids == generated(own, trace.prompt_ids, allowed)
    assert any(one.path != list(range(one.accepted)) for one in trace.rounds)
    # A replay has the target read the plain text, so its states owe nothing to a tree.
    drafter = replaying(own, TOKENS, "stock", tree=8, max_new_tokens=TOKENS)
    guesser, done = drafter.guesser(trace.output_ids), 0
    for one in trace.rounds:
        tree = guesser(done, TOKENS - done - 1, 0)
        assert (list(tree.ids), tree.parents, tree.steps) == (
            one.draft_ids,
            one.parents,
            len(one.draft_step_seconds),
        )
        done += len(one.emitted_ids)


def test_a_hybrid_targets_head_is_refused_a_tree(case):
    with pytest.raises(app.DraftscopeError, match="cannot check a tree: like other recurrent and hybrid"):
        paired(case("mtp-qwen3_5"), tree=4)
