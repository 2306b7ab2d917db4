"""Settings to paste into other engines, each for the best draft that the engine can run.

A drafter's own options come from its registry entry. Every name and limit, there and here, was read in the
source of the version given. Read it again before changing one.
"""

import json
import math
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..engine.drafters import kind_named
from ..engine.drafters.base import Deployment, EngineName, EngineOptions, auto_class
from ..loading.given import source_name
from ..loading.hub import is_gguf
from ..trace.costs import EVEN_UP_TO
from ..trace.records import ModelDetails
from ..trace.words import gain, short_name
from .analysis import best_fixed
from .records import Advice, EngineSettings, Report, Result, SweptDraft

_SAMPLING = ("temperature", "top_k", "top_p")
_OPTIONAL = ("min_p", "repetition_penalty", "presence_penalty")
_USUAL_LENGTH = 3
# Older builds have other defaults, so these are left out only where an older build is ruled out anyway.
_LLAMA_DEFAULTS, _LLAMA_DEFAULTS_SINCE = {"--spec-draft-n-max": 3, "--spec-draft-p-min": 0}, 9235
_NO_GAIN = " That gains nothing here, so leave speculation off unless you measure a gain."

Written = tuple[str, list[str]]  # the code, and notes on it


class _Engine(NamedTuple):
    name: EngineName
    version: str
    runs_encoders: bool
    write: Callable[[Report, EngineOptions, int], Written]


def engine_settings(report: Report) -> list[EngineSettings]:
    """For a report that has its advice. The advised draft comes first, and then the next best."""
    report = report.model_copy(update={"target": _from_disk(report.target)})
    stored = [draft.name for draft in report.priced_drafts if not draft.copy_of]  # none of them has our int8
    if report.timing == "disturbed":
        rows = [row for row in report.results if row.draft_length == _USUAL_LENGTH and row.draft in stored]
        ranked = sorted(rows, key=lambda row: -row.tokens_per_pass)
    else:
        advised = report.advice and report.advice.draft
        rows = [best_fixed(report.results, draft) for draft in stored]
        ranked = sorted(rows, key=lambda row: (row.draft != advised, -row.predicted_speedup))
    return [_settings(engine, report, ranked) for engine in _ENGINES]


def _from_disk(model: ModelDetails) -> ModelDetails:
    return model.model_copy(update={"name": source_name(model.name)})


def _standing(report: Report, engine: str, row: Result) -> str:
    """What a pasted setting is worth, and why it is not the advice if it is not."""
    advice = report.advice
    chosen = f"{report.draft_labels()[row.draft]} at length {row.draft_length}"
    worth = f"{row.tokens_per_pass:.2f} tokens a pass"
    if report.timing == "disturbed" or advice is None:
        return f"The timings were disturbed, so this is only a starting point: {chosen}, {worth}."
    worth += (
        f", predicted {'with these prices' if report.prices else 'here'} at {gain(row.predicted_speedup)}"
    )
    if row.measured_speedup is not None:
        worth += f" and measured at {gain(row.measured_speedup)}"
    if advice.draft is None:
        where = "at these prices" if report.prices else "on this machine"
        return f"The advice is not to speculate {where}. To try it anyway, take {chosen}: {worth}."
    if row == report.advised:
        return f"As advised, {chosen}: {worth}."
    lacks = _lacks(advice) if advice.draft == row.draft else "cannot run the advised draft"
    caution = "" if min(row.predicted_speedup, row.measured_speedup or math.inf) >= EVEN_UP_TO else _NO_GAIN
    chosen += " with its stored weights" * ("draft_weights" in advice.settings and advice.draft == row.draft)
    return f"{engine} {lacks}, so this is the best fixed choice, {chosen}: {worth}.{caution}"


def _lacks(advice: Advice) -> str:
    tree = "tree" in advice.settings
    ours = ["tree"] if tree else [f"{advice.draft_length} length"] * isinstance(advice.draft_length, str)
    ours += ["int8 draft"] * ("draft_weights" in advice.settings)
    return f"has no {' or '.join(ours)} like ours"


def _settings(engine: _Engine, report: Report, ranked: list[Result]) -> EngineSettings:
    labels, passed_over = report.draft_labels(), []
    for best in ranked:
        draft = next(draft for draft in report.drafts if draft.name == best.draft)
        options = _unsafe_name(report, draft) or _options(engine, report, draft, int(best.draft_length))
        if isinstance(options, str):
            passed_over.append(f"Not {labels[draft.name]}: {options}.")
            continue
        code, notes = engine.write(report, options, int(best.draft_length))
        notes = [_standing(report, engine.name, best), *notes, *options.notes, *passed_over]
        least = f"build {options.least}" if engine.name == "llama.cpp" else options.least
        return EngineSettings(engine=engine.name, version=engine.version, least=least, code=code, notes=notes)
    return EngineSettings(engine=engine.name, version=engine.version, code=None, notes=passed_over)


