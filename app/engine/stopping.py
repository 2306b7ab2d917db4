"""Stop strings: the output ends with the token that completes one."""

from collections.abc import Callable, Sequence


class StopStrings:
    """Matches bytes, so a string may span tokens, and a token may end inside one of its characters."""

    def __init__(self, strings: Sequence[str] = (), spelling: Callable[[int], bytes] = bytes) -> None:
        self._strings, self._spelling = [string.encode() for string in strings], spelling
        self._longest = max(map(len, self._strings), default=0)

    def reached(self, output: Sequence[int]) -> bool:
        """Whether a string ends within the last token of `output`. The prompt is no part of a match."""
        if not (self._strings and output):
            return False
        before, start = b"", len(output) - 1
        while start and len(before) < self._longest:
            start -= 1
            before = self._spelling(output[start]) + before
        tail = before + self._spelling(output[-1])
        return any(string in tail[max(0, len(before) - len(string) + 1) :] for string in self._strings)

    def cut(self, output: list[int]) -> list[int]:
        """A known output, up to where a run would have ended it."""
        ends = (n for n in range(1, len(output) + 1) if self._strings and self.reached(output[:n]))
        return output[: next(ends, None)]
