"""A server report's tables and plot. The page and the terminal both show the tables."""

from collections import defaultdict
from contextlib import suppress

from ..errors import DraftscopeError
from ..trace.words import count, gain, short_name
from ..viewer.facts import View, settings_facts
from .plots import server_batches
from .server_advice import concluded_servers, result_over, server_label, tokens_per_pass
from .server_prices import prices_of_report
from .server_records import ServedRun, ServerReport
from .tables import TextTable

TITLES = {
    "servers": "One request at a time, decoding alone",
    "batches": "Concurrent requests, the prompts included: tokens a second · speed-up",
    "categories": "By category: tokens a pass · speed-up",
}


def server_report_view(report: ServerReport) -> View:
    report = concluded_servers(report)
    labels = [server_label(report, number) for number in range(len(report.servers))]
    view: View = {
        "report": report.model_dump(mode="json"),
        "target": short_name(report.servers[0].model.name),
        "tables": {
            name: table._asdict() | {"title": TITLES[name]} for name, table in server_tables(report).items()
        },
        "plot": server_batches(report.batches, labels)
        if any(row.speedup for row in report.batches)
        else None,
        "facts": _facts(report),
    }
    with suppress(DraftscopeError):  # the advice already says what is missing
        view["prices"] = prices_of_report(report).model_dump(mode="json")
    return view


def server_tables(report: ServerReport) -> dict[str, TextTable]:
    labels = [server_label(report, number) for number in range(len(report.servers))]
    advised = [one.info.url == (report.advice and report.advice.draft) for one in report.servers]
    servers = [
        [
            labels[row.server],
            _figure(tokens_per_pass(report.runs(row.server))),
            _accepted(report.runs(row.server)),
            f"{row.tokens_per_second:,.1f}",
            gain(row.speedup, row.interval),
        ]
        for row in report.results
    ]
    batches, groups = defaultdict(list), defaultdict(list)
    for row in report.batches:
        speedup = f" · {gain(row.speedup, row.interval)}" if row.speedup else ""
        batches[str(row.requests)].append(f"{row.tokens_per_second:,.1f}{speedup}")
    for prompt in report.prompts if any(prompt.category for prompt in report.prompts) else []:
        groups[prompt.category or "no category"].append(prompt)
    drafting = [number for number in range(len(labels)) if number != report.baseline]
    categories = [
        [
            name,
            f"{len(prompts):,}",
            *(
                f"{_figure(tokens_per_pass([one.runs[n] for one in prompts]))} · "
                + gain(result_over(report, prompts, n).speedup)
                for n in drafting
            ),
        ]
        for name, prompts in groups.items()
    ]
    headings = ["server", "tokens a pass", "guesses accepted", "tokens a second", "speed-up"]
    return {
        "servers": TextTable(headings, servers, advised.index(True) if any(advised) else None),
        "batches": TextTable(["requests", *labels], [[name, *cells] for name, cells in batches.items()]),
        "categories": TextTable(["category", "prompts", *(labels[n] for n in drafting)], categories),
    }


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _accepted(runs: list[ServedRun]) -> str:
    drafted = sum(run.drafted or 0 for run in runs)
    return f"{sum(run.accepted or 0 for run in runs) / drafted:.0%}" if drafted else "–"


def _facts(report: ServerReport) -> list[list[str]]:
    servers = [
        [
            "Server",
            "; ".join(
                filter(None, [info.url, f"{info.engine} {info.version or ''}".strip(), model, info.method])
            ),
        ]
        for info, model in ((one.info, one.model.name) for one in report.servers)
    ]
    return [
        ["Prompts", count(len(report.prompts), "prompt")],
        *settings_facts(report.settings),
        *servers,
        ["Date", report.date],
    ]
