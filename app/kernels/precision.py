"""The types in which a model's weights are held and multiplied."""

from typing import NamedTuple, Self

import torch


class Precision(NamedTuple):
    weights: str  # a dtype's name, "int8" or "quantised". In what is asked for, either may be "auto"
    arithmetic: str

    @classmethod
    def of(cls, dtype: torch.dtype) -> Self:
        return cls(*[str(dtype).removeprefix("torch.")] * 2)

    @classmethod
    def compiled(cls, weights: torch.dtype) -> Self:
        """The CPU's kernels widen each weight as they read it, or multiply int8 ones in integers."""
        return cls(cls.of(weights).weights, "int16" if weights == torch.int8 else "float32")

    @property
    def int8(self) -> bool:
        return self.weights == "int8"

    def __str__(self) -> str:
        if self.weights == self.arithmetic:
            return self.weights
        return f"{self.weights} weights, {self.arithmetic} {'activations' if self.int8 else 'arithmetic'}"
