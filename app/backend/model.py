"""A model with its weights in memory."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedModel

from ..engine.decoder import Decoder, Reader
from ..errors import DraftscopeError, first_line
from ..trace.records import ModelInfo
from ..trace.settings import Settings
from .catalogue import on_zero_gpu
from .checkpoint import Checkpoint, cannot_rewind
from .devices import WEIGHTS_SHARE, gpus_of, memory_of
from .hub import weight_files
from .kernels import Kernel, choose_kernel
from .stock import stock_decoder

Role = Literal["target", "draft"]

_STORED = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


class Model:
    def __init__(
        self, checkpoint: Checkpoint, settings: Settings, device: torch.device, spare: int = 0
    ) -> None:
        """Load the weights, leaving `spare` bytes of a GPU for another model."""
        module = _load(checkpoint, settings, device, spare)
        self.checkpoint, self.device = checkpoint, device
        self.tokenizer, self.context = checkpoint.tokenizer, checkpoint.context
        self.width: int = module.get_input_embeddings().weight.shape[0]
        self.head_width: int = module.config.get_text_config(decoder=True).vocab_size
        ends = module.generation_config.eos_token_id
        self.end_ids: list[int] = [] if ends is None else [ends] if isinstance(ends, int) else list(ends)
        self.devices = {parameter.device for parameter in module.parameters()}
        places = set(getattr(module, "hf_device_map", {}).values())
        self._offloaded = "disk" in places or (device.type != "cpu" and "cpu" in places)
        self._parameters: int = module.num_parameters()
        counted = {name: weight.numel() * weight.element_size() for name, weight in module.named_parameters()}
        self._kernel = _kernel(module, settings, device)
        # The stock CPU path widens the weights; the others keep what was loaded.
        self.weight_bytes = (
            module.get_memory_footprint() if self._kernel.name == "stock" else sum(counted.values())
        )
        self._decoders: dict[Role, Decoder] = {}
        self._warm: set[tuple[Role, int]] = set()

    def decoder(self, role: Role) -> Decoder:
        """Each role has its own cache, so a model can draft for itself."""
        if role not in self._decoders:
            self._decoders[role] = self._kernel.decoder()
        return self._decoders[role]

    def warm_up(self, role: Role, prompt_ids: list[int], *, max_length: int, positions: int) -> None:
        """Pay the one-time costs (paging, compiling, graph capture) before any clock runs."""
        max_length = max(max_length, positions + 4)
        max_length = min(max_length, self.context or max_length)
        decoder = self.decoder(role)
        if (role, 1) not in self._warm:
            self._check_rewind(decoder, max_length, positions)
        [token] = decoder.start(prompt_ids[:1], max_length=max_length, max_draft=positions - 1)
        for count in range(1, min(positions, max_length) + 1):
            if count == 1 or (role, count) not in self._warm:
                decoder.feed([token] * count, count)
                decoder.rewind(count)
                self._warm.add((role, count))

    def info(self, role: Role) -> ModelInfo:
        return ModelInfo(
            name=self.checkpoint.name,
            revision=self.checkpoint.source.revision,
            parameters=self._parameters,
            weight_bytes=self.weight_bytes,
            device=", ".join(sorted(map(str, self.devices))),
            kernel="stock" if self._fallback(role) else self._kernel.name,
            precision=self._kernel.precision,
        )

    def warnings(self, role: Role) -> list[str]:
        notes = [self._kernel.note, self._fallback(role)]
        emulated = self.device.type == "cuda" and torch.cuda.get_device_capability(self.device)[0] < 8
        if emulated and "bfloat16" in self._kernel.precision:
            notes.append("This GPU only emulates bfloat16, which distorts timings. Set dtype to float16.")
        if self._offloaded:
            notes.append("Part of it is offloaded, so the timings measure copying, not decoding.")
        return [f"{self.checkpoint.name}: {note}" for note in notes if note]

    def _fallback(self, role: Role) -> str | None:
        return getattr(self.decoder(role), "fallback", None)

    def _check_rewind(self, decoder: Decoder, max_length: int, positions: int) -> None:
        """Configs can hide state, so try it: a detour that is taken back must leave no mark."""
        a, b, c, d = (self.width * n // 7 for n in (1, 2, 3, 4))
        reader = Reader(decoder)
        start = reader.start([a], max_length=max_length, max_draft=positions - 1)
        reader.logits(start)
        direct = reader.logits([*start, b, c])
        reader.logits([*start, d, a])
        again = reader.logits([*start, b, c])
        rounding = 1e-3 if "float32" in self._kernel.precision else 0.05
        if (again - direct).std() > rounding * direct.std():
            raise cannot_rewind(self.checkpoint.name, self.checkpoint.config)


def _kernel(module: PreTrainedModel, settings: Settings, device: torch.device) -> Kernel:
    if device.type == "cpu" and settings.dtype in ("float16", "bfloat16"):
        note = f"{settings.dtype} arithmetic is slow on most CPUs; dtype auto is faster."
        return Kernel("stock", settings.dtype, note, lambda: stock_decoder(module))
    return choose_kernel(module, stock=settings.kernel == "stock")


def _load(checkpoint: Checkpoint, settings: Settings, device: torch.device, spare: int) -> PreTrainedModel:
    folder, name = checkpoint.source.folder, checkpoint.name
    try:
        # The CPU computes in float32 from the stored weights, so float32 needs no wider copy there.
        as_stored = settings.dtype == "auto" or (settings.dtype == "float32" and device.type == "cpu")
        stored = "auto" if checkpoint.quantised else _stored_dtype(folder)
        module, report = checkpoint.model_class.from_pretrained(
            folder,
            dtype=stored if as_stored else getattr(torch, settings.dtype),
            use_safetensors=True,
            output_loading_info=True,
            **placement(device, checkpoint.bytes_needed(settings, device), spare),
        )
    except ImportError as error:
        raise DraftscopeError(f"{name} needs another package: {first_line(error)}") from None
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise DraftscopeError(f"{name} did not load: {first_line(error)}. Download it again.") from None
    if missing := sorted(report["missing_keys"]):
        raise DraftscopeError(
            f"{name} lacks weights that writing text needs, such as {missing[0]}. Choose a language model."
        )
    module.eval().requires_grad_(False)
    return module.to(device) if on_zero_gpu() else module


def placement(device: torch.device, needed: int, spare: int) -> dict[str, Any]:
    """Where accelerate should put the weights: on one device if they fit, else over all, then the CPU."""
    if device.type == "cpu" or on_zero_gpu():  # ZeroGPU can only follow `.to`
        return {}
    if device.type != "cuda" or needed + spare <= WEIGHTS_SHARE * memory_of(device):
        return {"device_map": device}
    gpus = gpus_of(device)
    room = {gpu: int(WEIGHTS_SHARE * memory_of(torch.device("cuda", gpu))) for gpu in gpus}
    room[gpus[0]] = max(0, room[gpus[0]] - spare)
    return {"device_map": "auto", "max_memory": {**room, "cpu": memory_of(torch.device("cpu")) * 3 // 4}}


def _stored_dtype(folder: Path) -> torch.dtype:
    """From the weights themselves: a config may name a narrower type, and loading would round to it."""
    sizes: Counter[str] = Counter()
    for file in weight_files(folder):
        with safe_open(file, "pt") as tensors:
            for part in map(tensors.get_slice, tensors.keys()):
                sizes[part.get_dtype()] += math.prod(part.get_shape())
    return _STORED.get(max(sizes, key=sizes.__getitem__), torch.float32)
