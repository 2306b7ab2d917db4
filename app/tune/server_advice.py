"""A server report's conclusions: its figures, and what to do about them in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..engine.drafters import draft_label
from ..loading.hub import named_alike
from ..trace.costs import EVEN_UP_TO
from ..trace.words import count, gain, short_name
from .advice import skip_notes
from .analysis import Times, interval, speedup
from .privacy import with_conclusions
from .records import Advice
from .server_records import Burst, ServedPrompt, ServedRun, ServerReport, ServerResult

_OVERLAP = 1.1  # requests whose decoding adds up to more than this many times a wave's length overlapped
_SAME_SIZE = 0.25  # one copy of a model may also count a trained head, or its tied output layer


def concluded_servers(report: ServerReport) -> ServerReport:
    numbers, waves = range(len(report.servers)), defaultdict(list)
    for wave in report.waves:
        waves[wave.requests].append(wave.bursts)
    results = [result_over(report, report.prompts, number) for number in numbers if report.prompts]
    batches = [
        _result(report, own, number, requests)
        for requests, own in sorted(waves.items())
        for number in numbers
        if len(waves) > 1
    ]
    report = report.model_copy(update={"results": results, "batches": batches})
    return report.model_copy(update={"advice": _advice(report)})


with_conclusions.register(ServerReport, concluded_servers)


def result_over(report: ServerReport, prompts: Sequence[ServedPrompt], server: int) -> ServerResult:
    return _result(report, [prompt.runs for prompt in prompts], server, 1)


def _result(
    report: ServerReport, rows: Sequence[Sequence[ServedRun | Burst]], server: int, requests: int
) -> ServerResult:
    own, base = [row[server] for row in rows], report.baseline
    # Answers can differ in length, so the baseline is scaled to this server's tokens.
    times: list[Times] = [
        (row[base].seconds / row[base].tokens * row[server].tokens, row[server].seconds)
        for row in rows
        if base is not None and base != server
    ]
    return ServerResult(
        server=server,
        requests=requests,
        tokens_per_second=sum(one.tokens for one in own) / sum(one.seconds for one in own),
        speedup=speedup(times) if times else None,
        interval=interval(times),
    )


def server_label(report: ServerReport, number: int) -> str:
    server = report.servers[number]
    what = (
        "no speculation" if server.info.speculating is False else server.draft and draft_label(server.draft)
    )
    place = server.info.url.partition("://")[2]
    return f"{place} ({what})" if what else place


def tokens_per_pass(runs: Sequence[ServedRun]) -> float | None:
    if not (runs and all(run.passes for run in runs)):
        return None
    return sum(run.tokens for run in runs) / sum(run.passes or 0 for run in runs)


def _advice(report: ServerReport) -> Advice:
    headline, detail, chosen = _answer(report)
    draft = None if chosen is None else report.servers[chosen].info.url
    return Advice(draft=draft, draft_length=None, headline=headline, detail=detail, notes=[*_notes(report)])


def _answer(report: ServerReport) -> tuple[str, str, int | None]:
    """The headline, the detail, and the server that it advises."""
    if not report.prompts:
        return "No prompt has finished.", "", None
    others = [row for row in report.results if report.servers[row.server].info.speculating is not False]
    prompts = count(len(report.prompts), "prompt")
    if not others:
        return "Speculation is off.", "None of these servers drafts, so there is nothing to compare.", None
    if report.baseline is None:
        best = max(others, key=lambda row: row.tokens_per_second)
        rate = tokens_per_pass(report.runs(best.server))
        figure = f"{rate:.2f} tokens a pass" if rate else f"{best.tokens_per_second:,.1f} tokens a second"
        detail = "For a speed-up, add a second server with the same model and speculation off."
        return f"{figure} on {server_label(report, best.server)}. No speed-up measured.", detail, None
    best = max(others, key=lambda row: row.speedup or 0)
    label, ratio, (low, high) = server_label(report, best.server), best.speedup or 0, best.interval or (0, 0)
    detail = f"Measured on {label}: {gain(ratio, best.interval)} over {prompts}, one request at a time."
    if _another_model(report, best.server, report.baseline):
        return "The servers run different models, so the speed-up is not speculation's.", detail, None
    if not any(run.drafted or run.drafted is None for run in report.runs(best.server)):
        return "Nothing was drafted, so speculation gains nothing.", detail, None
    if best.interval is None:
        return f"{ratio:.2f}× on one prompt, which is too few to advise on.", detail, None
    if round(high, 2) < 1:
        return f"Turn speculation off: it runs at {ratio:.2f}× the speed.", detail, None
    if ratio < EVEN_UP_TO or low <= 1:
        return f"No clear gain: {ratio:.2f}×.", detail, None
    return (
        f"Keep speculation on: {ratio:.2f}× faster.",
        f"{detail} {_gain_ends(report, best.server)}".strip(),
        best.server,
    )


def _another_model(report: ServerReport, server: int, baseline: int) -> bool:
    """Another name alone may be an alias."""
    own, other = report.servers[server].model, report.servers[baseline].model
    if own.parameters and other.parameters:
        return abs(own.parameters / other.parameters - 1) > _SAME_SIZE
    return not named_alike(own.name, other.name) and all(
        run.same_text is False for run in report.runs(server)
    )


def _gain_ends(report: ServerReport, server: int) -> str:
    """It is only said to end where the figure lies clearly below the one before it."""
    own = [
        row for row in report.batches if row.server == server and not _queued(report, server, row.requests)
    ]
    if len(own) < 2:
        return ""
    before = None
    for row in own:
        ratio, figure = row.speedup or 0, gain(row.speedup, row.interval)
        low, high = row.interval or (ratio, ratio)
        if ratio >= EVEN_UP_TO and low > 1:
            before = row
        elif before is None:
            return f"With reading the prompts included, no gain is clear even for one request: {figure}."
        elif ratio < EVEN_UP_TO and high < (before.speedup or 0):
            between = f"{before.requests} and {row.requests}"
            return f"The gain ends between {between} concurrent requests, where it is {figure}."
        else:
            return f"At {row.requests} concurrent requests the gain is no longer clear: {figure}."
    return f"At {row.requests} concurrent requests, the most timed, it gives {figure}."


def _queued(report: ServerReport, server: int, requests: int) -> bool:
    """Whether it, or the baseline, served requests one after another. That says nothing of batching."""
    waves = [wave for wave in report.waves if wave.requests == requests > 1]
    return bool(waves) and any(
        all(wave.bursts[n].decoding_seconds < _OVERLAP * wave.bursts[n].seconds for wave in waves)
        for n in (server, report.baseline)
        if n is not None
    )


def _notes(report: ServerReport) -> Iterator[str]:
    if not report.finished:
        done = len(report.prompts) + len(report.skipped)
        yield f"This sweep is unfinished: {done:,} of {count(report.planned, 'prompt')} are done."
    yield from skip_notes(report.skipped)
    names = dict.fromkeys(short_name(server.model.name) for server in report.servers)
    if len(names) > 1:
        yield f"The servers name different models ({', '.join(names)}), so a speed-up may be the model's."
    for number in range(len(report.servers)):
        if apart := sum(run.same_text is False for run in report.runs(number)):
            yield (
                f"On {count(apart, 'prompt')}, {server_label(report, number)} wrote other greedy text "
                "than the baseline. Compare shows where the texts part."
            )
    if queued := sorted(
        {row.requests for row in report.batches if _queued(report, row.server, row.requests)}
    ):
        yield (
            f"At {', '.join(map(str, queued))} requests, decoding hardly overlapped, so those rows say "
            "nothing of batching. Give the servers more slots (--parallel in llama.cpp), or ask for more "
            "new tokens."
        )
    yield from report.warnings
