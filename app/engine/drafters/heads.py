"""The registry's entries for trained heads. One drafter runs them all."""

from dataclasses import replace
from functools import partial
from typing import Any

from ...trace.words import short_name
from .base import Deployment, DrafterKind, EngineOptions, Wording
from .head import HeadDrafter

_ARGMAX = "It drafts by argmax, and this sweep sampled the draft, so acceptance will differ."
_WORDING = Wording(
    role="head",
    subject="the head",
    no_match="The head had no further guess: it needs a pass of the target to read, and a block has an end.",
    note="The head does not read the text. It starts from the hidden states of the target's last pass.",
)


def _samples(asked: Deployment) -> bool:
    return not (asked.settings.greedy or asked.settings.draft_argmax)


def _for_servers(method: str, asked: Deployment, *, own_file: bool = True) -> EngineOptions | str:
    """`method` is the kind's name in vLLM and in llama.cpp."""
    assert asked.draft
    if asked.engine == "transformers":
        return "it does not run this kind of head" if own_file else "its use_mtp drafts one token only"
    if asked.engine == "vLLM":
        options: dict[str, Any] = {"method": method} | ({"model": asked.draft.name} if own_file else {})
        return EngineOptions(options | ({"draft_sample_method": "probabilistic"} if _samples(asked) else {}))
    options = {"--spec-draft-model": f"./{short_name(asked.draft.name)}.gguf"} if own_file else {}
    options |= {"--spec-type": f"draft-{method}", "--spec-draft-n-max": asked.length}
    notes = ["Convert the head with --target-model-dir set to the target."] if method != "mtp" else []
    if _samples(asked) and method == "mtp":
        options["--spec-draft-sampling"] = "probabilistic"
    elif _samples(asked):
        notes.append(_ARGMAX)
    return EngineOptions(options, notes)


def _deploy_assistant(asked: Deployment) -> EngineOptions | str:
    assert asked.draft
    if asked.engine != "transformers":
        return _for_servers("mtp", asked)
    preamble = [
        f"draft = AutoModelForCausalLM.from_pretrained({asked.draft.name!r}, device_map='auto')",
        f"draft.generation_config.num_assistant_tokens = {asked.length}",
        "draft.generation_config.num_assistant_tokens_schedule = 'constant'",
    ]
    return EngineOptions({"assistant_model": "draft"}, [_ARGMAX] * _samples(asked), preamble)


_EAGLE3 = DrafterKind(
    "eagle3",
    "EAGLE-3 head",
    HeadDrafter,
    head=True,
    needs=frozenset({"hidden states"}),
    wording=_WORDING,
    deploy=partial(_for_servers, "eagle3"),
)
KINDS = [
    _EAGLE3,
    replace(
        _EAGLE3,
        name="dflash",
        label="DFlash drafter",
        wording=_WORDING._replace(
            note=f"{_WORDING.note} It guessed every position in one step, so no guess saw the one before it."
        ),
        deploy=partial(_for_servers, "dflash"),
    ),
    replace(
        _EAGLE3,
        name="mtp",
        label="MTP head",
        in_target=True,
        deploy=partial(_for_servers, "mtp", own_file=False),
    ),
    replace(
        _EAGLE3,
        name="assistant",
        label="Gemma assistant",
        needs=frozenset({"hidden states", "shared KV"}),
        wording=_WORDING._replace(note=f"{_WORDING.note} It also attends over the target's KV cache."),
        deploy=_deploy_assistant,
    ),
]
