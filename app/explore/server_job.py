"""One prompt through a server, and the guesses that it does not send."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from ..runs.requests import Request, RunRequest
from ..servers.address import Address
from ..servers.connect import connect
from ..trace.events import RunEvent, Status, reporting
from ..trace.records import UNSENT_ID, Round, Trace
from ..trace.settings import LONGEST_DRAFT, MACHINE_SETTINGS, Settings
from ..trace.words import count, short_name

if TYPE_CHECKING:
    from ..loading.pool import ModelPool
    from ..runs.pair import Pair


def server_job(request: RunRequest, pool: "ModelPool") -> Generator[RunEvent, None, None]:
    """Yields as `run_job` does. The last trace's rounds may have gained their guesses since they came."""
    assert request.server
    yield Status(f"Connecting to {request.server.url}")
    with connect(request.server) as server:
        # Loaded first, so that a wrong name costs no run. It drafts afterwards, so that it slows none.
        pair = (yield from _drafting_alone(request, pool)) if request.needs_models else None
        with closing(server.run(request.whole_chat, request.settings)) as events:
            for event in events:
                if isinstance(event, Trace):
                    event = trace = event.model_copy(update={"warnings": [*event.warnings, *request.notes]})
                yield event
    if pair:
        yield (yield from _with_guesses(trace, pair))


def check_server(address: Address) -> str:
    with connect(address) as server:
        state = {True: "is on", False: "is off", None: "may be on or off"}[server.info.speculating]
        return f"{server.info.engine} answers, with {server.target.name}. Speculation {state}."


def _drafting_alone(request: RunRequest, pool: "ModelPool") -> Generator[Status, None, "Pair"]:
    """The draft model as its own target, which never runs: the server's output stands in for it."""
    from ..runs.pair import Pair

    machine = {name: getattr(request.settings, name) for name in MACHINE_SETTINGS}
    [model] = yield from pool.acquire([request.draft], Settings(**machine))
    return Pair(model, model)


def _with_guesses(trace: Trace, pair: "Pair") -> Generator[Status, None, Trace]:
    """A round gets the draft's greedy guesses only if they give the cut that the server reported."""
    model, cut = pair.target, [one for one in trace.rounds if one.rejected]
    name, label = short_name(model.checkpoint.name), model.tokenizer.label
    if not cut:
        why = "no round has a rejected guess" if trace.rounds else "the server told of no rounds"
        return _noted(trace, f"{name} was not run, because {why}.")
    known = {token: text for token, text in trace.labels.items() if token != UNSENT_ID}
    if sum(label(token).strip() == text.strip() for token, text in known.items()) <= len(known) / 2:
        return _noted(trace, f"{name} has another tokenizer than the server, so no guess was recomputed.")

    longest = min(LONGEST_DRAFT, max(one.drafted for one in cut))
    room = len(trace.output_ids) + longest
    settings = Settings(raw=True, draft_length=longest)
    pair.warm_up(settings)
    drafter = pair.drafter(Request(prompt="", ids=trace.prompt_ids, settings=settings), room)
    status = Status(f"Recomputing the rejected guesses with {name}")
    yield from reporting((share for share in drafter.prefill(model.prefill_block)), status)
    text, rounds = list(drafter.setup.prompt.start_ids), []
    for done, one in enumerate(trace.rounds):
        if one.rejected:
            guesses = list(drafter.propose(text, min(one.drafted, longest)).ids)
            one = one.model_copy(update={"draft_ids": guesses}) if _cuts_alike(one, guesses) else one
            yield replace(status, fraction=done / len(trace.rounds))
        text += one.emitted_ids
        rounds.append(one)

    found = sum(bool(one.draft_ids) for one in rounds)
    note = f"Rejected guesses were recomputed here with {name}, not sent by the server"
    note += f", for {found:,} of {count(len(cut), 'round')} with a cut."
    if found < len(cut):
        note += " In the others its guesses would not have been cut there, so they stay unknown."
    if not trace.settings.greedy:
        note += " They are its first choices, and a server that samples its draft may have guessed otherwise."
    labels = {token: label(token) for one in rounds for token in one.draft_ids} | trace.labels
    return _noted(trace.model_copy(update={"rounds": rounds, "labels": labels, "draft": model.info()}), note)


def _cuts_alike(round_: Round, guesses: list[int]) -> bool:
    kept, emitted = round_.accepted, round_.emitted_ids
    return len(guesses) > kept and guesses[:kept] == emitted[:kept] and guesses[kept] != emitted[kept]


def _noted(trace: Trace, note: str) -> Trace:
    return trace.model_copy(update={"warnings": [note, *trace.warnings]})
