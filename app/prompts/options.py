"""Options for a chat template, as they are typed and as they are checked."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..errors import DraftscopeError

# These steer `apply_chat_template` itself. One of them would let a file bring its own template to run.
_RESERVED = re.compile(
    r"self|conversations?|messages|chat_template|tokenize|add_generation_prompt|continue_final_message"
    r"|padding|truncation|max_length|tokenizer_kwargs|return_\w+"
)
_DEEPEST = 100  # levels of lists and objects. A trace that held many more could not be saved


def nests_too_deeply(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST):
        # By identity, or a Python caller's value that holds itself twice would double at each level.
        level = list({id(one): one for one in level}.values())
        nested = (
            one.values() if isinstance(one, Mapping) else one
            for one in level
            if isinstance(one, Mapping | list | tuple)
        )
        level = [item for items in nested for item in items]
        if not level:
            return False
    return True


def check_template_options(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise DraftscopeError("Template options must be names with values, such as enable_thinking=false.")
    for name in options:
        if not (isinstance(name, str) and name.isidentifier()) or _RESERVED.fullmatch(name):
            raise DraftscopeError(
                f"{str(name)[:40]!r} cannot be a template option. Use one that the model's template reads, "
                "such as enable_thinking."
            )
    if nests_too_deeply(options):
        raise DraftscopeError("A template option's value is nested too deeply. Flatten it.")
    try:
        json.dumps(dict(options), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError):
        raise DraftscopeError(
            "A template option's value must be text, a finite number or other JSON."
        ) from None
    return dict(options)


def template_options_in(assignments: Iterable[str]) -> dict[str, Any]:
    """From NAME=VALUE, where a value that is not JSON is text."""
    options: dict[str, Any] = {}
    for assignment in filter(str.strip, assignments):
        name, sign, value = (part.strip() for part in assignment.partition("="))
        if not sign:
            raise DraftscopeError(f"The template option {name[:40]!r} has no value. Write it as NAME=VALUE.")
        options[name] = value
        with suppress(ValueError, RecursionError):
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


def option_lines(options: Mapping[str, Any]) -> str:
    """What `template_options_in` reads, one a line."""
    return "\n".join(f"{name}={json.dumps(value)}" for name, value in options.items())
