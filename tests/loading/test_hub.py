"""Downloads through Xet, and loading that fetches no code."""

import threading
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, file_download
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels

from app.loading.checkpoint import open_checkpoint
from app.loading.hub import download, locate

from .test_loading import edited, job, refusal


@pytest.fixture
def xet(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    hub.xet = True
    hub.release.clear()
    return hub


def test_xets_two_meters_count_each_byte_once(xet, monkeypatch):
    def halfway(*, incomplete_path, expected_size, tqdm_class, **_):
        meters = XetDownloadProgressReporter(
            reconstruction_desc="", total=expected_size, log_level=0, tqdm_class=tqdm_class
        )
        report = SimpleNamespace(
            total_bytes=expected_size,
            total_bytes_completed=expected_size // 2,
            total_transfer_bytes_completed=expected_size // 2,
            total_bytes_completion_rate=1,
            total_transfer_bytes_completion_rate=1,
        )
        meters.update_progress(report)
        xet.release.wait(30)
        incomplete_path.write_bytes(xet.repos["acme/tiny"]["model.safetensors"])

    monkeypatch.setattr(file_download, "xet_get", halfway)
    files = locate("acme/tiny")
    progress = download(files)
    assert next(filter(None, progress)) == files.weight_bytes // 2
    xet.release.set()
    assert max(progress, default=0) <= files.weight_bytes


def test_tqdms_monitor_outlives_a_download(hub, monkeypatch):
    files, meters = locate("acme/tiny"), []

    def fetch(*_, tqdm_class, **__):
        meters.append(tqdm_class(unit="B"))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fetch)
    list(download(files))
    meters[0].refresh(nolock=True)  # as that thread does with a bar that was left open
    with pytest.raises(CancelledError):
        meters[0].refresh()


def test_stop_ends_a_xet_download(xet, monkeypatch):
    files, ended, fetch = locate("acme/tiny"), threading.Event(), huggingface_hub.snapshot_download

    def watched(*arguments, **options):
        try:
            return fetch(*arguments, **options)
        finally:
            ended.set()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", watched)
    progress = download(files)
    next(_ for _ in progress if xet.xet_asked.is_set())
    progress.close()
    assert ended.wait(10)  # while the storage has still not answered
    xet.xet = False
    xet.release.set()
    assert len(list(job("acme/tiny"))[-1].output_ids) == 3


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
