"""Which model, and how it runs. Names and descriptions are made from this, and never read back."""

from typing import NamedTuple, Self

import torch

from ..kernels.precision import Precision
from ..trace.records import ModelInfo
from ..trace.settings import Settings
from .devices import choose_device
from .hub import clean_name


class ModelSpec(NamedTuple):
    """The pool keeps a model under the spec that asked for it. The model's own says what it became."""

    source: str
    precision: Precision
    device: torch.device
    kernel: str
    revision: str | None = None

    @classmethod
    def asked(cls, name: str, settings: Settings, *, draft: bool = False) -> Self:
        """Only a draft is int8, and only where a compiled kernel can run: else it would be loaded twice."""
        device = choose_device(settings.device)
        compiled = (
            device.type == "cpu" and settings.kernel != "stock" and settings.dtype in ("auto", "float32")
        )
        weights = "int8" if draft and compiled and settings.draft_weights == "int8" else "auto"
        return cls(clean_name(name), Precision(weights, settings.dtype), device, settings.kernel)

    def info(self, parameters: int, weight_bytes: int, device: str) -> ModelInfo:
        return ModelInfo(
            name=self.source,
            revision=self.revision,
            parameters=parameters,
            weight_bytes=weight_bytes,
            device=device,
            kernel=self.kernel,
            precision=str(self.precision),
        )
