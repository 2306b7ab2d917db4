"""The rows that say what ran, and where."""

from typing import Any

from ..trace.records import Environment, ModelInfo
from ..trace.settings import Settings
from ..trace.words import setting_text

View = dict[str, Any]  # all that the browser draws, worked out here so that it only has to lay it out


def model_facts(info: ModelInfo) -> str:
    revision = f" at {info.revision[:8]}" if info.revision else ""
    size = f"{info.parameters / 1e6:,.0f}M parameters"
    return f"{info.name}{revision}; {size}; {info.kernel} kernel on {info.device}; {info.precision}"


def environment_facts(environment: Environment) -> list[list[str]]:
    software = ", ".join(f"{name} {number}" for name, number in environment.versions.items())
    return [["Hardware", environment.hardware], ["Software", software], ["Date", environment.date]]


def settings_facts(settings: Settings) -> list[list[str]]:
    """Every setting that is not its default."""
    changed = settings.model_dump(exclude_defaults=True)
    return [
        [str(Settings.model_fields[name].title), "on" if value is True else setting_text(value)]
        for name, value in changed.items()
    ]
