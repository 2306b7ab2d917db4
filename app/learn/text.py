"""Reads the lesson's Markdown. Prose becomes a tree of tags and text, so that no token is ever markup."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ..paths import ASSETS

Prose = list[Any]  # each item is text, or [tag, *items]

BLANK = re.compile(r"\[\[([\w.]+)\]\]")
_CHOICE = re.compile(r"^- \[([ x])\] (.+)$", re.MULTILINE)
_MARKDOWN = MarkdownIt("zero").enable(["emphasis", "backticks", "list", "newline"])


class Step(NamedTuple):
    figure: str  # the file's name without its number
    title: str
    parts: dict[str, Prose]  # "lead", then each section by its heading in lower case
    choices: list[tuple[str, bool]]
    math: str  # Markdown with LaTeX, for Gradio to typeset


def steps(facts: Mapping[str, str]) -> list[Step]:
    return [
        read_step(file.stem.partition("-")[2], file.read_text(encoding="utf-8"), facts)
        for file in sorted((ASSETS / "learn" / "steps").glob("*.md"))
    ]


def read_step(figure: str, text: str, facts: Mapping[str, str]) -> Step:
    title, _, body = text.removeprefix("# ").partition("\n")
    lead, *rest = re.split(r"^## (.+)\n", body, flags=re.MULTILINE)
    sections = {"lead": lead} | dict(zip(map(str.lower, rest[::2]), rest[1::2], strict=True))
    math = _filled(sections.pop("math", ""), facts).strip()
    choices = [(_filled(words, facts), mark == "x") for mark, words in _CHOICE.findall(body)]
    parts = {
        name: _prose(SyntaxTreeNode(_MARKDOWN.parse(_CHOICE.sub("", source))), facts)
        for name, source in sections.items()
    }
    return Step(figure, title, parts, choices, math)


def _filled(text: str, facts: Mapping[str, str]) -> str:
    return BLANK.sub(lambda blank: facts[blank[1]], text)


def _prose(node: SyntaxTreeNode, facts: Mapping[str, str]) -> Prose:
    """Blanks are filled after parsing."""
    if node.type in ("text", "softbreak"):
        return [_filled(node.content, facts) if node.type == "text" else " "]
    if node.type == "code_inline":
        return [["code", _filled(node.content, facts)]]
    inside = [item for child in node.children for item in _prose(child, facts)]
    return inside if node.type in ("root", "inline") or node.hidden else [[node.tag, *inside]]
