"""transformers' own float32 `generate`. It has its own process, so its memory is not counted as ours."""

from functools import cache
from time import perf_counter
from typing import Any


@cache
def _model(name: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    model.generate(torch.tensor([[1, 2]]), max_new_tokens=2, do_sample=False)  # pages the weights in
    return model


def generate(target: str, draft: str | None, prompt_ids: list[int], tokens: int) -> tuple[list[int], float]:
    """The new ids, and the seconds that they took with the prompt."""
    import torch

    model, ids = _model(target), torch.tensor([prompt_ids])
    options = {"assistant_model": _model(draft)} if draft else {}
    began = perf_counter()
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=tokens,
        do_sample=False,
        repetition_penalty=1.0,
        **options,
    )
    return output[0, len(prompt_ids) :].tolist(), perf_counter() - began


def bandwidth() -> float:
    from .kernels import measure_bandwidth

    return measure_bandwidth()
