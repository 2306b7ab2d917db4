"""Chooses the device, and knows its clock, its memory and its name."""

import contextlib
import datetime
import platform
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import psutil
import torch
from accelerate.utils.memory import should_reduce_batch_size

from ..engine.timing import Clock
from ..errors import DraftscopeError
from ..kernels.cpu.threads import limit_threads
from ..kernels.limits import usable_memory
from ..trace.records import Environment
from ..version import VERSION
from .catalogue import gpu_gigabytes

WEIGHTS_SHARE = 0.9  # of a device's memory; the rest is for the KV cache and activations


def choose_device(wanted: str) -> torch.device:
    limit_threads()  # every job chooses its device first
    # cuDNN builds a plan for each new length of text, which would fall inside the timings.
    torch.backends.cuda.enable_cudnn_sdp(False)
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted == "auto":
        return torch.device(next(kind for kind, there in available.items() if there))
    device = torch.device(wanted)
    if not available[device.type] or (device.index and device.index >= torch.cuda.device_count()):
        raise DraftscopeError(f"This PyTorch sees no {wanted} device. Set the device to auto or cpu.")
    return device


def unused_gpu(wanted: str) -> list[str]:
    """A warning, if the device was left to us and the driver sees a GPU that torch does not."""
    if wanted != "auto" or torch.cuda.is_available() or not gpu_gigabytes():
        return []
    if torch.version.cuda:
        cause = f"the driver may be too old for CUDA {torch.version.cuda}. Update the driver"
    else:
        cause = "it was built without CUDA. Install a CUDA build"
    return [f"This machine has an NVIDIA GPU, but PyTorch cannot use it: {cause}, or set the device to cpu."]


def gpus_of(device: torch.device) -> list[int]:
    return list(range(torch.cuda.device_count())) if device.index is None else [device.index]


def clock_for(devices: set[torch.device]) -> Clock:
    """GPUs work through a queue, so a time means nothing until every queue is empty."""
    gpus = [device for device in devices if device.type == "cuda"]
    metal = any(device.type == "mps" for device in devices)

    def clock() -> float:
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
        if metal:
            torch.mps.synchronize()
        return perf_counter()

    return clock


def memory_of(device: torch.device) -> int:
    """Bytes in all, not bytes free: loaded models can be dropped to make room."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return usable_memory()


def free_memory(device: torch.device) -> int:
    """Bytes that no program is using. A container sees its host's, so its own limit caps them."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return min(memory_of(device), psutil.virtual_memory().available)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or should_reduce_batch_size(error)


def environment(device: torch.device) -> Environment:
    libraries = {name: version(name) for name in ("torch", "transformers", "numba") if find_spec(name)}
    return Environment(
        hardware=_hardware(device),
        versions={"draftscope": VERSION, "python": platform.python_version(), **libraries},
        date=datetime.date.today().isoformat(),
    )


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU (MPS)"
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        name = found[1] if found else name
    # Virtual machines give processors of different generations the same name.
    if (vectors := torch.backends.cpu.get_cpu_capability()).startswith("AVX"):
        name += f" ({vectors})"
    threads = torch.get_num_threads()
    return f"{name}, {threads} CPU thread{'s' * (threads != 1)}"
