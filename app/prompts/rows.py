"""A sweep's prompts, from rows with the field names that data sets and request logs use."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import isnan
from numbers import Number
from typing import Any, NamedTuple

from ..errors import DraftscopeError
from ..trace.words import count
from .fields import (
    ADDED_FIELDS,
    BOOKKEEPING,
    CHAT_FIELDS,
    ID_FIELDS,
    PROMPT_FIELDS,
    RESPONSE_FIELDS,
    SYSTEM_FIELDS,
    TOOL_FIELDS,
    WANTED,
    as_fields,
    field_name,
    role_like,
    role_of,
)
from .options import check_template_options, nests_too_deeply
from .row_settings import SETTING_OF, own_setting
from .sampling import Sample

# A row's place in its file, such as "line 3", and the row, or the error that kept it from being read.
Row = tuple[str, object]

_MOST_REASONS = 5  # for skipped rows; each is a note
_MOST_REMARKS = 15
_EMPTY = "An empty prompt was left out"


class Prompt(NamedTuple):
    messages: list[dict[str, Any]]
    category: str | None = None
    response: str | None = None  # logged
    template_options: Mapping[str, Any] = {}
    refused: str | None = None  # why it is to be skipped
    settings: Mapping[str, Any] = {}  # its own
    tool_calls: Sequence[Any] = ()  # logged, after the response
    id: str | None = None

    @property
    def text(self) -> str:
        return str(self.messages[-1]["content"])


class Prompts(NamedTuple):
    items: list[Prompt]
    notes: list[str]  # what was left out in reading them


@dataclass
class _Places:
    """Where a note applies."""

    first: str = ""
    rows: int = 0

    def add(self, first: str, rows: int = 1) -> None:
        self.first, self.rows = self.first or first, self.rows + rows

    def __str__(self) -> str:
        return self.first if self.rows == 1 else f"{count(self.rows, 'row')}, from {self.first}"


class _Omissions:
    """What reading left out: rows, parts of rows, and fields."""

    def __init__(self) -> None:
        self._skipped: dict[str, _Places] = defaultdict(_Places)
        self._remarks: dict[str, _Places] = defaultdict(_Places)
        self._unused: dict[str, None] = {}

    def read(self, place: str, row: object) -> Prompt | None:
        try:
            reader = _RowReader(row)
            prompt = reader.prompt()
        except DraftscopeError as error:
            self._skipped[str(error)].add(place)
            return None
        self._unused |= dict.fromkeys(reader.unused() if prompt else [])
        for remark in dict.fromkeys(reader.remarks):
            self._remarks[remark].add(place)
        return prompt

    def why_no_prompts(self, source: str) -> str:
        for reason, places in self._skipped.items():
            return f"{source}, {places.first}: {reason}" if places.first else f"{source}: {reason}"
        if _EMPTY in self._remarks:
            return f"{source} has nothing to answer: what the user says is empty. Write the prompt there."
        return f"{source} holds no prompts. Give one a line, or a field named {WANTED}."

    def notes(self) -> list[str]:
        reasons, others = list(self._skipped.items()), _Places()
        notes = [f"Skipped {places}: {reason}" for reason, places in reasons[:_MOST_REASONS]]
        for _, places in reasons[_MOST_REASONS:]:
            others.add(places.first, places.rows)
        if others.rows:
            notes.append(f"Skipped {others} for other reasons.")
        remarks = list(self._remarks.items())
        notes += [f"{remark}: {at}." if at.first else f"{remark}." for remark, at in remarks[:_MOST_REMARKS]]
        if remarks[_MOST_REMARKS:]:
            notes.append(f"There are {len(remarks) - _MOST_REMARKS:,} more remarks like these.")
        if self._unused:
            notes.append(f"These fields were not used: {_listed(list(self._unused))}.")
        return notes


def prompts_from(rows: Iterable[Row], source: str, sample: Sample | None = None) -> Prompts:
    """From rows that are in memory."""
    listed = list(rows)
    return read_rows(lambda: listed, source, sample)


def read_rows(rows: Callable[[], Iterable[Row]], source: str, sample: Sample | None = None) -> Prompts:
    """An odd row is skipped. The notes name it, and every field that was not used, but quote no prompt.

    For a sample, `rows` is called twice: to count the prompts, and to keep those that were drawn.
    """
    omissions, items, usable = _Omissions(), list[Prompt](), bytearray()
    for place, row in rows():
        prompt = omissions.read(place, row)
        usable.append(prompt is not None)
        if prompt and not (sample and len(items) == sample.size):
            items.append(prompt)
    if not items:
        raise DraftscopeError(omissions.why_no_prompts(source))
    notes, total = omissions.notes(), sum(usable)
    if sample and sample.size < total:
        drawn = sample.places(total)
        chosen = (row for number, row in enumerate(compress(rows(), usable)) if number in drawn)
        items = [prompt for place, row in chosen if (prompt := omissions.read(place, row))]
        notes.append(f"These prompts are a random sample of {sample.size:,} from {total:,}.")
    return Prompts(items, notes)


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20]) + (" and more" if names[20:] else "")


def _given(value: object) -> bool:
    if isinstance(value, str | list | dict):
        return bool(value.strip() if isinstance(value, str) else value)
    return value is not None and not (isinstance(value, float) and isnan(value))  # a data frame's empty cell


def _text(value: object, name: str) -> str:
    if isinstance(value, list) and all(
        isinstance(part, dict) and part.get("text") is not None for part in value
    ):
        value = "\n".join(str(part["text"]) for part in value)  # content in parts
    if isinstance(value, bool) or not isinstance(value, str | Number | None):
        raise DraftscopeError(f"its {name} is not text. Draftscope runs text prompts only.")
    return str(value).replace("\r\n", "\n") if isinstance(value, str) or _given(value) else ""


def _unpacked(value: object, name: str) -> object:
    """A table holds a list or an object as JSON in one cell."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise DraftscopeError(f"its {name} are not valid JSON. Write them with double quotes.") from None


