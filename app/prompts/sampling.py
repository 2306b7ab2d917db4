"""A random sample of a file's prompts, which `--sample` asks for."""

import random
from typing import NamedTuple


class Sample(NamedTuple):
    size: int
    seed: int = 0

    def places(self, prompts: int) -> set[int]:
        return set(random.Random(self.seed).sample(range(prompts), self.size))
