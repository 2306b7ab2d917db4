"""Drafts that are rounded to int8 on loading."""

import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

import app
from app.kernels.choice import choose_kernel
from app.kernels.cpu import plan
from app.loading.head import _compile
from app.loading.pool import ModelPool
from app.trace.settings import Settings
from benchmarks.steps import finished

from ..heads.conftest import case, words  # noqa: F401
from ..test_python import described, loaded
from .test_cpu import assert_follows, rounded
from .test_cpu import tiny as built

INT8 = "int8 weights, int16 activations"
ASKED = {"max_new_tokens": 12, "baseline": False}


def dequantised(model, *, embedding_too):
    reference = copy.deepcopy(model).float()
    for layer in reference.modules():
        if type(layer) is Conv1D:
            layer.weight.data = rounded(layer.weight.T).T
        elif type(layer) is nn.Linear and embedding_too:
            layer.weight.data = rounded(layer.weight)
        elif type(layer) is nn.Linear:
            layer.weight = nn.Parameter(rounded(layer.weight), requires_grad=False)
    return reference


@pytest.mark.parametrize(
    ("kind", "dtype", "changes", "name"),
    [
        ("llama", torch.bfloat16, {"tie_word_embeddings": True, "intermediate_size": 1104}, "compiled"),
        ("qwen2", torch.float32, {}, "compiled"),
        ("gpt2", torch.float32, {}, "compiled-linear"),
        ("gpt_neox", torch.float16, {}, "compiled-linear"),
    ],
)
def test_the_logits_are_those_of_the_rounded_weights(kind, dtype, changes, name):
    model = built(kind, dtype, **changes)
    model.get_output_embeddings().weight[5] = 0  # a row without a scale
    reference = dequantised(model, embedding_too=name == "compiled")
    matrices = [layer for layer in model.modules() if type(layer) in (nn.Linear, Conv1D)]
    rows = sum(layer.nf if type(layer) is Conv1D else layer.out_features for layer in matrices)
    saved = sum(layer.weight.numel() for layer in matrices) * (dtype.itemsize - 1) - 4 * rows
    kernel = choose_kernel(model, int8=True)
    assert (kernel.name, str(kernel.precision), kernel.note, kernel.bytes_saved) == (name, INT8, "", saved)
    assert_follows(kernel.decoder, reference, [1, 6, 2, 60, 3], tolerance=3e-3)


def test_a_wrong_int8_product_is_caught_and_the_weights_stay_whole(monkeypatch):
    fields = plan.product
    for module in ("llama", "linear"):
        monkeypatch.setattr(f"app.kernels.cpu.{module}.product", lambda *args: fields(*args) | {"scales": 0})
    model = built("llama", torch.bfloat16)
    reference = copy.deepcopy(model).float()
    kernel = choose_kernel(model, int8=True)
    assert (kernel.name, str(kernel.precision), kernel.bytes_saved) == ("stock", "float32", 0)
    assert "differ from transformers'" in kernel.note
    assert_follows(kernel.decoder, reference, [6, 1])


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_callers_model_drafts_for_itself_and_only_the_draft_is_rounded(tiny, kind):
    model = loaded(tiny(kind, dtype=torch.bfloat16))
    before = described(model[0])
    stored = app.run("the cat", target=model, draft=model, **ASKED)
    trace = app.run("the cat", target=model, draft=model, draft_weights="int8", **ASKED)
    assert (trace.settings.draft_weights, trace.draft.precision) == ("int8", INT8)
    assert trace.draft.weight_bytes < stored.draft.weight_bytes
    assert (trace.target, trace.output_ids) == (stored.target, stored.output_ids)
    assert trace.rounds[0].positions[0].candidates[0].p == stored.rounds[0].positions[0].candidates[0].p
    assert described(model[0]) == before


def test_the_pool_keeps_its_target_and_never_serves_a_rounded_model_as_one(tiny):
    pool, int8 = ModelPool(), Settings(draft_weights="int8")
    a, b = (tiny(dtype=torch.bfloat16, noise=noise) for noise in (0, 0.1))
    target, [draft] = finished(pool.assemble(a, [b], int8))
    assert pool.loaded() == [a, b] and pool.holds([a, b], int8) and not pool.holds([a, b], Settings())
    same, [stored] = finished(pool.assemble(a, [b], Settings()))
    assert same is target and "bfloat16" in stored.info().precision
    saved = stored.weight_bytes - draft.weight_bytes
    assert stored.held_bytes() - draft.held_bytes() == pytest.approx(saved, rel=0.01)
    assert finished(pool.assemble(b, ["lookup"], int8))[0] is stored
    assert finished(pool.assemble(a, [b], int8)) == (target, [draft])


@pytest.mark.parametrize("machine", [{"kernel": "stock"}, {"dtype": "bfloat16"}])
def test_a_trace_does_not_claim_int8_where_it_cannot_apply(tiny, machine):
    trace = app.run("the cat", target=tiny(), draft=tiny(), draft_weights="int8", **machine, **ASKED)
    assert (trace.settings.draft_weights, trace.draft) == ("stored", trace.target)
    assert any("only the compiled CPU kernels read int8" in note for note in trace.warnings)


def test_lookup_has_no_weights_to_round(tiny):
    trace = app.run("the cat", target=tiny(), draft="lookup", draft_weights="int8", **ASKED)
    assert trace.settings.draft_weights == "stored" and "int8" not in str(trace.warnings)


@pytest.mark.parametrize("name", ["eagle3-specforge", "mtp-qwen3_5", "gemma4-assistant"])
def test_a_head_is_rounded_and_its_target_is_not(case, name):  # noqa: F811
    own = case(name)
    asked = {"target": own.target, "draft": own.draft, "raw": True, **ASKED}
    trace, stored = (app.run(words(own.ids[:9]), draft_weights=how, **asked) for how in ("int8", "stored"))
    assert trace.draft.precision == INT8 != stored.draft.precision
    assert trace.draft.weight_bytes < stored.draft.weight_bytes
    assert (trace.target, trace.output_ids) == (stored.target, stored.output_ids)
    assert trace.rounds[0].draft_ids[0] == stored.rounds[0].draft_ids[0]


def test_weights_that_a_head_borrows_are_read_where_they_lie():
    head = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    borrowed = head[1].weight.data_ptr()
    assert _compile(head, True, {borrowed}) == (2, 32 * 32 * 3 - 32 * 4)
    assert (head[0].matrix.values.dtype, head[1].matrix.values.data_ptr()) == (torch.int8, borrowed)
