"""The registry's entries for trained heads. One drafter runs them all."""

from dataclasses import replace
from functools import partial
from typing import Any

from ...trace.words import short_name
from .base import SAMPLED_SINCE, Deployment, DrafterKind, EngineOptions, Wording
from .head import HeadDrafter

_ARGMAX = "It drafts by argmax, and this sweep sampled the draft, so acceptance will differ."
_SINCE = {
    "eagle3": {"vLLM": "0.8.5", "llama.cpp": "9606"},
    "dflash": {"vLLM": "0.20.0", "llama.cpp": "9831"},
    "mtp": {"vLLM": "0.11.0", "llama.cpp": "9235"},
    "assistant": {"vLLM": "0.21.0", "llama.cpp": "9568"},
}
_WORDING = Wording(
    role="head",
    subject="the head",
    no_match="The head had no further guess: it needs a pass of the target to read, and a block has an end.",
    note="The head does not read the text. It starts from the hidden states of the target's last pass.",
)


def _samples(asked: Deployment) -> bool:
    return not (asked.settings.greedy or asked.settings.draft_argmax)


def _deploy(kind: str, asked: Deployment) -> EngineOptions | str:
    assert asked.draft
    method, own_file = "mtp" if kind == "assistant" else kind, kind != "mtp"
    if asked.engine == "transformers":
        return "it does not run this kind of head" if own_file else "its use_mtp drafts one token only"
    least, notes = _SINCE[kind][asked.engine], []
    if asked.engine == "vLLM":
        options: dict[str, Any] = {"method": method} | ({"model": asked.draft.name} if own_file else {})
        switch = "draft_sample_method"
    else:
        options = {"--spec-draft-model": f"./{short_name(asked.draft.name)}.gguf"} if own_file else {}
        options |= {"--spec-type": f"draft-{method}", "--spec-draft-n-max": asked.length}
        switch = "--spec-draft-sampling" if method == "mtp" else ""
        notes += ["Convert the head with --target-model-dir set to the target."] * (method != "mtp")
    if _samples(asked) and switch:
        return EngineOptions(options | {switch: "probabilistic"}, SAMPLED_SINCE[asked.engine], notes)
    return EngineOptions(options, least, notes + [_ARGMAX] * _samples(asked))


def _deploy_assistant(asked: Deployment) -> EngineOptions | str:
    assert asked.draft
    if asked.engine != "transformers":
        return _deploy("assistant", asked)
    preamble = [
        f"draft = AutoModelForCausalLM.from_pretrained({asked.draft.name!r}, device_map='auto')",
        f"draft.generation_config.num_assistant_tokens = {asked.length}",
        "draft.generation_config.num_assistant_tokens_schedule = 'constant'",
    ]
    return EngineOptions({"assistant_model": "draft"}, "5.8.0", [_ARGMAX] * _samples(asked), preamble)


_EAGLE3 = DrafterKind(
    "eagle3",
    "EAGLE-3 head",
    HeadDrafter,
    head=True,
    trees=True,
    needs=frozenset({"hidden states"}),
    wording=_WORDING,
    deploy=partial(_deploy, "eagle3"),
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
        deploy=partial(_deploy, "dflash"),
    ),
    replace(
        _EAGLE3,
        name="mtp",
        label="MTP head",
        in_target=True,
        deploy=partial(_deploy, "mtp"),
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