def _options(engine: _Engine, report: Report, draft: SweptDraft, length: int) -> EngineOptions | str:
    if not engine.runs_encoders and any(
        model and model.encoder_decoder for model in (report.target, draft.model)
    ):
        return "these settings cover decoder-only models"
    kind, model = kind_named(draft.kind), draft.model and _from_disk(draft.model)
    if kind.has_weights != (draft.model is not None):
        return "the report does not say which model it is"
    return kind.deploy(Deployment(engine.name, report.target, model, length, report.settings))


def _unsafe_name(report: Report, draft: SweptDraft) -> str | None:
    """Quoting cannot stop a name from being read as a flag, or its control codes from reaching a terminal."""
    names = [model.name for model in (report.target, draft.model) if model]
    if any("@" in name.rpartition("/")[2][1:] or is_gguf(name) for name in names):
        return "these settings do not cover a pinned revision or a GGUF file"
    if all(name.isprintable() and not name.startswith("-") for name in names):
        return None
    return "a model's name is not safe to paste"


def _requests_note(report: Report) -> str:
    names = ("temperature",) if report.settings.greedy else _SAMPLING
    changed = report.settings.model_dump(include={*_OPTIONAL}, exclude_defaults=True)
    asked = ", ".join(f"{name} {getattr(report.settings, name):g}" for name in (*names, *changed))
    own = ", unless a row had its own" if any(prompt.settings for prompt in report.prompts) else ""
    return f"The figures hold for requests with {asked}{own}."


def _command(*lines: Sequence[object]) -> str:
    return " \\\n  ".join(shlex.join(map(str, line)) for line in lines if line)


def _transformers(report: Report, draft: EngineOptions, length: int) -> Written:
    settings, target, auto = report.settings, report.target.name, auto_class(report.target)
    lines = [
        f"from transformers import {auto}, AutoTokenizer\n",
        f"tokenizer = AutoTokenizer.from_pretrained({target!r})",
        f"model = {auto}.from_pretrained({target!r}, device_map='auto')",
        *draft.preamble,
    ]
    if settings.raw or not report.chat_template:
        lines.append("\ninputs = tokenizer('Your prompt', return_tensors='pt')")
    else:
        options = f", **{report.template_options!r}" if report.template_options else ""
        lines += [
            "\nmessages = [{'role': 'user', 'content': 'Your prompt'}]",
            "inputs = tokenizer.apply_chat_template(",
            f"    messages, add_generation_prompt=True, return_dict=True, return_tensors='pt'{options}",
            ")",
        ]
    names = ["max_new_tokens", "repetition_penalty", *(() if settings.greedy else _SAMPLING)]
    names += ["min_p"] if settings.min_p and not settings.greedy else []
    arguments = {**draft.options, "do_sample": not settings.greedy} | {
        name: getattr(settings, name) for name in names
    }
    notes = ["It has no presence penalty, which this sweep used."] * bool(settings.presence_penalty)
    lines += ["output = model.generate(", "    **inputs.to(model.device),"]
    lines += [f"    {name}={value}," for name, value in arguments.items()]
    return "\n".join([*lines, ")", "print(tokenizer.decode(output[0]))"]), notes


def _vllm(report: Report, draft: EngineOptions, length: int) -> Written:
    config = json.dumps({**draft.options, "num_speculative_tokens": length})
    command = _command(["vllm", "serve", report.target.name], ["--speculative-config", config])
    return command, [_requests_note(report)]


def _llama_cpp(report: Report, draft: EngineOptions, length: int) -> Written:
    server = ["llama-server", "--model", f"./{short_name(report.target.name)}.gguf"]
    notes = [_requests_note(report), "Convert the weights to GGUF first. Quantising them changes acceptance."]
    defaults = _LLAMA_DEFAULTS if int(draft.least) >= _LLAMA_DEFAULTS_SINCE else {}
    return _command(server, *(flag for flag in draft.options.items() if flag not in defaults.items())), notes


_ENGINES = [
    _Engine("transformers", "5.27.1", True, _transformers),
    _Engine("vLLM", "0.35.0", False, _vllm),
    _Engine("llama.cpp", "build 12651", False, _llama_cpp),
]
