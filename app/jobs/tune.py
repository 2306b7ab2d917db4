"""A sweep: one target run a prompt, replayed for every draft and length, then checked with real runs."""

import random
from collections.abc import Callable, Generator, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from ..analysis.pricing import band, best_fixed, results
from ..analysis.verdict import count
from ..backend.processes import Team
from ..errors import DraftscopeError
from ..trace.events import Status
from ..trace.report import (
    BatchCosts,
    Check,
    Length,
    PromptResult,
    RealRun,
    Report,
    Skipped,
    SweptDraft,
    SweptModel,
    Timing,
)
from ..trace.settings import LOOKUP, Settings
from ..trace.sweep import Sweep, Swept
from .check import check_pair
from .sweep_plan import check_count, resumed, spread, time_left

if TYPE_CHECKING:
    from ..backend.model import Model, Role
    from ..backend.pool import ModelPool
    from ..backend.replaying import PromptBench

_Done = TypeVar("_Done")
_Steps = Generator[Status | Swept, None, _Done]

_TIMINGS_A_BAND = 3
_RETIME_EVERY = 8  # prompts, so that a long sweep's costs keep getting surer
_WIDEST_PASS = 2048  # positions; bounds the logits held in memory


def tune_job(sweep: Sweep, pool: "ModelPool") -> _Steps[None]:
    """Yields the report so far after each prompt. The last one is finished."""
    yield Status("Starting")  # the first import of torch takes seconds
    team = Team(shared=sweep.shared)
    settings = sweep.settings.but(device=team.device(sweep.settings.device))
    names = [sweep.target, *(draft for draft in sweep.drafts if draft != LOOKUP)]
    if not pool.holds(names, settings):
        for draft in sweep.drafts:
            yield Status("Checking the models")
            check_pair(sweep.target, draft, settings, pool)
    target, *models = yield from pool.acquire(names, settings)
    loaded = dict(zip(names[1:], models, strict=True))
    sweeper = _Sweeper(sweep, settings, team, target, {draft: loaded.get(draft) for draft in sweep.drafts})
    yield from sweeper.run()


