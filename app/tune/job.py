"""A sweep: one target run a prompt, replayed for every draft and length, then checked with real runs."""

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import DraftscopeError
from ..prompts.chat import Chat, user_says
from ..trace.events import Status, reporting
from ..trace.settings import DRAFT_SETTINGS, Settings
from ..trace.words import count
from .advice import to_check
from .analysis import band, best_fixed, pooled, results
from .candidates import swept_drafts, with_copies
from .logs import SURVEYED, foreign_share, is_foreign
from .plan import KERNEL_CHANGED, check_count, from_file, resumed, spread, time_left, with_few_samples
from .processes import Processes
from .records import BatchCosts, Check, PromptResult, Report, Result, Skipped, Timing, Varied
from .replay import AUTO, LONGEST_PASS, PromptReplay, Reading
from .sweep import Sweep, Swept
from .timing import head_costs, time_real_run, time_rounds, time_wide_passes
from .trust import timing_flaw

if TYPE_CHECKING:
    from ..loading.model import Model
    from ..loading.pairing import Draft, Pairing
    from ..loading.pool import ModelPool

_Done = TypeVar("_Done")
_Steps = Generator[Status | Swept, None, _Done]
_Findings = Generator[object, None, dict[str, list[Any]]]  # what one prompt adds to the report's lists

_TIMINGS_A_BAND = 3
_RETIME_EVERY = 8  # prompts, so that a long sweep's costs keep getting surer
_UNWRITTEN = "A logged tool call was not replayed, because no template in use can write it."
_WIDEST_PASS = 2048  # positions; bounds the logits held in memory


def tune_job(sweep: Sweep, pool: "ModelPool") -> _Steps[None]:
    """Yields the report so far after each prompt. The last one is finished."""
    processes = Processes(shared=sweep.shared)
    settings = sweep.settings.but(
        device=processes.device(sweep.settings.device), draft_length=LONGEST_PASS - 1, tree=None
    )
    if not pool.holds([sweep.target, *sweep.drafts], settings):
        for draft in sweep.drafts:
            yield from pool.check(sweep.target, draft, settings)
    target, loaded = yield from pool.assemble(sweep.target, sweep.drafts, settings)
    named, earlier = dict(zip(sweep.drafts, loaded, strict=True)), processes.gather(sweep.earlier)[0]
    drafts = yield from with_copies(sweep, earlier, pool, settings, named)
    yield Status("Warming up")
    yield from _Sweeper(replace(sweep, earlier=earlier), settings, processes, target, drafts).run()


