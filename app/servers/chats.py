"""A chat in the shape that servers take, which is OpenAI's."""

import json
from collections.abc import Mapping
from typing import Any

from ..prompts.chat import Chat


def chat_request(chat: Chat) -> dict[str, Any]:
    options = dict(chat.template_options)
    tools = options.pop("tools", None)
    request = {"messages": list(map(_message, chat.messages)), "chat_template_kwargs": options}
    return request | ({"tools": tools} if tools else {})


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    calls = message.get("tool_calls")
    if not isinstance(calls, list):
        return dict(message)
    return {**message, "tool_calls": [_call(call, number) for number, call in enumerate(calls)]}


def _call(call: Any, number: int) -> Any:
    """Templates take a call's arguments as an object. Servers want them as JSON text, and want an id."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return call  # the server will say what is wrong with it
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    named = {"name": function.get("name"), "arguments": text}
    return {"id": call.get("id") or f"call{number:05}", "type": "function", "function": named}
