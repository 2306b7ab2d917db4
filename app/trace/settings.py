"""What a user asks for."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ..errors import DraftscopeError, first_problem

LOOKUP = "lookup"
NO_DRAFT = "none"

# `auto` drafts up to AUTO_LENGTH tokens, and stops once the PRODUCT of their confidences is below
# AUTO_CONFIDENCE: a further guess only pays if all before it pass. `min_confidence` judges each token alone.
AUTO_LENGTH = 5
AUTO_CONFIDENCE = 0.5
LONGEST_DRAFT = 64

_Checked = TypeVar("_Checked", bound=BaseModel)


def checked(kind: type[_Checked], /, **fields: Any) -> _Checked:
    """Build a pydantic model from user input. A field given as None takes its default."""
    try:
        return kind(**{name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise DraftscopeError(f"Invalid setting. {first_problem(error)}.") from None


class Settings(BaseModel):
    """How to generate. The defaults are greedy with no penalty, whatever a checkpoint suggests."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_new_tokens: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    raw: bool = False
    system: str | None = None
    temperature: Annotated[float, Field(ge=0, le=100)] = 0.0
    top_k: Annotated[int, Field(ge=0)] = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    draft_length: int | Literal["auto"] = "auto"
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    draft_argmax: bool = False
    device: str = "auto"
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    kernel: Literal["auto", "stock"] = "auto"

    @field_validator("draft_length", mode="before")
    @classmethod
    def _length_or_auto(cls, value: object) -> object:
        text = str(value).strip().lower()
        if text == "auto":
            return text
        if re.fullmatch(r"[0-9]{1,9}(\.0)?", text) and 1 <= float(text) <= LONGEST_DRAFT:
            return int(float(text))
        raise ValueError(f"use 'auto' or a whole number from 1 to {LONGEST_DRAFT}")

    @field_validator("temperature")
    @classmethod
    def _not_vanishing(cls, value: float) -> float:
        if 0 < value < 1e-6:
            raise ValueError("use 0 for greedy decoding, or at least 0.000001")
        return value

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        value = value.strip().lower()
        if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,2})?", value):
            raise ValueError("use auto, cpu, mps, cuda or cuda:N")
        return value

    @field_validator("system")
    @classmethod
    def _blank_is_none(cls, value: str | None) -> str | None:
        return value if value and value.strip() else None

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def longest_draft(self) -> int:
        return AUTO_LENGTH if self.draft_length == "auto" else self.draft_length

    @property
    def confidence_floor(self) -> float:
        """Drafting stops after one token that is less sure than this."""
        return self.min_confidence or 0.0

    @property
    def joint_confidence_floor(self) -> float:
        """Drafting stops once the product of the confidences is below this."""
        return AUTO_CONFIDENCE if self.draft_length == "auto" and self.min_confidence is None else 0.0

    def but(self, **changes: Any) -> Self:
        return checked(type(self), **(self.model_dump() | changes))


class Request(BaseModel):
    """One run. `draft` is a model, "lookup" or "none"."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prompt: str
    target: str
    draft: str
    settings: Settings = Settings()
    baseline: bool = True

    @field_validator("target", "draft")
    @classmethod
    def _named(cls, value: str) -> str:
        value = value.strip()
        if not value:
            raise ValueError("give a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder")
        return value.lower() if value.lower() in (LOOKUP, NO_DRAFT) else value
