"""The recordings that Learn shows, and the pair that runs a reader's own text."""

import json

from ..loading.catalogue import Pair
from ..trace.reading import read_document
from ..trace.records import Trace
from ..web.policy import Policy
from ..web.recordings import examples, recording_path
from .analysis import Sources
from .job import SMALL_PAIR
from .records import Lesson, Loads

RECORDING = recording_path("learn", "lesson")

_LIVE_PAIRS = (SMALL_PAIR, "smollm2-light", "smollm2")  # smallest first


def sources() -> Sources:
    """Only the shipped files: the lesson's words would not fit a host's own recordings."""
    shipped = examples("explore")
    runs = {name: read_document(recording_path("explore", name), Trace) for name in shipped}
    tree = runs.pop("tree")  # the formula that the others illustrate is a chain's
    titles = {name: shipped[name]["title"] for name in runs}
    columns = json.loads(recording_path("compare", "heads").read_bytes())["columns"]
    deployed = [Trace.model_validate(column["trace"]) for column in columns]
    loads = read_document(recording_path("learn", "loads"), Loads)
    return Sources(read_document(RECORDING, Lesson), runs, titles, deployed, tree, loads)


def live_pair(policy: Policy) -> Pair:
    return next((policy.pairs[name] for name in _LIVE_PAIRS if name in policy.pairs), policy.default_pair)
