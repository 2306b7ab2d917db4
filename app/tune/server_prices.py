"""Prices from the rounds that servers have timed."""

from collections import Counter
from collections.abc import Sequence

from ..errors import DraftscopeError
from ..trace.records import ServerInfo, Trace
from ..trace.words import count, short_name
from .prices import CHEAPEST_ROUND, DraftPrices, Prices
from .server_records import ServedRun, ServerReport, served_run

_ENOUGH_ROUNDS = 5  # of one size
_NO_STEP = (
    "Prices need the time of a step without speculation. Add a second server, with the same model and "
    "speculation off."
)


def prices_of_report(report: ServerReport) -> Prices:
    speculating = [n for n in range(len(report.servers)) if any(run.drafted for run in report.runs(n))]
    entries = [_entry(report.servers[n].draft, report.runs(n)) for n in speculating]
    if not entries:
        raise DraftscopeError("No server told of any round with a draft, so there is nothing to price.")
    alone = [] if report.baseline is None else report.runs(report.baseline)
    step = sum(run.seconds for run in alone) / sum(run.tokens for run in alone) if alone else None
    first = report.servers[speculating[0]]
    return _prices(first.info, first.model.name, step or _plain_step(report.runs(speculating[0])), entries)


def prices_of_traces(traces: Sequence[Trace], draft: str | None) -> Prices:
    """Runs of one speculating server, and of any baseline."""
    if not all(trace.server for trace in traces):
        raise DraftscopeError("That is a run on this machine. Prices come from a server's runs.")
    drafting = [trace for trace in traces if trace.decoding.drafted and served_run(trace)]
    if len({trace.server.url for trace in drafting if trace.server}) != 1:
        raise DraftscopeError("Prices come from the runs of one server that drafts. Give those, or a sweep.")
    runs = [*filter(None, map(served_run, drafting))]
    alone = [served_run(trace) for trace in traces if not trace.speculative]
    steps = [run.seconds / run.tokens for run in alone if run]
    steps += [trace.baseline.token_seconds for trace in drafting if trace.baseline]
    step = sum(steps) / len(steps) if steps else _plain_step(runs)
    first = drafting[0]
    assert first.server
    entry = _entry(draft or (first.draft.name if first.draft else None), runs)
    return _prices(first.server, first.target.name, step, [entry])


def _mean_rounds(runs: Sequence[ServedRun]) -> dict[int, float]:
    rounds, seconds = Counter[int](), dict[int, float]()
    for run in runs:
        for size, (number, spent) in run.rounds.items():
            rounds[size] += number
            seconds[size] = seconds.get(size, 0) + spent
    return {size: seconds[size] / rounds[size] for size in sorted(rounds) if rounds[size] >= _ENOUGH_ROUNDS}


def _plain_step(runs: Sequence[ServedRun]) -> float:
    """N-grams often draft nothing, and such a round is a step of the target alone."""
    if (step := _mean_rounds(runs).get(0)) is None:
        raise DraftscopeError(_NO_STEP)
    return step


def _entry(draft: str | None, runs: Sequence[ServedRun]) -> DraftPrices:
    rounds = {size: seconds for size, seconds in _mean_rounds(runs).items() if size}
    passes, drafted = (sum(getattr(run, name) or 0 for run in runs) for name in ("passes", "drafted"))
    # A server that times no single round still gives the mean one.
    if not any(run.rounds for run in runs) and passes >= _ENOUGH_ROUNDS and round(drafted / passes):
        rounds = {round(drafted / passes): sum(run.seconds for run in runs) / passes}
    if not rounds:
        raise DraftscopeError(
            f"Prices need at least {count(_ENOUGH_ROUNDS, 'round')} of one size. Run more prompts or tokens."
        )
    return DraftPrices(draft=draft, rounds=rounds)


def _prices(info: ServerInfo, target: str, step: float, entries: list[DraftPrices]) -> Prices:
    if min(seconds for entry in entries for seconds in entry.rounds.values()) < CHEAPEST_ROUND * step:
        raise DraftscopeError(
            "A round with a draft read as cheaper than a step without one, so these times cannot be prices. "
            "Check that both servers run the same model on like hardware, and that nothing else runs there."
        )
    source = f"{' '.join(filter(None, [info.engine, info.version]))} at {info.url}"
    return Prices(source=source, measured=True, target=short_name(target), step=step, drafts=_merged(entries))


def _merged(entries: list[DraftPrices]) -> list[DraftPrices]:
    """Servers that run one named draft at several lengths give several points of its curve."""
    named: dict[object, DraftPrices] = {}
    for place, entry in enumerate(entries):
        earlier = named.get(entry.draft or place, entry)
        named[entry.draft or place] = entry.model_copy(update={"rounds": earlier.rounds | entry.rounds})
    return list(named.values())
