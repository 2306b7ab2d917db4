"""A run's tracks and verdict for a terminal."""

import re
from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from ..prompts.chat import chat_summary
from ..terminal.text import plain, token_text
from ..trace.records import Round, Trace
from ..trace.words import count
from ..viewer.facts import request_facts
from .verdict import closing_sum, pair_name, rule, timing_line, verdict

_STYLES = {
    "accepted": ("✓", "green"),
    "rejected": ("✗", "red"),
    "discarded": ("~", "dim"),
    "correction": ("↳", "bold blue"),
    "bonus": ("+", "bold magenta"),
    "plain": (" ", ""),
}
_TONES = {"faster": "bold green", "slower": "bold red"}
_FRAGMENT = re.compile(r"<0x[89A-F][0-9A-F]>$")
LEGEND = "✓ accepted  ✗ rejected  │ the cut  ~ discarded  ↳ correction  + bonus"


def heading(trace: Trace) -> RenderableType:
    where = f"{trace.environment.hardware}; {trace.target.kernel} kernel, {trace.target.precision}"
    return Group(
        plain(pair_name(trace), "bold"),
        plain(where, "dim"),
        *request_lines(trace),
        plain(rule(trace.settings)),
        Text(LEGEND),
    )


def request_lines(trace: Trace) -> list[Text]:
    """How the prompt was read, and every setting that is not a default."""
    chat = trace.chat and chat_summary(trace.chat)
    settings = "; ".join(f"{name}: {value}" for name, value in request_facts(trace))
    return [plain(line, "dim") for line in (chat and f"{chat}.", settings) if line]


def track(number: int, round_: Round, labels: Mapping[int, str], width: int) -> RenderableType:
    """The draft's row above the target's, wrapped to `width`."""
    title = f"\nRound {number}  +{count(len(round_.emitted_ids), 'token')}  {round_.seconds * 1000:.0f} ms"
    lines = [Text(title, style="bold")]
    for i in range(len(round_.target_ids)):
        cells = [_cell(*shown, labels) if shown else Text() for shown in _column(round_, i)]
        size = max(cell.cell_len for cell in cells) + 1
        if i == 0 or lines[-1].cell_len + size + 2 > width:
            lines += [Text.assemble(("  draft  ", "yellow")), Text.assemble(("  target ", "blue"))]
        for line, cell in zip(lines[-2:], cells, strict=True):
            cell.pad_right(size - cell.cell_len)
            line.append("│ " if round_.rejected and i == round_.accepted else "", "bold red").append(cell)
    if round_.outside_vocabulary:
        lines.append(Text("  The target's token is outside the head's vocabulary.", style="dim"))
    return Group(*lines)


def _column(round_: Round, i: int) -> tuple[tuple[int, str] | None, tuple[int, str]]:
    """The guess at a position, if there was one, and the target's token, each with its style."""
    state = round_.states[i]
    guess = (
        (round_.draft_ids[i], "rejected" if state == "correction" else state) if i < round_.drafted else None
    )
    own = round_.target_ids[i] if state in ("accepted", "discarded") else round_.emitted_ids[i]
    return guess, (own, "plain" if state == "accepted" else state)


def _cell(token: int, state: str, labels: Mapping[int, str]) -> Text:
    mark, style = _STYLES[state]
    return Text(f"{mark} ", style).append(token_text(labels.get(token, f"<id {token}>")))


def coloured_text(trace: Trace) -> Text:
    text = Text()
    for round_ in trace.rounds:
        for token, piece, state in zip(round_.emitted_ids, round_.pieces, round_.states, strict=False):
            # A special token adds no text, so its name stands in, or two channels would run together.
            label, style = trace.labels.get(token, ""), _STYLES[state][1]
            silent = not piece and label.strip() and not _FRAGMENT.search(label)
            text.append(plain(label, f"{style} reverse") if silent else plain(piece, style))
    return text


def conclusion(trace: Trace) -> RenderableType:
    said, closing = verdict(trace), closing_sum(trace)
    return Group(
        Text("\n").append(coloured_text(trace)).append("\n"),
        Text.assemble((said.headline, _TONES.get(said.tone, "bold")), " ", said.detail),
        *([Text(closing)] if closing else []),
        Text(timing_line(trace), style="dim"),
        *(plain(note, "yellow") for note in said.notes),
    )