class _Sweeper:
    def __init__(
        self, sweep: Sweep, settings: Settings, team: Team, target: "Model", drafts: dict[str, "Model | None"]
    ) -> None:
        self._sweep, self._settings, self._team = sweep, settings, team
        self._target, self._drafts = target, drafts
        self._status = Status("Warming up")

    def run(self) -> _Steps[None]:
        yield self._status
        sweep, fresh = self._sweep, self._first_report()
        self._report = resumed(self._team.gather(sweep.earlier)[0], fresh, sweep)
        done = {entry.index for entry in self._report.prompts} | {
            entry.index for entry in self._report.skipped
        }
        checks = check_count(sweep)
        yield from self._share("Prompt", range(len(sweep.prompts)), done, self._replay, checks)
        if not self._report.prompts:
            raise DraftscopeError(f"No prompt could run. {self._report.skipped[0].reason}")

        rows = results(self._report)
        self._bests = [best_fixed(rows, draft) for draft in self._drafts]
        done = {check.index for check in self._report.checks}
        yield from self._share("Real run", spread(self._report.prompts)[:checks], done, self._check, 0)
        costs = None
        if sweep.max_batch and self._team.rank == 0:
            costs = yield from self._time_batches(sweep.max_batch)
        update = {"batch_costs": self._team.gather(costs)[0], "resume_key": None}
        yield Swept(self._report.model_copy(update=update), "Finished")

    def _share(
        self,
        noun: str,
        indices: Sequence[int],
        done: set[int],
        work: Callable[[int], _Steps[dict[str, list[Any]]]],
        checks_to_follow: int,
    ) -> _Steps[None]:
        """Each process takes one index at a time, and what they found is merged after each."""
        todo, size = [index for index in indices if index not in done], self._team.size
        self._began, left = monotonic(), ""
        for first in range(0, len(todo), size):
            turn = todo[first : first + size]
            before = len(indices) - len(todo) + first
            self._status = Status(f"{noun} {before + 1:,} of {len(indices):,}{left}", before / len(indices))
            yield self._status
            found = (yield from work(turn[self._team.rank])) if self._team.rank < len(turn) else {}
            for additions in self._team.gather(found):
                grown = {name: [*getattr(self._report, name), *new] for name, new in additions.items()}
                self._report = self._report.model_copy(update=grown)
            finished = first + len(turn)
            pace = (monotonic() - self._began) / finished
            left = time_left(pace * (len(todo) - finished) + checks_to_follow / size * self._check_seconds())
            yield Swept(self._report, f"{noun} {before + len(turn):,} of {len(indices):,} done{left}")

    def _check_seconds(self) -> float:
        """Roughly: a check is a baseline and two runs a draft, none of them much slower than the baseline."""
        if not self._report.prompts:
            return 0
        alone = self._report.timings[-1].passes[0] * self._report.prompts[-1].output_tokens
        return alone * (1 + 2 * len(self._drafts))

    def _ticking(self, steps: Generator[Any, None, _Done]) -> _Steps[_Done]:
        """Turn each step of some work into a status, which is where a job can be stopped."""
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return end.value
            yield self._status

    def _bench(self, index: int) -> "PromptBench":
        from ..backend.replaying import PromptBench

        prompt, settings = self._sweep.prompts[index], self._settings
        if prompt.refused:
            raise DraftscopeError(prompt.refused)
        messages = prompt.messages
        if settings.system and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": settings.system}, *messages]
        # By the prompt's place, so that neither resuming nor sharing changes its sample.
        settings = settings.but(seed=random.Random(f"{settings.seed or 0} {index}").getrandbits(31))
        options = self._sweep.template_options | dict(prompt.template_options)
        return PromptBench(self._target, self._drafts, settings, messages, options)

    def _first_report(self) -> Report:
        """Warms the models up on the first prompt that they can take."""
        from ..backend.devices import environment
        from ..backend.replaying import AUTO

        sweep, problems = self._sweep, []
        for index in range(len(sweep.prompts)):
            try:
                pairings = self._bench(index).pairings
                break
            except DraftscopeError as error:
                problems.append(error)
        else:
            raise DraftscopeError(f"No prompt could run. {problems[0]}")
        for pairing in pairings.values():
            pairing.warm_up()
        warnings = [*sweep.notes, *(note for pairing in pairings.values() for note in pairing.warnings())]
        return Report(
            target=_described(self._target, "target"),
            drafts=[
                SweptDraft(
                    name=name, kind=own.kind, model=_described(own.draft, "draft") if own.draft else None
                )
                for name, own in pairings.items()
            ],
            settings=sweep.settings,
            chat_template=self._target.tokenizer.has_chat_template,
            template_options=sweep.template_options,
            auto_length=AUTO.longest_draft,
            auto_confidence=AUTO.joint_confidence_floor,
            environment=environment(self._target.device),
            warnings=list(dict.fromkeys(warnings)),
            planned=len(sweep.prompts),
            resume_key=sweep.key,
        )

    def _replay(self, index: int) -> _Steps[dict[str, list[Any]]]:
        from ..backend.pass_costs import time_rounds

        prompt = self._sweep.prompts[index]
        try:
            bench = self._bench(index)
        except DraftscopeError as error:
            return {"skipped": [Skipped(index=index, reason=str(error))]}
        if prompt.response:
            bench.take_logged(prompt.response)
        if not (logged := bool(bench.output)):
            yield from self._ticking(bench.generate())
        tallies = {}
        for draft in self._drafts:
            tallies[draft] = yield from self._ticking(bench.tallies(draft))
        result = PromptResult(
            index=index,
            text=prompt.text,
            category=prompt.category,
            logged=logged,
            prompt_tokens=len(bench.prompt_ids),
            output_tokens=len(bench.output),
            tallies=tallies,
        )
        timings: list[Timing] = []
        held = sum(band(timing.context) == band(result.context) for timing in self._report.timings)
        if held < _TIMINGS_A_BAND or index % _RETIME_EVERY == _RETIME_EVERY - 1:
            # The last prompt may be its band's only chance of a median.
            repeats = _TIMINGS_A_BAND - held if index == len(self._sweep.prompts) - 1 else 2 - held
            began = monotonic()
            timings = yield from self._ticking(time_rounds(bench, max(1, repeats)))
            self._began += monotonic() - began  # most prompts are not timed, so this is not their pace
        return {"prompts": [result], "timings": timings}

    def _check(self, index: int) -> _Steps[dict[str, list[Any]]]:
        bench, runs = self._bench(index), []
        fixed: list[tuple[str, Length]] = [(best.draft, best.draft_length) for best in self._bests]
        auto: list[tuple[str, Length]] = [(draft, "auto") for draft in self._drafts]
        # The baseline goes in the middle, nearest in time to all that it is compared with.
        for draft, length in [*fixed, ("", 0), *auto]:
            tokens, laps = 0, []
            for round_ in (bench.generation(draft, length) if draft else bench.generation()).rounds():
                tokens += len(round_.emitted_ids)
                laps.append(round_.seconds)
                yield self._status
            runs.append(
                RealRun(draft=draft, draft_length=length, tokens=tokens, rounds=len(laps), seconds=sum(laps))
            )
        alone = runs.pop(len(fixed))
        return {
            "checks": [Check(index=index, baseline_token_seconds=alone.seconds / alone.tokens, runs=runs)]
        }

    def _time_batches(self, largest: int) -> _Steps[BatchCosts]:
        from ..backend.pass_costs import time_wide_passes

        self._status = Status(f"Timing passes for up to {count(largest, 'concurrent request')}")
        # Larger batches favour shorter drafts, so the best single-request length is the longest needed.
        widest = largest * max(2, *(1 + best.drafted / best.rounds for best in self._bests))
        target = yield from self._ticking(time_wide_passes(self._target, "target", min(widest, _WIDEST_PASS)))
        drafts = {}
        for name, model in self._drafts.items():
            if model:
                drafts[name] = yield from self._ticking(time_wide_passes(model, "draft", largest))
        return BatchCosts(max_batch=largest, target=target, drafts=drafts)


def _described(model: "Model", role: "Role") -> SweptModel:
    encodes = model.checkpoint.config.is_encoder_decoder
    return SweptModel(**model.info(role).model_dump(), vocabulary=model.head_width, encoder_decoder=encodes)
