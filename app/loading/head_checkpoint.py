"""All that can be known of a trained head, and of how it fits its target, before any weights download."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import safe_open
from transformers import AutoConfig, PreTrainedConfig

from ..engine.drafters import keywords
from ..errors import DraftscopeError, first_line, first_problem
from ..heads import mtp
from ..heads.layers import layer_config
from ..heads.layouts import Layout, UnknownKindError, read_layout
from ..trace.settings import Settings
from ..trace.words import short_name
from .checkpoint import Checkpoint, checkpoint_in, open_checkpoint
from .given import given_model
from .hub import PICKLED_WEIGHTS, ModelFiles, locate, named_alike, weight_files
from .hub_code import offline_options

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_KNOWN = "Draftscope runs EAGLE-3, DFlash, Gemma 4's assistant and MTP"


@dataclass(frozen=True)
class HeadCheckpoint:
    name: str
    kind: str  # in the drafter registry
    files: ModelFiles | None = None  # None for the head inside the target's checkpoint
    layout: Layout | None = None
    notes: Sequence[str] = ()
    options: dict[str, Any] = field(default_factory=dict)  # for `from_pretrained`

    @property
    def sources(self) -> list[ModelFiles]:
        return [self.files] if self.files else []

    def bytes_needed(self, settings: Settings, device: torch.device) -> int:
        """A head inside the target's checkpoint has been counted with it."""
        widened = device.type == "cpu" and settings.kernel == "stock"
        return self.files.weight_bytes * (2 if widened else 1) if self.files else 0


def open_draft(name: str, target: Checkpoint) -> Checkpoint | HeadCheckpoint:
    """`name` is a model's, a head's, or the keyword for the head inside the target."""
    if name in keywords():
        return _inner_head(name, target)
    if given_model(name):
        return open_checkpoint(name)
    files = locate(name)
    return _head(files, target) if files.is_head else checkpoint_in(files)


def _head(files: ModelFiles, target: Checkpoint) -> HeadCheckpoint:
    name, options = files.name, {}
    try:
        layout = read_layout(json.loads((files.folder / "config.json").read_bytes()))
        if layout.kind == "assistant":
            config = AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
            options = offline_options(name, config)
        else:
            layer_config(layout)
    except UnknownKindError as kind:
        raise DraftscopeError(f"{name} is a head of the kind {kind}. {_KNOWN}.") from None
    except ValidationError as error:
        raise DraftscopeError(f"{name} has an unreadable config.json. {first_problem(error)}.") from None
    except KeyError as missing:
        raise DraftscopeError(f"{name} has no {missing} in its config.json.") from None
    except Exception as error:  # transformers validates configs with errors of many kinds
        raise DraftscopeError(f"{name} has an unreadable config.json: {first_line(error)}") from None
    if layout.kind == "dflash" and layout.mask_token_id is None:
        raise DraftscopeError(f"{name} has no 'mask_token_id' in its config.json.")
    made_for = f" for {layout.target_name}" if layout.target_name else " for another target"
    if misfit := _misfit(layout, target.config):
        raise DraftscopeError(f"{name} was made{made_for}, not for {target.name}: {misfit}.")
    if not files.weight_bytes:
        raise DraftscopeError(f"{name} has no model.safetensors and no {PICKLED_WEIGHTS}.")
    notes = [f"Its setting {key[:40]!r} is not known here, so it may run wrongly." for key in layout.unread]
    stated = layout.target_name
    if stated and short_name(stated).lower() != short_name(target.name).lower():
        # A name that contains the other may be a quantised copy, or a sibling such as the base model.
        if _HUB_ID.fullmatch(stated) and target.files.revision and not named_alike(stated, target.name):
            raise DraftscopeError(
                f"{name} was made{made_for}, not for {target.name}. Use that target. To measure the head on "
                "a model tuned from it, give that model as a folder."
            )
        notes.append(f"It was made{made_for}. If the target is another model, fewer guesses are accepted.")
    return HeadCheckpoint(name, layout.kind, files, layout, notes, options)


def _inner_head(keyword: str, target: Checkpoint) -> HeadCheckpoint:
    config, name = target.config.get_text_config(decoder=True), target.name
    if config.model_type not in mtp.MODEL_TYPES:
        raise DraftscopeError(
            f"{name} ({config.model_type}) has no MTP head that Draftscope runs. Those of Qwen3.5, "
            "Qwen3-Next, DeepSeek-V3 and GLM-4.5 and later run. Choose another draft."
        )
    if target.files.gguf or target.quantised:
        raise DraftscopeError(
            f"{name} is quantised, and transformers loads an MTP head from plain safetensors only. Use the "
            "model that it was quantised from."
        )
    if target.module is not None:
        raise DraftscopeError(
            f"transformers dropped the MTP head of {name}. Give its name or folder instead."
        )
    names = _weight_names(target.files)
    stated = [getattr(config, key, None) for key in ("mtp_num_hidden_layers", "num_nextn_predict_layers")]
    if not (any(map(mtp.weight_names(config).match, names)) if names else any(stated)):
        raise DraftscopeError(
            f"{name} was saved without its MTP head, as tuned copies often are. Choose another draft."
        )
    return HeadCheckpoint(keyword, keyword)


def _weight_names(files: ModelFiles) -> list[str]:
    """Empty if only the weights themselves could tell, and they have not been downloaded."""
    if (index := files.folder / "model.safetensors.index.json").exists():
        return list(json.loads(index.read_bytes())["weight_map"])
    return [name for file in weight_files(files.folder) for name in safe_open(file, "pt").keys()]  # noqa: SIM118


def _misfit(layout: Layout, target: PreTrainedConfig) -> str | None:
    if target.is_encoder_decoder:
        return "a head reads a decoder-only model"
    config = target.get_text_config(decoder=True)
    if layout.kind == "assistant" and not config.model_type.startswith("gemma4"):
        return "it reads the KV cache of a Gemma 4 model"
    layers = config.num_hidden_layers
    sizes = {
        "hidden states of width": (layout.target_width, config.hidden_size),
        "a vocabulary of": (layout.target_vocabulary, config.vocab_size),
        "a depth of": (layout.target_layers or layers, layers),
    }
    for what, (expected, found) in sizes.items():
        if expected != found:
            return f"it expects {what} {expected:,}, and this target has {found:,}"
    if layers in layout.reads(layers) and (layout.speculators or layout.kind == "eagle3"):
        return "it reads the last layer's output before the final norm, which transformers does not give"
    beyond = [layer for layer in layout.reads(layers) if not 0 <= layer <= layers]
    return f"it reads layer {beyond[0]}, and this target has {layers}" if beyond else None
