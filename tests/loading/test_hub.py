"""Downloads through Xet, and loading that fetches no code."""

from pathlib import Path

import psutil
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels

from app import DraftscopeError
from app.loading.checkpoint import open_checkpoint
from app.loading.downloads import download
from app.loading.hub import locate

from .test_loading import edited, job, refusal


def test_stop_ends_a_xet_download_and_leaves_no_partial_file(hub, monkeypatch, tmp_path):
    for name, value in {
        "HUB_DISABLE_XET": "0",
        "HUB_DISABLE_TELEMETRY": "1",
        "XET_CACHE": tmp_path / "xet",
    }.items():
        monkeypatch.setenv(f"HF_{name}", str(value))
    hub.xet = True
    hub.release.clear()
    children = psutil.Process().children()
    progress = download(locate("acme/tiny"))
    next(_ for _ in progress if hub.xet_asked.is_set())
    assert list(tmp_path.rglob("*.incomplete"))
    progress.close()  # while the storage has still not answered
    assert psutil.Process().children() == children and not list(tmp_path.rglob("*.incomplete"))
    hub.xet = False
    hub.release.set()
    assert len(list(job("acme/tiny"))[-1].output_ids) == 3


def test_a_download_that_the_hub_refuses_is_explained(hub):
    files = locate("acme/tiny")
    hub.gated.add("acme/tiny")
    with pytest.raises(DraftscopeError, match="is gated"):
        list(download(files))


def test_weights_that_the_cache_has_under_another_name_take_no_download(hub):
    files = locate("acme/tiny")
    list(download(files))
    (files.folder / "model.safetensors").unlink()
    again = locate("acme/tiny")
    assert (again.weight_bytes, again.missing) == (files.weight_bytes, {"model.safetensors": 0})
    assert len(list(job("acme/tiny"))[-1].output_ids) == 3
    assert hub.downloads.count("model.safetensors") == 1


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("lokup", "Did you mean the draft lookup?"),
        ("prompt lookup", "Did you mean the draft lookup?"),
        ("smollm2-light", "That is the name of a pair"),
        ("SmolLM2-135M-Instruct", "Did you mean HuggingFaceTB/SmolLM2-135M-Instruct?"),
        ("nothing-like-it", "looks like owner/model."),
    ],
)
def test_a_slip_in_a_name_gets_the_nearest_one_and_no_advice_to_log_in(hub, name, advice):
    with pytest.raises(DraftscopeError) as raised:
        locate(name)
    assert advice in str(raised.value) and "login" not in str(raised.value)


def test_a_slip_is_recognised_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(DraftscopeError, match="Did you mean the draft lookup"):
        locate("lokup")


@pytest.fixture
def kernels_fetched(monkeypatch):
    asked = []
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda name, **_: asked.append(name))
    return asked


@pytest.mark.parametrize("named", [None, "kernels-community/flash-attn2", "flash_attention_2"])
def test_weights_on_disk_load_with_no_request_whatever_kernel_the_config_names(
    hub, kernels_fetched, tiny, tmp_path, named
):
    hub.add("acme/named", edited(tiny(), tmp_path, attn_implementation=named))
    first = list(job("acme/named"))[-1]
    assert not any("kernels" in path for path in hub.asked)
    hub.asked.clear()
    assert list(job("acme/named"))[-1].output_ids == first.output_ids == list(job(tiny()))[-1].output_ids
    assert (hub.asked, kernels_fetched) == ([], [])


def test_fp8_weights_are_widened_even_where_a_hub_kernel_could_read_them(
    hub, kernels_fetched, tiny, tmp_path
):
    folder = edited(
        tiny(), tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]}
    )
    plain = edited(tiny(), tmp_path / "plain")
    packed, widened = (
        {k: v.clone() for k, v in load_file(f / "model.safetensors").items()} for f in (folder, plain)
    )
    for name in [name for name in packed if name.endswith("proj.weight")]:
        packed[name] = (packed[name] * 4).to(torch.float8_e4m3fn)
        packed[f"{name}_scale_inv"] = torch.full([size // 16 for size in packed[name].shape], 0.25)
        widened[name] = packed[name].float() / 4
    save_file(packed, folder / "model.safetensors", {"format": "pt"})
    save_file(widened, plain / "model.safetensors", {"format": "pt"})
    assert open_checkpoint(str(folder)).options["quantization_config"].dequantize
    trace = list(job(folder))[-1]
    assert trace.output_ids == list(job(plain))[-1].output_ids
    assert any("widened on loading" in warning for warning in trace.warnings)
    assert (hub.asked, kernels_fetched) == ([], [])


@pytest.mark.parametrize("method", ["eetq", "nvfp4"])
def test_a_format_that_only_hub_code_can_read_is_refused(hub, tiny, tmp_path, method):
    folder = edited(tiny(), tmp_path, quantization_config={"quant_method": method})
    assert "needs code from the Hub" in refusal(folder)
    assert hub.asked == []


def test_a_space_preloads_nothing_as_that_leaves_its_cache_unwritable():
    header = (Path(__file__).parents[2] / "README.md").read_text().split("---")[1]
    assert "sdk: gradio" in header and "preload_from_hub" not in header
