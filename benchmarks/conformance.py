"""Every text-generating architecture in the installed transformers, built tiny, against `generate`.

python -m benchmarks.conformance [MODEL_TYPE ...]
"""

import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

import app
from app.runs.jobs import shared_pool
from tests.tiny import tokenizer

from .small_configs import small_configs

PROMPT, TOKENS = "the cat sat on the mat and then", 24
MOST_PARAMETERS = 20e6
TOLERANCE = 2e-3  # of a probability

# Where a model type is in several, the first holds.
_MAPPINGS = [
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
]
CLASSES = {kind: name for mapping in reversed(_MAPPINGS) for kind, name in mapping.items()}


def generate(model: Any, ids: list[int]) -> tuple[list[int], torch.Tensor]:
    """The greedy tokens, and the distribution that each came from."""
    prompt = torch.tensor([ids])
    made = model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=TOKENS,
        do_sample=False,
        num_beams=1,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return made.sequences[0, -len(made.logits) :].tolist(), torch.cat(made.logits).softmax(-1)


def build(kind: str, folder: Path) -> Any:
    """Saves a target and a noisy copy. Returns the target as transformers loads it, or None."""
    words = tokenizer()
    try:
        model_class, configs = getattr(transformers, CLASSES[kind]), list(small_configs(kind))
    except Exception:  # no default config, or a missing package
        return None
    for config in configs:
        try:
            with torch.device("meta"):
                if model_class(config).num_parameters() > MOST_PARAMETERS:
                    continue
            torch.manual_seed(0)
            model = model_class(config).float().eval().requires_grad_(False)
            model.generation_config.eos_token_id = model.generation_config.forced_eos_token_id = None
            for name in ("target", "draft"):
                model.save_pretrained(folder / name)
                words.save_pretrained(folder / name)
                for weight in (weight for weight in model.parameters() if weight.dim() > 1):
                    weight += 0.05 * weight.std().nan_to_num() * torch.randn_like(weight)
            target = model_class.from_pretrained(folder / "target", dtype=torch.float32)
            if generate(target, words.encode(PROMPT))[1].isfinite().all():
                return target
        except Exception:  # these sizes do not suit it
            continue
    return None


def check(kind: str, folder: Path) -> tuple[str, str]:
    """(what happened, details)."""
    if (reference := build(kind, folder)) is None:
        return "not built", ""
    try:
        trace = app.run(
            PROMPT,
            target=folder / "target",
            draft=folder / "draft",
            max_new_tokens=TOKENS,
            draft_length=3,
            baseline=False,
            device="cpu",
        )
    except app.DraftscopeError as error:
        return "refused", str(error).replace(str(folder), "")
    except Exception as error:
        return "CRASHED", repr(error)[:200]
    finally:
        shared_pool().clear()
    ids, p = generate(reference, trace.prompt_ids)
    positions = [
        position for round_ in trace.rounds for position in round_.positions[: len(round_.emitted_ids)]
    ]
    error = max(
        abs(one.p - float(row[one.id]))
        for position, row in zip(positions, p, strict=False)
        for one in position.candidates
    )
    details = f"{trace.target.kernel}, {len(trace.rounds)} rounds, probabilities within {error:.1g}"
    return "runs" if trace.output_ids == ids and error <= TOLERANCE else "WRONG", details


def main() -> None:
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    found = defaultdict(list)
    for kind in sys.argv[1:] or sorted(CLASSES):
        with tempfile.TemporaryDirectory() as folder:
            outcome, details = check(kind, Path(folder))
        found[outcome].append(kind)
        print(f"{kind}: {outcome}. {details}", flush=True)
    print(f"\ntransformers {transformers.__version__}")
    for outcome, kinds in sorted(found.items()):
        print(f"{outcome}: {len(kinds)}", *(kinds if outcome != "runs" else ()))
    sys.exit(bool(found.keys() & {"WRONG", "CRASHED"}))


if __name__ == "__main__":
    main()
