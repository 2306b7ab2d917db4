"""Tells from a config.json which kind of head it describes, in whichever project's layout. Needs no torch."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

_FIRST_EAGLES = "EAGLE-1 or EAGLE-2"
_ALSO_READ = ("eagle_aux_hidden_state_layer_ids", "use_aux_hidden_state", "target_layer_ids", "is_causal")
_ASSISTANTS = ("gemma4_assistant", "gemma4_unified_assistant")
# Parts of an architecture's name. The longer names come first, as they contain the shorter ones.
_KINDS = {
    "dflash2": "DFlash 2",
    "dspark": "DSpark",
    "lilicorr": "LiliCorr",
    "dspine": "DSpine",
    "xpress": "XPress",
    "eagle3deepseek": "EAGLE-3 with DeepSeek's layers",
    "peagle": "P-EAGLE",
    "dflash": "dflash",
    "eagle3": "eagle3",
    "eagle": _FIRST_EAGLES,
    "medusa": "Medusa",
    "hydra": "Hydra",
    "mlpspeculator": "MLP speculator",
}


class UnknownKindError(ValueError):
    """Its text is the name of a kind of head that is not implemented."""


class Layout(BaseModel):
    """What a head's config says, in one form for every layout."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    kind: Literal["eagle3", "dflash", "assistant"]
    layer: dict[str, Any]  # the transformers config of its decoder layers
    target_name: str | None = None
    target_width: int = Field(gt=0)
    target_vocabulary: int = Field(gt=0)
    target_layers: int | None = None
    speculators: bool = False  # whether it is in that project's layout
    unread: list[str] = []  # settings of its own kind that mean nothing here
    stated_reads: list[int] | None = None  # indices into the target's `hidden_states`

    # EAGLE-3's switches, under speculators' names.
    norm_before_residual: bool = False
    norm_before_fc: bool = False
    fc_norm: bool = False
    norm_output: bool = False

    # DFlash.
    block_size: int = Field(default=16, ge=2)
    mask_token_id: int | None = Field(default=None, ge=0)
    causal: bool | None = None  # within a block; None for the sliding layers only
    input_embedding_scale: float | None = None
    output_multiplier: float = 1.0
    final_logit_softcapping: float | None = None

    def reads(self, layers: int) -> list[int]:
        """The hidden states that it takes from a target with this many layers."""
        if self.stated_reads:
            return self.stated_reads
        if self.kind == "assistant":
            return [layers]
        if self.kind == "eagle3":
            return [2, layers // 2, layers - 3]
        own = self.layer["num_hidden_layers"]
        if own == 1:
            return [layers // 2 + 1]
        return [round(1 + i * (layers - 4) / (own - 1)) + 1 for i in range(own)]


def head_kind(config: Mapping[str, Any]) -> str | None:
    """A `Layout.kind`, or the name of a kind that has none. None for a whole model."""
    if stated := config.get("speculators_model_type"):
        return _KINDS.get(str(stated), str(stated)[:40])
    model_type = str(config.get("model_type"))
    if model_type.endswith("_assistant"):
        return "assistant" if model_type in _ASSISTANTS else model_type[:40]
    # Eagle is also the name of whole vision-language models.
    named = "" if "vision_config" in config else f"{config.get('architectures')}{model_type}"
    named = named.lower().replace("_", "").replace("speculators", "")
    if kind := next((kind for part, kind in _KINDS.items() if part in named), None):
        return kind
    if "medusa_num_heads" in config:
        return _KINDS["medusa"]
    if "dflash_config" in config:
        return "dflash"
    return "eagle3" if "draft_vocab_size" in config else None  # SafeAILab's heads call themselves Llama


def read_layout(config: Mapping[str, Any]) -> Layout:
    """For a config that is known to be a head's. One with no mark of its kind is of the first EAGLEs."""
    kind = head_kind(config) or _FIRST_EAGLES
    if config.get("sample_from_anchor") and kind == "dflash":
        raise UnknownKindError("DFlash with sample_from_anchor")
    if (config.get("eagle_config") or {}).get("use_aux_hidden_state") is False:
        raise UnknownKindError("EAGLE-3 without auxiliary hidden states")
    if kind == "assistant":
        layer, fields = config["text_config"], {"target_width": config["backbone_hidden_size"]}
    elif kind not in ("eagle3", "dflash"):
        raise UnknownKindError(kind)
    elif "transformer_layer_config" in config:
        layer, fields = config["transformer_layer_config"], _speculators(config)
    else:
        layer, fields = config, _plain(config)
    width = config.get("target_hidden_size") or layer["hidden_size"]
    sizes = {"target_width": width, "target_vocabulary": layer["vocab_size"]}
    return Layout.model_validate(sizes | fields | {"kind": kind, "layer": layer})


def _speculators(config: Mapping[str, Any]) -> dict[str, Any]:
    """speculators counts the embedding as state 0, as transformers does."""
    verifier = (config.get("speculators_config") or {}).get("verifier") or {}
    return {"block_size": 8, **config} | {
        "target_name": verifier.get("name_or_path"),
        "stated_reads": config.get("eagle_aux_hidden_state_layer_ids")
        or config.get("aux_hidden_state_layer_ids"),
        "causal": False if config.get("sliding_window_non_causal") else None,
        "speculators": True,
    }


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    """SafeAILab's, SpecForge's and DFlash's own. They number the layers, and layer i writes state i + 1."""
    nested = {**(config.get("eagle_config") or {}), **(config.get("dflash_config") or {})}
    fields = {**config, **nested}
    layers = nested.get("eagle_aux_hidden_state_layer_ids") or fields.get("target_layer_ids") or []
    return fields | {
        # At the top level the field is vLLM's, which numbers the states.
        "stated_reads": [layer + 1 for layer in layers] or config.get("eagle_aux_hidden_state_layer_ids"),
        "target_layers": fields.get("num_target_layers"),
        "causal": fields.get("is_causal"),
        "unread": [name for name in nested if name not in (*Layout.model_fields, *_ALSO_READ)],
    }
