"""Text for a terminal. It goes in as `Text`, so nothing in it is read as markup."""

import unicodedata

from rich.text import Text


def plain(text: str, style: str = "") -> Text:
    """Text with its control characters spelled out, so that a model cannot drive the terminal."""
    safe = (c if c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cs") else repr(c)[1:-1] for c in text)
    return Text("".join(safe), style=style)


def token_text(label: str, style: str = "") -> Text:
    """Spaces and line ends are part of a token, so they are drawn."""
    return plain(label.translate(str.maketrans(" \n\t", "·↵⇥")), style)
