"""Every architecture that `benchmarks.conformance` can build, with a tree: it must be exact, or be refused.

python -m benchmarks.tree_conformance [MODEL_TYPE ...]
"""

import random
from pathlib import Path

import torch

import app
from app.engine.protocols import Proposal
from app.loading.lanes import Lane
from app.loading.model import Model
from app.runs.jobs import shared_pool
from app.trace.tree import ancestors

from . import conformance
from .conformance import PROMPT, TOKENS, build, generate
from .steps import finished

NODES = 10
TOLERANCE = 1e-3  # of the logits' spread


def worst_node(model: Model, text: list[int]) -> float:
    """A random draft's trees are flat, so these are made deep. Each node is set against a chain to it."""
    choices, decoder, errors = random.Random(0), model.decoder, []
    tree, chain = (
        model.caches.open("target", Lane(lane, most_reused=0), text, len(text) + 4 * NODES, NODES)
        for lane in (1, 2)
    )
    for cache in (tree, chain):
        decoder.prefill(cache, text[:-1])
    for last in (text[-1], 7, 8):
        ids = choices.sample(range(10, 200), NODES)
        parents = [-1, -1, *(choices.randrange(max(-1, n - 4), n) for n in range(2, NODES))]
        found = decoder.forward(tree, [last], Proposal(ids, parents=parents)).logits
        decoder.forward(chain, [last])
        leaves = [[*above, node] for node, above in enumerate(ancestors(parents)) if node not in parents]
        for path in leaves:
            expected = decoder.forward(chain, [], Proposal([ids[node] for node in path])).logits
            chain.commit(range(len(path)) if path is leaves[-1] else [])
            errors.append(((found[1:][path] - expected).std(-1) / expected.std()).max())
        tree.commit(leaves[-1])
    return float(torch.stack(errors).max())


def check(kind: str, folder: Path) -> tuple[str, str]:
    if (reference := build(kind, folder)) is None:
        return "not built", ""
    models = {"target": folder / "target", "draft": folder / "draft", "device": "cpu", "kernel": "stock"}
    try:
        trace = app.run(PROMPT, **models, max_new_tokens=TOKENS, tree=NODES, baseline=False)
        [model] = finished(shared_pool().acquire([str(folder / "target")], trace.settings))
        error = worst_node(model, trace.prompt_ids + trace.output_ids[:8])
    except app.DraftscopeError as refusal:
        return "refused", str(refusal).replace(str(folder), "")
    except Exception as crash:
        return "CRASHED", repr(crash)[:200]
    finally:
        shared_pool().clear()
    exact = trace.output_ids == generate(reference, trace.prompt_ids)[0] and error <= TOLERANCE
    return "runs" if exact else "WRONG", f"{len(trace.rounds)} rounds, nodes within {error:.1g}"


if __name__ == "__main__":
    conformance.check = check
    conformance.main()
