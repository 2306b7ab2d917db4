"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import DraftscopeError
from ..trace.reading import read_text

Target = Annotated[str | None, Option(metavar="MODEL", help="A Hub id or a folder.")]
Prompt = Annotated[str | None, Option(help="The prompt.")]
PromptFile = Annotated[Path | None, Option(help="A text file that holds the prompt.")]
Out = Annotated[Path | None, Option(help="Save the result here as JSON.")]

# Each is named after a field of Settings, which holds the defaults and does the checking.
_SETTINGS: dict[str, tuple[type, str]] = {
    "max_new_tokens": (int, "The most tokens to generate (64)."),
    "raw": (bool, "Skip the chat template."),
    "system": (str, "A system message."),
    "temperature": (float, "0 is greedy (the default); above 0 samples."),
    "top_k": (int, "Sample from the k likeliest tokens; 0 is all."),
    "top_p": (float, "Sample from the likeliest tokens that add up to this."),
    "repetition_penalty": (float, "Above 1 discourages repeats."),
    "seed": (int, "Makes sampling repeatable."),
    "device": (str, "auto, cpu, mps, cuda or cuda:N."),
    "dtype": (str, "auto, float32, float16 or bfloat16."),
    "kernel": (str, "auto, or stock for PyTorch's own layers."),
    "draft_argmax": (bool, "Draft by argmax while the target samples."),
    "draft_length": (str, "A number, or auto (the default)."),
    "min_confidence": (float, "Stop drafting after a token less likely than this."),
}


def with_settings(*, without: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the settings' flags. It receives their values as its `**settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        flags = [_flag(name) for name in _SETTINGS if name not in without]

        @wraps(command)
        def flagged(**values: Any) -> None:
            command(**values)

        flagged.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
        return flagged

    return decorate


def _flag(name: str) -> inspect.Parameter:
    kind, help_text = _SETTINGS[name]
    annotation = Annotated[kind | None, Option(f"--{name.replace('_', '-')}", help=help_text)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def prompt_text(prompt: str | None, file: Path | None) -> str | None:
    if file is None:
        return prompt
    if prompt is not None:
        raise DraftscopeError("Give either --prompt or --prompt-file, not both.")
    text = read_text(file).rstrip("\n")  # editors add the last newline; it is not part of the prompt
    if not text:
        raise DraftscopeError(f"{file} is empty. Write the prompt in it.")
    return text
