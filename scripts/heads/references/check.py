"""Checks that Draftscope's transformers reads each target as the reference's own version did."""

import json

import torch
from safetensors.torch import load_file

from .checkpoints import FIXTURES, load_target

if __name__ == "__main__":
    for path in sorted(FIXTURES.glob("*/reference.json")):
        case = json.loads(path.read_text())
        logits = load_target(case["target"])(torch.tensor([case["ids"]])).logits[0]
        difference = (logits - load_file(path.with_suffix(".safetensors"))["target_logits"]).abs().max()
        print(f"{path.parent.name}: the target's logits differ by {difference:.1e}")
        assert difference < 1e-4
