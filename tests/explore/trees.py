"""A tree run built by hand, whose times are known. A token is a word, and a baseline step takes a second."""

import app
from app.trace.records import Baseline, Candidate, Position, Round
from app.trace.settings import Settings
from app.trace.tree import children, follow

from ..samples import TRACE

WORDS = ["\n", "The", "A", " sky", " sea", " is", " looks", " blue", " red", " now", ".", " Why", " So", "?"]
TEXT = ["The", " sky", " looks", " blue", " now", ".", " Why", "?"]

# Each node is (parent, token, what the target predicts after it).
SAVED = [  # the second guess after " sky" is kept, and the path ends at a leaf
    (-1, "The", " sky"),
    (0, " sky", " looks"),
    (1, " is", " blue"),
    (-1, "A", " sky"),
    (2, " blue", "."),
    (1, " looks", " blue"),
    (5, " blue", " now"),
]
CUT = [(-1, ".", " Why"), (0, " So", "?"), (0, "The", " sky"), (1, "?", "\n")]  # both siblings fail


def ids(words):
    return [WORDS.index(word) for word in words]


def tree_round(nodes, text, *, check, sampled):
    """The target gives its first choice 0.6, and every other guess 0.1."""
    parents, guesses = [node[0] for node in nodes], ids(node[1] for node in nodes)
    targets, path = ids([text[0], *(node[2] for node in nodes)]), follow(guesses, parents, ids(text))
    positions = []
    for row, (best, after) in enumerate(zip(targets, children(parents), strict=True)):
        q = {guesses[node]: 0.6 / (rank + 1) ** 2 for rank, node in enumerate(after)}
        p = dict.fromkeys(q, 0.1) | {best: 0.6}
        candidates = [Candidate(id=token, p=p[token], q=q.get(token, 0.01) if q else None) for token in p]
        positions.append(Position(candidates=candidates, confidence=0.6 if q else None))
        if sampled and q and (row == 0 or row - 1 in path):
            total = sum(p[token] for token in q)
            positions[-1] = positions[-1].model_copy(update={"ratio": total, "overlap": total, "draw": 0.5})
    steps = [0.1, 0.175] if nodes else []
    return Round(
        draft_ids=guesses,
        parents=parents,
        path=path,
        target_ids=targets,
        accepted=len(path),
        emitted_ids=ids(text[: len(path) + 1]),
        pieces=text[: len(path) + 1],
        positions=positions,
        draft_stop="length",
        draft_seconds=sum(steps),
        draft_step_seconds=steps,
        verify_seconds=check(len(nodes)),
        seconds=sum(steps) + check(len(nodes)),
    )


def tree_run(position=0.0, *, sampled=False, **changes):
    """`position` is what each guess adds to a pass."""

    def check(guesses):
        return 1 + position * guesses

    rounds = [
        tree_round(nodes, TEXT[start:], check=check, sampled=sampled)
        for nodes, start in ((SAVED, 0), (CUT, 5), ([], 7))
    ]
    text, output = "".join(TEXT), ids(TEXT)
    fields = {
        "settings": Settings(tree=7, max_new_tokens=8, temperature=int(sampled), seed=1 if sampled else None),
        "rounds": rounds,
        "output_ids": output,
        "text": text,
        "labels": dict(enumerate(WORDS)),
        "prompt_ids": [0],
        "start_ids": [0],
        "end_ids": [],
        "stop_reason": "max_new_tokens",
        "baseline": Baseline(
            output_ids=output, text=text, prefill_seconds=1, decode_seconds=8, step_seconds=[1] * 8
        ),
        "pass_seconds": [check(guesses) for guesses in range(9)],
        "draft_choices": None if sampled else ids([*TEXT[:2], " is", " blue", " red", ".", " So", "?"]),
        "warnings": [],
        "contention": 0.0,
    }
    return app.Trace.model_validate(dict(app.load(TRACE)) | fields | changes)
