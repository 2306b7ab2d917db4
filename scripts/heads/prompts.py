"""Makes the training prompts from the grammar in prompts.toml."""

import random
import re
import tomllib
from pathlib import Path

_FILE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
HELD_OUT: list[str] = _FILE["held_out"]


def training_prompts(count: int) -> list[str]:
    """Distinct prompts. A longer list begins with the shorter one."""
    chance = random.Random(0)

    def expand(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda slot: expand(chance.choice(_FILE["grammar"][slot[1]])), text)

    found: dict[str, None] = {}
    while len(found) < count:
        found[expand("{prompt}")] = None
    return list(found)
