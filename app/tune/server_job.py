"""A prompt file against servers: one request at a time, and then several at once.

The servers take turns at each prompt and each wave, so that a slow period falls on all alike.
"""

import random
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import cycle, islice
from time import perf_counter

from ..errors import DraftscopeError
from ..prompts.chat import Chat
from ..servers.address import Address
from ..servers.connect import connect
from ..servers.server import Server
from ..servers.transport import Refusal
from ..trace.events import Status
from ..trace.records import Trace
from ..trace.settings import Settings
from ..trace.words import count
from .concurrency import batch_sizes
from .records import Skipped
from .server_records import MOST_SERVERS, Burst, ServedPrompt, ServerReport, SweptServer, Wave, served_run
from .sweep import Sweep

_WAVES = 5  # at each number of requests: the fewest that give an interval worth having
_WARM_UP_TOKENS = 24
_ABOUT_THE_PROMPT = (400, 413, 422)  # HTTP statuses

_Steps = Generator[Status | ServerReport, None, None]


@dataclass(frozen=True)
class ServerSweep:
    addresses: Sequence[Address]
    sweep: Sweep  # its drafts, if it has any, name those of the speculating servers in order

    needs_models = False

    def __post_init__(self) -> None:
        refuse_beside_servers(vary=self.sweep.options.vary, draft_weights=self.sweep.options.draft_weights)
        urls = {address.url for address in self.addresses}
        if not 1 <= len(urls) == len(self.addresses) <= MOST_SERVERS:
            raise DraftscopeError(f"A sweep takes 1 to {MOST_SERVERS} servers, each once.")


def refuse_beside_servers(**given: object) -> None:
    if name := next((name for name, value in given.items() if value), None):
        raise DraftscopeError(f"A sweep over servers runs no model here. Leave out {name.replace('_', '-')}.")


def server_job(asked: ServerSweep, _pool: object = None) -> _Steps:
    """Yields the report so far after each prompt and wave, and also before any error."""
    with ExitStack() as stack:
        yield Status("Connecting")
        servers = [stack.enter_context(connect(address)) for address in asked.addresses]
        sweeper = _Sweeper(asked.sweep, servers)
        try:
            yield from sweeper.run()
        except DraftscopeError as error:
            if sweeper.report.prompts:
                yield sweeper.grown(warnings=[str(error)])
            raise


