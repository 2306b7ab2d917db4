"""Finds out which engine answers at an address."""

from pydantic import BaseModel

from .address import Address
from .llama_cpp import LlamaCpp
from .server import ModelCard, Server
from .sglang import SGLang
from .transport import Limits, Refusal, Transport
from .vllm import VLLM

_OWNERS: dict[str, type[Server]] = {"llamacpp": LlamaCpp, "vllm": VLLM, "sglang": SGLang}
_UNKNOWN = "does not answer as llama.cpp, vLLM or SGLang. Give the engine's own URL, not a gateway's."


class _Models(BaseModel):
    data: list[ModelCard] = []


def connect(address: Address, limits: Limits = Limits()) -> Server:  # noqa: B008
    """Use it in a `with` block: `with connect(address) as server: trace = server.trace(chat, settings)`."""
    transport = Transport(address, limits)
    try:
        card, *others = _cards(transport)
        notes = [f"The server offers several models, and its first was used: {transport.quote(card.id)}."]
        return _OWNERS[card.owned_by](transport, card, notes if others else [])
    except BaseException:
        transport.close()
        raise


def _cards(transport: Transport) -> list[ModelCard]:
    try:
        cards = [card for card in transport.ask(_Models, "/v1/models").data if card.owned_by in _OWNERS]
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        cards = []
    if not cards:
        raise transport.error(_UNKNOWN)
    return cards
