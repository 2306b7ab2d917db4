"""Saved files to test with."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
TRACE = FIXTURES / "trace-1.json"
COMPARISON = FIXTURES / "comparison-1.json"

CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "find", "arguments": '{"id": "A-2"}'}}],
}
CHAT = {
    "messages": [{"role": "user", "content": "Where?"}, CALL, {"role": "tool", "content": "Leeds"}],
    "tools": [{"type": "function", "function": {"name": "find"}}],
}

HOSTILE = (
    '<img src=x onerror=alert(1)> ${1+1} {{7*7}} C:\\users </script><b>x</b> %{x} $& "@view@" \x1b[2J [red]'
)
_NOT_FREE_TEXT = {"kind", "stop_reason", "drafter", "draft_stop", "draft_length", "dtype", "kernel", "device"}


def fields(path=TRACE):
    return json.loads(path.read_text(encoding="utf-8"))


def hostile(value, parent=None):
    """A saved file's fields, still consistent, with HOSTILE in every string that can hold any text."""
    if isinstance(value, list):
        return [hostile(item, parent) for item in value]
    if not isinstance(value, dict):
        return HOSTILE + value if isinstance(value, str) else value
    kept = _NOT_FREE_TEXT - {"kernel", "device"} if parent in ("target", "draft") else _NOT_FREE_TEXT
    made = {name: item if name in kept else hostile(item, name) for name, item in value.items()}
    if "rounds" in made:
        made["text"] = "".join(piece for round_ in made["rounds"] for piece in round_["pieces"])
        made["warnings"] = [HOSTILE]
    return made


def write(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path