class _Sweeper:
    def __init__(
        self,
        sweep: Sweep,
        settings: Settings,
        processes: Processes,
        target: "Model",
        drafts: dict[str, "Draft"],
    ) -> None:
        self._sweep, self._settings, self._processes = sweep, settings, processes
        self._target, self._drafts = target, drafts
        self._report = resumed(sweep.earlier, self._first_report(), sweep)
        self._timing_seconds = 0.0  # most prompts are not timed, so this is no part of their pace
        self._readings: dict[int, Reading] = {}  # of the survey, by prompt
        self._foreign_share = foreign_share([])

    def run(self) -> _Steps[None]:
        sweep = self._sweep
        done = {entry.index for entry in self._report.prompts} | {
            entry.index for entry in self._report.skipped
        }
        checks = check_count(sweep)
        logs = [index for index, one in enumerate(sweep.prompts) if one.response or one.tool_calls]
        if {*logs} - done:
            yield from reporting(self._survey(logs), Status("Reading the logged responses"))
        yield from self._share("Prompt", range(len(sweep.prompts)), done, self._replay, checks)
        if not self._report.prompts:
            raise DraftscopeError(f"No prompt could run. {self._report.skipped[0].reason}")

        own = self._report.model_copy(update={"prices": None, "checks": []})
        rows = results(own)
        bests = [best_fixed(rows, draft) for draft in self._drafts]
        done = {check.index for check in self._report.checks}
        check = partial(self._check, to_check(own.model_copy(update={"results": rows})))
        yield from self._share("Real run", spread(self._report.prompts)[:checks], done, check, 0)
        costs = None
        if sweep.options.max_batch and self._processes.rank == 0:
            status = Status(f"Timing passes for up to {count(sweep.options.max_batch, 'concurrent request')}")
            costs = yield from reporting(self._time_batches(sweep.options.max_batch, bests), status)
        update = {"batch_costs": self._processes.gather(costs)[0], "resume_key": None}
        yield Swept(self._report.model_copy(update=update | self._fallbacks()), "Finished")

    def _survey(self, logs: list[int]) -> Generator[object, None, None]:
        """Every process, and a resumed sweep, reads the same responses, so that all judge alike."""
        for index in random.Random(0).sample(logs, min(SURVEYED, len(logs))):
            try:
                replayed = PromptReplay(self._pairings(index), self._report.drafts)
            except DraftscopeError:
                continue  # it is skipped, with this reason, when its turn comes
            replayed.take_logged(self._sweep.prompts[index])
            if replayed.output:
                self._readings[index] = yield from replayed.read_logged()
        self._foreign_share = foreign_share([one.evidence for one in self._readings.values()])

    def _fallbacks(self) -> dict[str, Any]:
        """What to put right in the report, if a kernel has fallen back since the sweep began."""
        report = self._report
        pairings = self._pairings(report.prompts[0].index)
        drafts = [
            one.model_copy(update={"model": model.details()}) if (model := pairings[one.name].draft) else one
            for one in report.drafts
        ]
        before = [report.target, *(one.model for one in report.drafts)]
        after = [self._target.details(), *(one.model for one in drafts)]
        if all(old.kernel == new.kernel for old, new in zip(before, after, strict=True) if old and new):
            return {}
        warnings = {
            name: [*getattr(report, name), *new] for name, new in self._new_warnings(pairings).items()
        }
        return {"target": after[0], "drafts": drafts, "mixed_timings": KERNEL_CHANGED, **warnings}

    def _new_warnings(self, pairings: Mapping[str, "Pairing"], *more: str) -> dict[str, list[str]]:
        return {
            name: [note for note in notes if note not in getattr(self._report, name)]
            for name, notes in _warnings(pairings, more).items()
        }

    def _share(
        self,
        noun: str,
        indices: Sequence[int],
        done: set[int],
        work: Callable[[int], _Findings],
        checks_to_follow: int,
    ) -> _Steps[None]:
        """Each process takes one index at a time, and what they found is merged after each."""
        todo, size = [index for index in indices if index not in done], self._processes.size
        began, left = monotonic() - self._timing_seconds, ""
        for first in range(0, len(todo), size):
            turn = todo[first : first + size]
            before = len(indices) - len(todo) + first
            status = Status(f"{noun} {before + 1:,} of {len(indices):,}{left}", before / len(indices))
            yield status
            rank = self._processes.rank
            found = (yield from reporting(work(turn[rank]), status)) if rank < len(turn) else {}
            for additions in self._processes.gather(found):
                grown = {name: [*getattr(self._report, name), *new] for name, new in additions.items()}
                self._report = self._report.model_copy(update=grown)
            self._report = with_few_samples(self._report)
            finished = first + len(turn)
            pace = (monotonic() - self._timing_seconds - began) / finished
            left = time_left(pace * (len(todo) - finished) + checks_to_follow / size * self._check_seconds())
            yield Swept(self._report, f"{noun} {before + len(turn):,} of {len(indices):,} done{left}")

    def _check_seconds(self) -> float:
        """Roughly: a check is two runs a draft and one more, each as long as the target takes alone."""
        if not self._report.prompts:
            return 0
        alone = self._report.timings[-1].passes[0] * self._report.prompts[-1].output_tokens
        return alone * (2 * len(self._sweep.drafts) + 1)

    def _pairings(self, index: int, variant: dict[str, Any] | None = None) -> dict[str, "Pairing"]:
        from ..loading.pairing import pair_models

        prompt, settings = self._sweep.prompts[index], self._settings
        if prompt.refused:
            raise DraftscopeError(prompt.refused)
        options = self._sweep.template_options | dict(prompt.template_options)
        chat = Chat(prompt.messages, options).with_system(settings.system)
        # By the prompt's place, so that neither resuming nor sharing changes its sample.
        settings = settings.but(seed=random.Random(f"{settings.seed or 0} {index}").getrandbits(31))
        settings = settings.but(**{**prompt.settings, **(variant or {})})
        return {
            name: pair_models(self._target, draft, settings, chat) for name, draft in self._drafts.items()
        }

    def _first_report(self) -> Report:
        """Warms the models up on the first prompt that they can take."""
        sweep, problems = self._sweep, []
        for index in range(len(sweep.prompts)):
            try:
                pairings = self._pairings(index)
                break
            except DraftscopeError as error:
                problems.append(error)
        else:
            raise DraftscopeError(f"No prompt could run. {problems[0]}")
        drafts, untried = swept_drafts(sweep, pairings)
        notes = _warnings(pairings, untried)
        return Report(
            target=self._target.details(),
            drafts=drafts,
            settings=sweep.settings,
            chat_template=self._target.tokenizer.has_chat_template,
            template_options=sweep.template_options,
            auto_length=AUTO.longest_draft,
            auto_confidence=AUTO.joint_confidence_floor,
            environment=self._target.environment(),
            warnings=[*sweep.notes, *notes["warnings"]],
            general_warnings=notes["general_warnings"],
            planned=len(sweep.prompts),
            options=sweep.options,
            prices=sweep.prices,
            resume_key=sweep.key,
        )

    def _replay(self, index: int) -> _Findings:
        prompt = self._sweep.prompts[index]
        try:
            replayed = PromptReplay(self._pairings(index), self._report.drafts)
        except DraftscopeError as error:
            return {"skipped": [Skipped(index=index, reason=str(error))]}
        unwritten = not replayed.take_logged(prompt)
        logged = refused = False
        if replayed.output:
            reading = self._readings.pop(index, None) or (yield from replayed.read_logged())
            refused = is_foreign(reading.evidence, self._foreign_share)
            if logged := not refused:
                replayed.keep_logged(reading)
        if not logged:
            yield from replayed.generate()
        findings = yield from replayed.findings()
        result = PromptResult(
            index=index,
            logged=logged,
            log_refused=refused,
            prompt_tokens=len(replayed.alone.prompt_ids),
            output_tokens=len(replayed.output),
            **from_file(prompt),
            **findings,
        )
        timings: list[Timing] = []
        near = [timing for timing in self._report.timings if band(timing.context) == band(result.context)]
        held, tried = sum(not timing_flaw(timing) for timing in near), len(near)
        if (
            held < _TIMINGS_A_BAND and tried < 3 * _TIMINGS_A_BAND
        ) or index % _RETIME_EVERY == _RETIME_EVERY - 1:
            # The last prompt may be its band's only chance of a median.
            repeats = _TIMINGS_A_BAND - held if index == len(self._sweep.prompts) - 1 else 2 - held
            began = monotonic()
            timings = yield from time_rounds(replayed, max(1, repeats))
            self._timing_seconds += monotonic() - began
        for variant in self._sweep.options.variants:  # last, as each takes over the target's cache
            result.varied.append((yield from self._varied(index, variant, replayed, logged)))
        warnings = self._new_warnings(replayed.pairings, *[_UNWRITTEN] * unwritten)
        return {"prompts": [result], "timings": timings, **warnings}

    def _varied(
        self, index: int, variant: dict[str, Any], first: PromptReplay, logged: bool
    ) -> Generator[object, None, Varied]:
        replayed, tallies = PromptReplay(self._pairings(index, variant), self._report.drafts), {}
        if all(
            getattr(replayed.alone.settings, name) == getattr(first.alone.settings, name)
            for name in variant.keys() - DRAFT_SETTINGS
        ):
            replayed.take_from(first)
        elif logged:
            replayed.take_logged(self._sweep.prompts[index])
            replayed.keep_logged((yield from replayed.read_logged()))
        else:
            yield from replayed.generate()
        for draft in self._drafts:
            tallies[draft] = yield from replayed.tallies(draft)
        return Varied(output_tokens=len(replayed.output), tallies=tallies)

    def _check(self, rows: list[Result], index: int) -> _Findings:
        replayed, runs = PromptReplay(self._pairings(index), self._report.drafts), []
        for row in rows:
            runs.append((yield from time_real_run(replayed, row.draft, row.draft_length)))
        step = fmean(run.baseline_token_seconds or 0 for run in runs)
        return {"checks": [Check(index=index, baseline_token_seconds=step, runs=runs)]}

    def _time_batches(self, largest: int, bests: list[Result]) -> Generator[object, None, BatchCosts]:
        from ..loading.head import LoadedHead
        from ..loading.model import Model

        # Larger batches favour shorter drafts, so the best single-request length is the longest needed.
        widest = largest * max(2, *(1 + best.drafted / best.rounds for best in bests))
        meter = self._target.contention_meter()
        target = yield from time_wide_passes(self._target, min(widest, _WIDEST_PASS))
        drafts = {}
        for name, model in self._drafts.items():
            if isinstance(model, LoadedHead):
                drafts[name] = head_costs(pooled(self._report.timings, name), target, model.head.block)
            elif isinstance(model, Model):
                drafts[name] = yield from time_wide_passes(model, largest)
        return BatchCosts(max_batch=largest, target=target, drafts=drafts, contention=meter.share())


def _warnings(pairings: Mapping[str, "Pairing"], general: Sequence[str]) -> dict[str, list[str]]:
    """A report's two lists. What a pairing says when it has no prompt cannot quote one."""
    blank = [replace(own, chat=user_says(""), notes=()) for own in pairings.values()]
    return {
        name: [*dict.fromkeys([*general, *(note for one in own for note in one.warnings())])]
        for name, own in (("warnings", [*pairings.values()]), ("general_warnings", blank))
    }
