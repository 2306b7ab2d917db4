"""Settings to paste into other engines, each for the best draft that the engine can run.

Every name and limit here was read in the source of the version given. Read it again before changing one.
"""

import json
import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..trace.report import EngineSettings, Report, Result, SweptDraft
from .lookup import LONGEST_MATCH
from .names import draft_labels
from .pricing import best_fixed
from .verdict import EVEN_UP_TO, short_name

_LLAMA_VOCABULARY_GAP = 128
_OWN_LOOKUP = "Its lookup {}, so its tokens per pass will differ somewhat."

Written = tuple[str, list[str]]  # the code, and notes on it


class _Engine(NamedTuple):
    name: str
    version: str
    obstacle: Callable[[Report, SweptDraft], str | None]
    write: Callable[[Report, SweptDraft, int], Written]


def engine_settings(report: Report, rows: Sequence[Result]) -> list[EngineSettings]:
    ranked = sorted(report.drafts, key=lambda draft: -best_fixed(rows, draft.name).predicted_speedup)
    return [_settings(engine, report, ranked, rows) for engine in _ENGINES]


def _settings(
    engine: _Engine, report: Report, ranked: list[SweptDraft], rows: Sequence[Result]
) -> EngineSettings:
    labels, passed_over = draft_labels(report), []
    for draft in ranked:
        if obstacle := _unsafe_name(report, draft) or engine.obstacle(report, draft):
            passed_over.append(f"Not {labels[draft.name]}: {obstacle}.")
            continue
        best = best_fixed(rows, draft.name)
        code, notes = engine.write(report, draft, int(best.draft_length))
        chosen = f"With {labels[draft.name]} at length {best.draft_length}, {_worth(best)}"
        notes = [chosen, *notes, *passed_over]
        return EngineSettings(engine=engine.name, version=engine.version, code=code, notes=notes)
    return EngineSettings(engine=engine.name, version=engine.version, code=None, notes=passed_over)


def _worth(row: Result) -> str:
    tokens = f"{row.tokens_per_pass:.2f} tokens a pass."
    if row.predicted_speedup >= EVEN_UP_TO:
        return tokens
    return f"{tokens} That gained nothing here ({row.predicted_speedup:.2f}×), so measure before adopting it."


def _unsafe_name(report: Report, draft: SweptDraft) -> str | None:
    """Quoting cannot stop a name from being read as a flag, or its control codes from reaching a terminal."""
    names = [model.name for model in (report.target, draft.model) if model]
    if all(name.isprintable() and not name.startswith("-") for name in names):
        return None
    return "a model's name is not safe to paste"


def _gap(report: Report, draft: SweptDraft) -> int:
    return abs(report.target.vocabulary - draft.model.vocabulary) if draft.model else 0


def _samples_draft(report: Report) -> bool:
    return not (report.settings.greedy or report.settings.draft_argmax)


def _transformers_obstacle(report: Report, draft: SweptDraft) -> str | None:
    if draft.model and draft.model.encoder_decoder != report.target.encoder_decoder:
        return "only one of the two models has an encoder"
    if draft.kind == "translated" and not _gap(report, draft):
        return "transformers takes vocabularies of equal size for the same tokenizer, and these are not"
    if report.target.encoder_decoder and _gap(report, draft):
        return "the vocabularies differ, and text cannot be translated through an encoder"
    return None


def _transformers(report: Report, draft: SweptDraft, length: int) -> Written:
    settings, target, notes = report.settings, report.target.name, []
    auto = "AutoModelForSeq2SeqLM" if report.target.encoder_decoder else "AutoModelForCausalLM"
    lines = [
        f"from transformers import {auto}, AutoTokenizer\n",
        f"tokenizer = AutoTokenizer.from_pretrained({target!r})",
        f"model = {auto}.from_pretrained({target!r}, device_map='auto')",
    ]
    if draft.model:
        lines += [
            f"draft = {auto}.from_pretrained({draft.model.name!r}, device_map='auto')",
            f"draft.generation_config.num_assistant_tokens = {length}",
            "draft.generation_config.num_assistant_tokens_schedule = 'constant'",
            "draft.generation_config.assistant_confidence_threshold = 0",
        ]
        arguments = ["assistant_model=draft"]
        if _gap(report, draft):
            own = f"AutoTokenizer.from_pretrained({draft.model.name!r})"
            arguments += ["tokenizer=tokenizer", f"assistant_tokenizer={own}"]
            notes.append("The vocabularies differ in size, so it translates drafts its own way.")
        if not settings.greedy and draft.kind != "model":
            notes.append("It samples the draft, and this sweep took its argmax, so acceptance will differ.")
    else:
        arguments = [f"prompt_lookup_num_tokens={length}", f"max_matching_ngram_size={LONGEST_MATCH}"]
        where = "cannot see an encoder's prompt" if report.target.encoder_decoder else "takes the first match"
        notes.append(_OWN_LOOKUP.format(where))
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
    sampling = ["max_new_tokens", "repetition_penalty", *(() if settings.greedy else _SAMPLING)]
    arguments += [f"do_sample={not settings.greedy}", *(f"{n}={getattr(settings, n)}" for n in sampling)]
    lines += ["output = model.generate(", "    **inputs.to(model.device),"]
    lines += [*(f"    {argument}," for argument in arguments), ")", "print(tokenizer.decode(output[0]))"]
    return "\n".join(lines), notes


