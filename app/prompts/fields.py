"""The names that data sets and request logs give to a row's fields and a chat's speakers."""

import re
from typing import Any

# Where a row has several of one kind, the first here wins.
CHAT_FIELDS = ("messages", "conversations", "turns")
PROMPT_FIELDS = (*CHAT_FIELDS, "prompt", "instruction", "question", "text")
RESPONSE_FIELDS = ("response", "completion", "output")
SYSTEM_FIELDS = ("system", "system_prompt", "system_message")
ADDED_FIELDS = ("input", "context")
FIELDS = {*PROMPT_FIELDS, *RESPONSE_FIELDS, *SYSTEM_FIELDS, *ADDED_FIELDS, "category"}
WANTED = "prompt, text, question, instruction, turns or messages"

# These cannot change a prompt, so no note names them. A data frame's index column has no name.
BOOKKEEPING = re.compile(r"|(.*_)?(id|idx|index)|uuid|timestamp|created(_at)?|method|url|stream")

ID = re.compile(r"(.*_)?id|uuid")
OWN_IDS = ("id", "custom_id", "request_id", "question_id", "prompt_id")  # before those of a user or a session

_SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"),
    "tool": ("tool", "function", "observation", "ipython"),
}


def field_name(name: object) -> str:
    return str(name).strip().strip("\ufeff\u200b").casefold()


def as_fields(row: object) -> dict[str, Any]:
    if isinstance(row, dict):
        return {field_name(name): value for name, value in row.items()}
    return {"messages" if isinstance(row, list) else "prompt": row}


def role_of(speaker: str) -> str | None:
    return next((role for role, names in _SPEAKERS.items() if field_name(speaker) in names), None)
