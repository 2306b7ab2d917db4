"""Counts and names as people read them."""

from pathlib import PurePosixPath


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def short_name(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name or name