class _Sweeper:
    def __init__(self, sweep: Sweep, servers: list[Server]) -> None:
        self._sweep, self._servers = sweep, servers
        drafts = iter(sweep.drafts)
        self.report = ServerReport(
            servers=[
                SweptServer(
                    info=one.info,
                    model=one.target,
                    draft=None if one.info.speculating is False else next(drafts, None),
                )
                for one in servers
            ],
            settings=sweep.settings,
            template_options=sweep.template_options,
            options=sweep.options,
            date=datetime.now(UTC).date().isoformat(),
            planned=len(sweep.prompts),
            warnings=sweep.notes,
        )
        if next(drafts, None):
            raise DraftscopeError("More drafts are named than there are servers that speculate.")

    def grown(self, **additions: Sequence[object]) -> ServerReport:
        grown = {name: [*getattr(self.report, name), *new] for name, new in additions.items()}
        if "warnings" in grown:
            grown["warnings"] = [*dict.fromkeys(grown["warnings"])]
        self.report = self.report.model_copy(update=grown)
        return self.report

    def run(self) -> _Steps:
        planned = len(self._sweep.prompts)
        for index in range(planned):
            status = Status(f"Prompt {index + 1:,} of {planned:,}", index / planned)
            try:
                yield from self._prompt(index, status)
            except _Unusable as reason:
                yield self.grown(skipped=[Skipped(index=index, reason=str(reason))])
        if not self.report.prompts:
            raise DraftscopeError(f"No prompt could run. {self.report.skipped[0].reason}")
        indices = [prompt.index for prompt in self.report.prompts]
        random.Random(0).shuffle(indices)
        for requests in batch_sizes(self._sweep.options.max_batch or 1)[1:]:
            turns = cycle(indices)
            for number in range(_WAVES):
                status = Status(f"{count(requests, 'request')} at once: wave {number + 1} of {_WAVES}")
                _, wave = yield from self._wave([*islice(turns, requests)], status)
                yield self.grown(waves=[wave])
        yield self.report.model_copy(update={"finished": True})

    def _prompt(self, index: int, status: Status) -> _Steps:
        prompt = self._sweep.prompts[index]
        if prompt.refused:
            raise _Unusable(prompt.refused)
        try:
            if not self.report.prompts:
                for server in self._servers:
                    chat, settings = self._request(index)
                    short = settings.but(max_new_tokens=min(settings.max_new_tokens, _WARM_UP_TOKENS))
                    yield from _at_once(server, [(chat, short)], Status("Warming up"))
            found, wave = yield from self._wave([index], status)
        except DraftscopeError as error:
            refusal = error.__cause__ or error
            if isinstance(refusal, Refusal) and refusal.status in _ABOUT_THE_PROMPT:
                raise _Unusable(error) from None
            raise
        traces = [trace for [trace] in found]
        runs = [run for trace in traces if (run := served_run(trace))]
        if len(runs) < len(traces):
            raise _Unusable("Its answer was too short to time.")
        servers = [
            one.model_copy(update={"info": trace.server}) if trace.decoding.drafted else one
            for one, trace in zip(self.report.servers, traces, strict=True)
        ]
        self.report = self.report.model_copy(update={"servers": servers})
        if (baseline := self.report.baseline) is not None and traces[0].settings.greedy:
            for run, trace in zip(runs, traces, strict=True):
                run.same_text = trace.text == traces[baseline].text
        # A server that tells nothing says in its warnings which flag would give more.
        silent = [note for trace in traces if trace.decoding.passes is None for note in trace.warnings]
        result = ServedPrompt(index=index, category=prompt.category, runs=runs)
        yield self.grown(prompts=[result], waves=[wave], warnings=silent)

    def _wave(
        self, indices: list[int], status: Status
    ) -> Generator[Status, None, tuple[list[list[Trace]], Wave]]:
        requests, found, bursts = [*map(self._request, indices)], {}, {}
        order = list(enumerate(self._servers))
        for number, server in reversed(order) if len(self.report.waves) % 2 else order:
            found[number], seconds = yield from _at_once(server, requests, status)
            bursts[number] = Burst(
                tokens=max(1, sum(trace.decoding.tokens + 1 for trace in found[number])),
                seconds=seconds,
                decoding_seconds=sum(trace.decoding.seconds for trace in found[number]),
            )
        wave = Wave(requests=len(indices), bursts=[bursts[number] for number, _ in order])
        return [found[number] for number, _ in order], wave

    def _request(self, index: int) -> tuple[Chat, Settings]:
        prompt, settings = self._sweep.prompts[index], self._sweep.settings
        chat = Chat(prompt.messages, self._sweep.template_options | dict(prompt.template_options))
        seed = random.Random(f"{settings.seed or 0} {index}").getrandbits(31)
        return chat, settings.but(seed=seed).but(**prompt.settings)


class _Unusable(Exception):
    """Why one prompt is left out."""


def _at_once(
    server: Server, requests: Sequence[tuple[Chat, Settings]], status: Status
) -> Generator[Status, None, tuple[list[Trace], float]]:
    """The traces, and the seconds until the last had ended. Closing this ends the requests."""
    stop = threading.Event()

    def send(chat: Chat, settings: Settings) -> tuple[Trace, float]:
        with closing(server.run(chat, settings)) as events:
            for event in events:
                if isinstance(event, Trace):
                    trace = event
                if stop.is_set():
                    break
        return trace, perf_counter()

    with ThreadPoolExecutor(len(requests)) as threads:
        began, tasks = perf_counter(), [threads.submit(send, *request) for request in requests]
        try:
            yield status
            while wait(tasks, timeout=0.25).not_done:
                yield status
        finally:
            stop.set()
    traces, ends = zip(*(task.result() for task in tasks), strict=True)
    return list(traces), max(ends) - began
