"""One architecture of each family, and each way in which a checkpoint can differ, against transformers."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import app
from app.kernels.modules import stock_decoder
from app.kernels.recurrent import RecurrentDecoder
from benchmarks import conformance
from benchmarks.conformance import check

from .. import tiny as made
from ..kernels.test_cpu import assert_follows
from ..kernels.test_cpu import tiny as random_model
from ..kernels.test_hidden import GEMMA4
from .test_architectures import assert_equals_generate, run

HYBRID = made.ARCHITECTURES["llama"] | {"layer_types": ["conv", "full_attention"]}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [6.0] * 8}
ROPES = {
    "phi3": made.ARCHITECTURES["llama"]
    | {"original_max_position_embeddings": 32, "rope_parameters": LONG_ROPE},
    "llama": {"rope_parameters": LONG_ROPE | {"original_max_position_embeddings": 32}},
    "qwen2": {
        "max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0},
    },
    "mistral": {
        "max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0},
    },
}


@pytest.mark.parametrize(
    "kind",
    ["qwen3_5_text", "lfm2", "mamba", "mamba2", "falcon_h1", "deepseek_v32", "gemma3n_text", "mistral3"],
)
def test_tokens_and_probabilities_are_generates(kind, tmp_path):
    outcome, details = check(kind, tmp_path)
    assert outcome == "runs", details


@pytest.mark.parametrize("method", ["guesses", "all", "snapshot"])
def test_recurrent_state_survives_any_cut_or_rewind(method):
    model = random_model("lfm2", layer_types=HYBRID["layer_types"])
    decoder = stock_decoder(model)
    decoder.methods = [method]
    for prompt in (1, 5):
        assert_follows(decoder, model, [1, 6, 2, 6, 1, 1, 20, 5, 3], prompt)


def test_a_hybrid_pair_makes_one_target_pass_a_round_and_its_draft_rereads_nothing(tiny, monkeypatch):
    passes, real = [], RecurrentDecoder.run
    models = {"target": tiny("lfm2", **HYBRID), "draft": tiny("lfm2", noise=0.1, **HYBRID), "draft_length": 3}
    run(**models)
    monkeypatch.setattr(
        RecurrentDecoder,
        "run",
        lambda self, cache, ids, rows, *more: (passes.append(rows), real(self, cache, ids, rows, *more))[1],
    )
    trace = run(**models)
    assert_equals_generate(trace)
    assert any(round_.rejected for round_ in trace.rounds)
    assert passes.count(0) == 2  # the two prefills
    assert len(passes) == 2 + 2 + sum(1 + round_.drafted for round_ in trace.rounds)  # and two warm-ups


def test_layers_that_share_keys_and_values_run(tiny):
    shape = made.ARCHITECTURES["gemma3_text"] | GEMMA4 | {"vocab_size_per_layer_input": made.SIZE}
    target, draft = (
        tiny("gemma4_text", noise=noise, num_kv_shared_layers=2, **shape) for noise in (0.0, 0.1)
    )
    assert_equals_generate(run(target=target, draft=draft, draft_length=3, max_new_tokens=16))


def test_a_sweep_of_a_hybrid_pair_has_the_rounds_of_its_real_runs(tiny):
    models = {"target": tiny("lfm2", **HYBRID), "drafts": tiny("lfm2", noise=0.1, **HYBRID)}
    report = app.tune(["the cat sat"], max_new_tokens=16, **models)
    [tallies] = report.prompts[0].tallies.values()
    assert [one.rounds for one in report.checks[0].runs] == [
        tallies[str(one.draft_length)].rounds for one in report.checks[0].runs
    ]


@pytest.mark.parametrize("kind", ROPES)
@pytest.mark.parametrize("prompt_tokens", [13, 30, 32, 33, 110])
def test_rope_that_changes_with_length_gives_generates_tokens_wherever_it_switches(tiny, kind, prompt_tokens):
    target, draft = (tiny(kind, noise=noise, **ROPES[kind]) for noise in (0.0, 0.1))
    trace = run(("zq9" * 40)[:prompt_tokens], target=target, draft=draft, draft_length=4)
    assert len(trace.prompt_ids) == prompt_tokens
    assert trace.output_ids == made.generated(made.reference(target), trace.prompt_ids, 30)


def copied(folder, tmp_path, file, **changes):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | changes))
    return str(copy)


def with_template(tmp_path, template):
    words = made.tokenizer()
    words.chat_template = template
    return made.save(tmp_path, words=words)


def test_a_template_that_wants_typed_parts_keeps_the_prompt(tmp_path):
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}:"
    trace = run("the cat", target=with_template(tmp_path, template), draft="none", max_new_tokens=1)
    assert "".join(trace.labels[token] for token in trace.prompt_ids) == "the cat:"


def test_a_drafts_own_template_is_not_consulted(tiny, tmp_path):
    draft = with_template(tmp_path, "{{ raise_exception('no system messages') }}")
    assert run(target=tiny(chat=True), draft=draft, system="be brief").summary.acceptance_rate == 1


def test_a_chat_also_stops_at_the_tokenizers_end_token(tiny):
    options = {"target": tiny(chat=True, eos_token_id=0), "draft": "none", "max_new_tokens": 1}
    assert (run(**options).end_ids, run(raw=True, **options).end_ids) == ([0, 1], [0])


def test_a_renamed_special_token_leaves_the_tokenizer_the_same(tiny, tmp_path):
    draft = shutil.copytree(tiny(), tmp_path / "draft")
    for file in draft.glob("tokenizer*"):
        file.write_text(file.read_text().replace("</s>", "<|end|>"))
    trace = run(target=tiny(), draft=draft)
    assert (trace.drafter, trace.summary.acceptance_rate) == ("model", 1)


def test_a_forced_first_token_is_honoured(tiny, tmp_path):
    target = copied(tiny("t5"), tmp_path, "generation_config.json", forced_bos_token_id=77)
    trace = run(target=target, draft=tiny("t5", noise=0.1))
    assert trace.output_ids[0] == 77
    assert_equals_generate(trace)


@pytest.mark.parametrize(
    ("extra", "refused"), [("mlp.up_proj.weight_scale", True), ("self_attn.k_scale", False)]
)
def test_only_unused_weights_that_change_the_result_are_refused(tiny, tmp_path, extra, refused):
    file = shutil.copytree(tiny(), tmp_path / "copy") / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    save_file(weights | {f"model.layers.0.{extra}": torch.ones(1)}, file, {"format": "pt"})
    if refused:
        with pytest.raises(app.DraftscopeError, match=r"scales.*would be ignored"):
            run(target=file.parent, draft="none")
    else:
        assert run(target=file.parent, draft="none").output_ids == run(target=tiny(), draft="none").output_ids


def test_an_mlx_folder_is_named(tiny, tmp_path):
    described = {"group_size": 64, "bits": 4}
    target = copied(tiny(), tmp_path, "config.json", quantization=described, quantization_config=described)
    with pytest.raises(app.DraftscopeError, match="quantised for MLX"):
        run(target=target, draft="none")


def test_a_sweep_says_when_a_prompt_is_too_long_for_its_draft(tiny):
    models = {"target": tiny("gpt2"), "drafts": tiny("gpt2", n_positions=16)}
    report = app.tune(["z", "z" * 40], max_new_tokens=4, checks=0, **models)
    assert any("so it drafts nothing" in note for note in report.advice.notes)


@pytest.mark.parametrize(
    ("kind", "outcome", "details"),
    [
        ("mbart", "runs", "probabilities within"),
        ("kosmos-2.5", "runs", "probabilities within"),
        ("prophetnet", "refused", "cannot check a draft"),
    ],
)
def test_an_odd_architecture_follows_generate_or_is_refused(tmp_path, kind, outcome, details):
    found = conformance.check(kind, tmp_path)
    assert found[0] == outcome and details in found[1]


@pytest.mark.parametrize("kind", ["paligemma", "moshi", "unlimited_ocr"])
def test_attention_that_sets_the_prompt_apart_follows_generate_at_any_prompt_length(kind, tmp_path):
    """A prompt of one token, one within the window, and one that is read in two blocks."""
    reference = conformance.build(kind, tmp_path)
    for length in (1, 4, 110):
        models = {"target": tmp_path / "target", "draft": tmp_path / "draft", "kernel": "stock"}
        trace = run(("zq9" * 40)[:length], draft_length=3, max_new_tokens=12, **models)
        # PaliGemma's processor marks the prompt in this way.
        marks = {"token_type_ids": torch.zeros(1, length, dtype=torch.long)} if kind == "paligemma" else {}
        assert trace.output_ids == made.generated(reference, trace.prompt_ids, 12, **marks)


def test_an_encoder_decoder_that_names_no_start_token_is_refused_by_name(tiny):
    models = [tiny("t5", decoder_start_token_id=None, bos_token_id=None), tiny("t5")]
    for target, draft in (models, models[::-1]):
        with pytest.raises(app.DraftscopeError, match=r"names no token.*decoder_start_token_id"):
            run(target=target, draft=draft)
