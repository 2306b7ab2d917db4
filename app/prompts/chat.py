"""What a model is asked, before any template."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Chat(NamedTuple):
    messages: Sequence[Mapping[str, Any]]
    template_options: Mapping[str, Any] = {}

    def with_system(self, system: str | None) -> "Chat":
        """With `system` first, unless it has a system message of its own."""
        if not system or self.messages[0]["role"] == "system":
            return self
        return self._replace(messages=[{"role": "system", "content": system}, *self.messages])


def user_says(text: str) -> Chat:
    return Chat([{"role": "user", "content": text}])