class _RowReader:
    """Takes each field out of a row as it is used, so that what is left can be named."""

    def __init__(self, row: object) -> None:
        if isinstance(row, DraftscopeError):
            raise row
        fields = as_fields(row)
        if isinstance(fields.get("body"), dict):  # a batch request
            fields |= as_fields(fields.pop("body"))
        self._fields = {name: value for name, value in fields.items() if _given(value)}
        if self._fields and not fields.keys() & PROMPT_FIELDS:
            raise DraftscopeError(
                f"it has {_listed(list(fields)[:8])} and no prompt. Name the field {WANTED}."
            )
        if self._fields and isinstance(stop := fields.get("stop"), str) and stop:
            self._fields["stop"] = stop  # a line end is blank, but is a common stop string
        self._left_in_messages: list[str] = []
        self._tool_calls: Sequence[Any] = ()
        self.remarks: list[str] = []

    def unused(self) -> list[str]:
        names = [*self._fields, *self._left_in_messages]
        return [name for name in names if not BOOKKEEPING.fullmatch(name)]

    def prompt(self) -> Prompt | None:
        if not self._fields:
            return None
        name = self._first(PROMPT_FIELDS)
        messages = self._messages(name) if name else [{"role": "user", "content": ""}]
        response = self._response(messages.pop() if messages[-1]["role"] == "assistant" else None)
        if not messages or messages[-1]["role"] not in ("user", "tool"):
            raise DraftscopeError("its messages leave nothing to answer. End them with the user's.")
        if not _given(messages[-1]["content"]):
            self.remarks = [_EMPTY]
            return None
        if messages[0]["role"] != "system" and (name := self._first(SYSTEM_FIELDS)):
            messages.insert(0, {"role": "system", "content": _text(self._fields.pop(name), "system message")})
        category = None
        if isinstance(self._fields.get("category"), str | Number):
            category = str(self._fields.pop("category")).strip()
        prompt = Prompt(
            messages,
            category,
            response,
            self._template_options(),
            None,
            self._settings(),
            self._tool_calls,
            self._id(),
        )
        calls = [message.get(name) for message in messages for name in TOOL_FIELDS]
        if nests_too_deeply([prompt.template_options, prompt.tool_calls, *calls]):
            raise DraftscopeError("its tools or tool calls are nested too deeply. Flatten or remove them.")
        try:
            # JSON can spell half a character; text cannot.
            json.dumps(prompt, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError):
            raise DraftscopeError("it holds something that is not text. Mend or remove it.") from None
        return prompt

    def _id(self) -> str | None:
        ids = (self._fields.get(name) for name in ID_FIELDS)
        # A data frame turns a column of ids into floats if one is missing.
        ids = (int(one) if isinstance(one, float) and one.is_integer() else one for one in ids)
        return next((str(one)[:80] for one in ids if isinstance(one, str | int)), None)

    def _first(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self._fields), None)

    def _messages(self, name: str) -> list[dict[str, Any]]:
        value = self._fields.pop(name)
        if name in CHAT_FIELDS:
            value = _unpacked(value, name)
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            return self._chat(value)
        if name in ("messages", "conversations"):
            raise DraftscopeError(f"its {name} must be a list of objects, each with a role and a content.")
        if name == "turns" and isinstance(value, list):
            if value[1:]:
                self.remarks.append(
                    "Only the first of a row's turns was used, as the later ones follow an answer"
                )
            value = value[0] if value else None
        parts = [_text(value, name)]
        for added in filter(self._fields.__contains__, ADDED_FIELDS):
            text = self._fields[added]
            # Data sets often keep the parts beside a prompt that was assembled from them.
            assembled = name in ("prompt", "text") and str(text) in parts[0]
            if isinstance(text, str | Number) and not assembled:
                parts.append(_text(self._fields.pop(added), added))
        return [{"role": "user", "content": "\n\n".join(filter(_given, parts))}]

    def _chat(self, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        for fields in map(as_fields, items):
            speaker = fields.pop("role", None) or fields.pop("from", None)
            if not isinstance(speaker, str) or not fields.keys() & {"content", "value", "tool_calls"}:
                raise DraftscopeError("a message lacks its role or its content. Give it both.")
            answers = bool(messages) and messages[-1]["role"] == "user"
            role = role_of(speaker) or self._odd_role(speaker, answers, last=len(messages) + 1 == len(items))
            content = _text(fields.pop("content" if "content" in fields else "value", None), "content")
            tools = {name: fields.pop(name) for name in TOOL_FIELDS if _given(fields.get(name))}
            messages.append({"role": role, "content": content, **tools})
            self._left_in_messages += [name for name, value in fields.items() if _given(value)]
        return messages

    def _odd_role(self, speaker: str, answers_user: bool, *, last: bool) -> str:
        like, named = role_like(speaker), repr(speaker[:30])
        if answers_user and like in (None, "assistant"):
            self.remarks.append(f"The speaker {named} answers the user, and was taken for the assistant")
            return "assistant"
        if like or last:
            raise DraftscopeError(
                f"a message has the role {named}, which is not system, user, assistant or tool. "
                f"Did you mean {like or 'user'}?"
            )
        self.remarks.append(f"The role {named} is not a usual one, and was left to the chat template")
        return field_name(speaker)

    def _response(self, last_message: Any) -> str | None:
        """From text, a message, or a whole chat completion as an API returned it."""
        name = None if last_message else self._first(RESPONSE_FIELDS)
        value = self._fields[name] if name else last_message
        for key in ("body", "choices", "message", "content", "text"):
            if isinstance(value, list) and value and (key == "message" or len(value) == 1):
                value = value[0]
            if isinstance(value, dict):
                if isinstance(calls := value.get("tool_calls"), list) and calls:
                    self._tool_calls, value = calls, {"content": None} | value
                elif _given(calls):
                    self.remarks.append("A logged tool call that is not in a list was not replayed")
                value = value.get(key, value)
        try:
            text = _text(value, "response")
        except DraftscopeError:
            return None  # the prompt can still run, and the field is named as unused
        self._fields.pop(name or "", None)
        return text or None

    def _settings(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for name in filter(self._fields.__contains__, SETTING_OF):
            try:
                own |= own_setting(name, self._fields.pop(name))
            except DraftscopeError as error:
                self.remarks.append(f"A prompt's own {name} was not used. {str(error).rstrip('.')}")
        if self._fields.get("frequency_penalty") in (0, "0"):
            del self._fields["frequency_penalty"]
        return own

    def _template_options(self) -> dict[str, Any]:
        name = "chat_template_kwargs"
        options = check_template_options(_unpacked(self._fields.pop(name, {}), name))
        if isinstance(tools := _unpacked(self._fields.get("tools"), "tools"), list):
            del self._fields["tools"]
            options |= {"tools": tools} if tools else {}
        return options
