"""Picks the decoder that runs a model on transformers' own modules."""

from transformers import PreTrainedModel

from .architecture import is_recurrent
from .recurrent import RecurrentDecoder
from .rope import ChangingRopeDecoder, Rotation
from .stock import CausalDecoder, EncoderDecoder


def stock_decoder(model: PreTrainedModel) -> CausalDecoder:
    if model.config.is_encoder_decoder:
        return EncoderDecoder(model)
    if is_recurrent(model.config):
        return RecurrentDecoder(model)
    rotation = Rotation(model)
    return ChangingRopeDecoder(model, rotation) if rotation.modules else CausalDecoder(model)
