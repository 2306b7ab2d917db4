"""Says why a typed value was refused and what would do, in place of the validator's own words."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

_KINDS = {
    "missing": "is missing",
    "string_type": "should be text",
    "string_unicode": "holds a broken character. Type it again",
    "string_too_short": "is empty. Type something",
    "bool_type": "should be true or false",
    "bool_parsing": "should be true or false",
    "int_type": "should be a whole number",
    "int_parsing": "should be a whole number",
    "int_from_float": "should be a whole number",
    "int_parsing_size": "has too many digits",
    "float_type": "should be a number, such as 0.5",
    "float_parsing": "should be a number, such as 0.5",
    "finite_number": "should be a finite number",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "dict_type": "should be names with values",
    "recursion_loop": "is nested too deeply",
}


def did_you_mean(typed: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append, or nothing if no choice is near."""
    close = get_close_matches(typed.strip().lower()[:80], list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def in_plain_words(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as the rest of a sentence that begins with the setting's title."""
    kind, given, context = problem["type"], problem["input"], problem.get("ctx", {})
    if kind == "greater_than_equal":
        return f"should be at least {_number(context['ge'])}."
    if kind == "less_than_equal":
        return f"should be at most {_number(context['le'])}."
    if kind == "less_than" and isinstance(context["lt"], int):
        return f"should be at most {_number(context['lt'] - 1)}."
    if kind == "less_than":
        return f"should be below {_number(context['lt'])}."
    if kind == "greater_than":
        return f"should be above {_number(context['gt'])}."
    if kind == "literal_error":
        choices = re.findall("'([^']*)'", context["expected"])
        return f"should be {context['expected']}.{did_you_mean(str(given), choices)}"
    reason = _KINDS.get(kind) or problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if kind in ("int_parsing", "int_from_float"):
        with suppress(ValueError, OverflowError):
            reason += f", such as {round(float(given))}"
    return reason if reason.endswith((".", "?")) else f"{reason}."


def _number(value: float) -> str:
    return str(int(value)) if value == math.floor(value) else f"{value:g}"
