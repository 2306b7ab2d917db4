"""A sweep's prompts, from rows with the field names that data sets and request logs use."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import DraftscopeError

# Where a row has several of one kind, the first here wins.
PROMPT_FIELDS = ("messages", "conversations", "turns", "prompt", "instruction", "question", "text")
_RESPONSE_FIELDS = ("response", "completion", "output")
FIELDS = {*PROMPT_FIELDS, *_RESPONSE_FIELDS, "category", "system", "input", "context"}
WANTED = "prompt, text, question, instruction, turns or messages"

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_TOOL_FIELDS = ("tool_calls", "tool_call_id", "name")
# These steer `apply_chat_template` itself. One of them would let a file bring its own template to run.
_RESERVED = re.compile(
    r"self|conversations?|messages|chat_template|tokenize|add_generation_prompt|continue_final_message"
    r"|padding|truncation|max_length|tokenizer_kwargs|return_\w+"
)


class Prompt(NamedTuple):
    messages: list[dict[str, Any]]
    category: str | None = None
    response: str | None = None  # logged
    template_options: Mapping[str, Any] = {}
    refused: str | None = None  # why it is to be skipped

    @property
    def text(self) -> str:
        return str(self.messages[-1]["content"])


class Prompts(NamedTuple):
    items: list[Prompt]
    notes: list[str]  # what was left out in reading them


def field_name(name: object) -> str:
    return str(name).strip().strip("\ufeff\u200b").casefold()


def check_template_options(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise DraftscopeError("Template options must be names with values, such as enable_thinking=false.")
    for name in options:
        if not (isinstance(name, str) and name.isidentifier()) or _RESERVED.fullmatch(name):
            raise DraftscopeError(
                f"{str(name)[:40]!r} cannot be a template option. Use one that the model's template reads, "
                "such as enable_thinking."
            )
    return dict(options)


def prompts_from(rows: Iterable[tuple[str, object]], source: str) -> Prompts:
    """`rows` pairs each row with its place in `source`, such as "line 3"."""
    items, blank, later_turns = [], [], False
    for place, row in rows:
        try:
            fields = _fields(row)
            prompt = _prompt(fields)
        except DraftscopeError as error:
            raise DraftscopeError(f"{source}, {place}: {error}") from None
        if prompt:
            items.append(prompt)
            later_turns |= isinstance(fields.get("turns"), list) and len(fields["turns"]) > 1
        elif any(_given(value) for value in fields.values()):
            blank.append(place)
    if not items:
        raise DraftscopeError(f"{source} holds no prompts. Give one a line, or a field named {WANTED}.")
    notes = [f"Rows with an empty prompt were left out: {len(blank)}, from {blank[0]}."] if blank else []
    if later_turns:
        notes.append("Only the first of each row's turns was used: the later ones follow an answer.")
    return Prompts(items, notes)


def _given(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})


def _fields(row: object) -> dict[str, Any]:
    try:
        json.dumps(row, ensure_ascii=False).encode()  # JSON can spell half a character; text cannot
    except (TypeError, ValueError, RecursionError):
        raise DraftscopeError("it holds something that is not text. Mend or remove it.") from None
    if isinstance(row, list):
        return {"messages": row}
    if not isinstance(row, dict):
        return {"prompt": row}
    body = row.get("body")  # a batch request
    fields = {field_name(name): value for name, value in (body if isinstance(body, dict) else row).items()}
    if fields and not fields.keys() & PROMPT_FIELDS:
        found = ", ".join(repr(name[:30]) for name in list(fields)[:8])
        raise DraftscopeError(f"it has {found} and no prompt. Name the field {WANTED}.")
    return fields


def _text(value: object, name: str) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) and "text" in part for part in value):
        value = "".join(str(part["text"]) for part in value)  # content in parts
    if isinstance(value, bool | list | dict):
        raise DraftscopeError(f"its {name} is not text. Draftscope runs text prompts only.")
    return "" if value is None else str(value).replace("\r\n", "\n")


def _prompt(fields: dict[str, Any]) -> Prompt | None:
    name = next((name for name in PROMPT_FIELDS if _given(fields.get(name))), None)
    if name is None:
        return None
    messages = _messages(fields, name)
    response = next((fields[name] for name in _RESPONSE_FIELDS if _given(fields.get(name))), None)
    if messages[-1]["role"] == "assistant":
        response = messages.pop()["content"]
    if not messages or messages[-1]["role"] in ("system", "assistant"):
        raise DraftscopeError("its messages leave nothing to answer. End them with the user's.")
    if not _given(messages[-1]["content"]):
        return None
    if _given(fields.get("system")) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(fields["system"], "system message")})
    options = check_template_options(fields.get("chat_template_kwargs") or {})
    if isinstance(fields.get("tools"), list) and fields["tools"]:
        options["tools"] = fields["tools"]
    category = _text(fields.get("category"), "category").strip()
    return Prompt(messages, category or None, _response(response) or None, options)


def _response(value: Any) -> str:
    """Text, a message, or a whole chat completion as an API returned it."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and isinstance(value.get("choices"), list) and value["choices"]:
        value = value["choices"][0]
    for name in ("message", "content", "text"):
        if isinstance(value, dict) and name in value:
            value = value[name]
    return _text(value, "response")


def _messages(fields: dict[str, Any], name: str) -> list[dict[str, Any]]:
    value = fields[name]
    if name in ("messages", "conversations", "turns") and isinstance(value, str):
        value = fields[name] = _unpacked(value, name)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return [_message(item) for item in value]
    if name in ("messages", "conversations"):
        raise DraftscopeError(f"its {name} must be a list of objects, each with a role and a content.")
    if name == "turns" and isinstance(value, list):
        value = value[0] if value else None
    extras = ("input", "context") if name in ("instruction", "question") else ()
    parts = [_text(value, name), *(_text(fields.get(extra), extra) for extra in extras)]
    return [{"role": "user", "content": "\n\n".join(filter(_given, parts))}]


def _unpacked(cell: str, name: str) -> object:
    """A table holds a list as JSON in one cell."""
    if not cell.lstrip().startswith("["):
        return cell
    try:
        value = json.loads(cell)
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise DraftscopeError(f"its {name} are not valid JSON. Write the list with double quotes.") from None
    return value


def _message(item: dict[str, Any]) -> dict[str, Any]:
    fields = {field_name(name): value for name, value in item.items()}
    role = fields.get("role", fields.get("from"))
    if not isinstance(role, str) or not fields.keys() & {"content", "value", "tool_calls"}:
        raise DraftscopeError("a message lacks its role or its content. Give it both.")
    return {
        "role": _ROLES.get(field_name(role), field_name(role)),
        "content": _text(fields.get("content", fields.get("value")), "content"),
        **{name: fields[name] for name in _TOOL_FIELDS if fields.get(name)},
    }
