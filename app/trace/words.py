"""Counts, names and speed-ups as people read them."""

import json
from pathlib import PurePosixPath

from .steadiness import Interval


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def setting_text(value: object) -> str:
    """Stop strings are quoted, so that their spaces and line ends show."""
    if isinstance(value, tuple):
        return ", ".join(json.dumps(string, ensure_ascii=False) for string in value) or "none"
    return str(value)


def short_name(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name or name


def gain(speedup: float | None, interval: Interval | None = None) -> str:
    if speedup is None:
        return "–"
    return f"{speedup:.2f}×" + (f" ({interval[0]:.2f}–{interval[1]:.2f})" if interval else "")
