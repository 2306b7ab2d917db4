"""The one error that users are meant to read."""

from pydantic import ValidationError


class DraftscopeError(ValueError):
    """Bad input, or something this machine cannot do. The message names the cause and what to do."""


def first_problem(error: ValidationError) -> str:
    """pydantic's first complaint as one line, such as "top_p: input should be less than 1"."""
    problem = error.errors()[0]
    place = ".".join(str(part)[:40] for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    reason = reason[:1].lower() + reason[1:]
    return f"{place}: {reason}" if place else reason


def first_line(error: BaseException) -> str:
    """The gist of a library's error, which may run to a page. A heading comes with the line under it."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return " ".join(map(str.strip, lines[: 2 if lines[0].endswith(":") else 1]))[:300]
