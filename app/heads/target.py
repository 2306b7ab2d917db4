"""What a head borrows from its target."""

from torch import nn
from transformers import PreTrainedModel


def borrowed_output_layer(target: PreTrainedModel) -> nn.Module:
    """The target's output layer, over the same memory. Widening the head must leave the target's as it is."""
    layer = target.get_output_embeddings()
    if type(layer) is not nn.Linear:  # compiled or quantised, and so never widened
        return layer
    twin = nn.Linear(layer.in_features, layer.out_features, layer.bias is not None, device="meta")
    twin.load_state_dict(layer.state_dict(), assign=True)
    if twin.weight.device != target.device:  # a target over several GPUs; its head runs on the first
        twin.to(target.device)
    return twin.requires_grad_(False)
