"""Runs app.py under the real `spaces` package on a machine with no GPU: python -m tests.zero_gpu_space MODE.

"place" keeps the package's pretend CUDA, and reports where the models were put at start-up.
"run" keeps the models on the CPU, so that jobs can really run in the package's forks.
"""

import json
import os
import runpy
import sys

import torch


def run():
    from app.kernels import choice
    from app.loading import devices, model, pool, spec

    spaces.zero.torch.init = lambda uuid: None
    spaces.zero.torch.move = lambda callback=None: None
    devices.choose_device = pool.choose_device = spec.choose_device = lambda wanted: torch.device("cpu")
    model.choose_kernel = lambda module, **_: choice.choose_kernel(module, stock=True)  # OpenMP cannot fork
    load, parent = model._load, os.getpid()
    model._load = lambda *arguments: (
        load(*arguments) if os.getpid() == parent else sys.exit("loaded in a fork")
    )
    runpy.run_path("app.py", run_name="__main__")


def place():
    from app.runs.jobs import shared_pool

    runpy.run_path("app.py")
    placed = [loaded.info() for loaded in shared_pool()._models.values()]
    print(json.dumps([[info.device, info.kernel] for info in placed]))


if __name__ == "__main__":
    # `spaces` expects a CUDA build of torch while it is imported.
    built_for, torch.version.cuda = torch.version.cuda, torch.version.cuda or "13.0"
    if built_for is None:
        torch._C._cuda_init, torch.cuda._is_in_bad_fork = None, bool
    import spaces.zero.torch

    torch.version.cuda = built_for
    {"run": run, "place": place}[sys.argv[1]]()