_SAMPLING = ("temperature", "top_k", "top_p")


def _server_obstacle(report: Report, draft: SweptDraft, allowed_gap: int) -> str | None:
    if any(model and model.encoder_decoder for model in (report.target, draft.model)):
        return "these settings cover decoder-only models"
    if draft.kind == "translated":
        return "the draft must have the target's tokenizer"
    if draft.model and _gap(report, draft) > allowed_gap:
        rule = f"differ by {allowed_gap} at most" if allowed_gap else "be equal"
        return (
            f"the vocabulary sizes ({report.target.vocabulary:,} and {draft.model.vocabulary:,}) must {rule}"
        )
    return None


def _requests_note(report: Report) -> str:
    names = ("temperature",) if report.settings.greedy else _SAMPLING
    asked = ", ".join(f"{name} {getattr(report.settings, name):g}" for name in names)
    return f"The figures hold for requests with {asked}."


def _command(*lines: Sequence[object]) -> str:
    return " \\\n  ".join(shlex.join(map(str, line)) for line in lines if line)


def _vllm(report: Report, draft: SweptDraft, length: int) -> Written:
    config: dict[str, Any] = {"method": "draft_model" if draft.model else "ngram"}
    notes = [_requests_note(report)]
    if draft.model:
        config["model"] = draft.model.name
        if _samples_draft(report):
            config["draft_sample_method"] = "probabilistic"
            notes.append(
                "Without draft_sample_method it drafts by argmax, which is accepted at another rate."
            )
    else:
        config |= {"prompt_lookup_min": 1, "prompt_lookup_max": LONGEST_MATCH}
        notes.append(_OWN_LOOKUP.format("chooses among matches its own way"))
    config["num_speculative_tokens"] = length
    return _command(
        ["vllm", "serve", report.target.name], ["--speculative-config", json.dumps(config)]
    ), notes


def _llama_cpp(report: Report, draft: SweptDraft, length: int) -> Written:
    notes = [_requests_note(report), "Convert the weights to GGUF first. Quantising them changes acceptance."]
    lines: list[Sequence[object]] = [["llama-server", "--model", f"./{short_name(report.target.name)}.gguf"]]
    if draft.model:
        lines += [
            ["--spec-draft-model", f"./{short_name(draft.model.name)}.gguf"],
            ["--spec-type", "draft-simple", "--spec-draft-n-max", length, "--spec-draft-p-min", 0],
        ]
        if _samples_draft(report):
            lines.append(["--spec-draft-sampling", "probabilistic"])
            notes.append(
                "Without --spec-draft-sampling it drafts by argmax, which is accepted at another rate."
            )
    else:
        match = min(2, length)  # it drafts nothing if the match is longer than the draft
        lines += [
            ["--spec-type", "ngram-simple"],
            ["--spec-ngram-simple-size-n", match, "--spec-ngram-simple-size-m", length],
        ]
        notes.append(_OWN_LOOKUP.format("matches one n-gram size only"))
    return _command(*lines), notes


_ENGINES = [
    _Engine("transformers", "5.27.1", _transformers_obstacle, _transformers),
    _Engine("vLLM", "0.35.0", lambda report, draft: _server_obstacle(report, draft, 0), _vllm),
    _Engine(
        "llama.cpp",
        "commit f5e6915c2",
        lambda report, draft: _server_obstacle(report, draft, _LLAMA_VOCABULARY_GAP),
        _llama_cpp,
    ),
]
