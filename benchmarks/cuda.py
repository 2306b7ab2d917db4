"""What a pass costs on a GPU, as a CUDA graph and launch by launch. The weights are random, in real shapes.

python -m benchmarks.cuda [--smoke]
"""

import argparse
from collections.abc import Sequence
from functools import partial

import torch
from rich.console import Console
from transformers import AutoModelForCausalLM, PreTrainedModel, Qwen2Config

from app.kernels.cuda.graphs import GraphDecoder
from app.kernels.modules import stock_decoder
from app.loading.devices import clock_for

from .kernels import POSITIONS, cost_cells, cost_table, pass_costs, seconds

FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {"Qwen2.5-0.5B": (151936, 896, 4864, 24, 14, 2), "Qwen2.5-7B": (152064, 3584, 18944, 28, 28, 4)}
SMOKE_SHAPES = {"tiny draft": (256, 32, 64, 1, 2, 1), "tiny target": (256, 64, 128, 2, 4, 2)}
CACHED = 128


def _build(shape: Sequence[int], device: str) -> PreTrainedModel:
    torch.manual_seed(0)
    with torch.device(device):
        config = Qwen2Config(**dict(zip(FIELDS, shape, strict=True)))
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--smoke", action="store_true", help="tiny models on the CPU, to try the script only")
    smoke = parser.parse_args(arguments).smoke
    if not smoke and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --smoke tries the script on the CPU")

    table, graphed = cost_table(POSITIONS, "first start s"), []
    for name, shape in (SMOKE_SHAPES if smoke else SHAPES).items():
        model = _build(shape, "cpu" if smoke else "cuda")
        fast = GraphDecoder(model, lambda _device: lambda step: step) if smoke else GraphDecoder(model)
        for kernel, decoder in (
            ("stock", stock_decoder(model)),
            ("static" if smoke else "cuda-graphs", fast),
        ):
            first = seconds(
                partial(decoder.new_cache().reset, [1], max_length=CACHED, max_draft=max(POSITIONS) - 1)
            )
            prefill, costs = pass_costs(
                decoder, CACHED, 2 if smoke else 30, POSITIONS, clock_for({model.device})
            )
            table.add_row(name, kernel, *cost_cells(prefill, costs), f"{first:.2f}")
        if fast.fallback:
            raise SystemExit(f"{name}: {fast.fallback}")
        graphed.append(dict(zip(POSITIONS, costs, strict=True)))

    draft, target = graphed
    print("CPU, no graphs: these figures say nothing about a GPU" if smoke else torch.cuda.get_device_name())
    Console(width=140, markup=False).print(table)
    print(f"draft step / target step: {draft[1] / target[1]:.2f}")
    print(f"6 positions / 1, target: {target[6] / target[1]:.2f}")


if __name__ == "__main__":
    main()
