"""Runs app.py under the real `spaces` package on a machine with no GPU: python -m tests.zero_gpu_space MODE.

"place" keeps the package's pretend CUDA, and reports where the models were put at start-up.
"run" keeps the models on the CPU, so that jobs can really run in the package's forks.
"""

import json
import runpy
import sys

import torch


def run():
    pass


def place():
    from app.loading.jobs import shared_pool

    runpy.run_path("app.py")
    placed = [loaded.info() for loaded in shared_pool()._models.values()]
    print(json.dumps([[info.device, info.kernel] for info in placed]))


if __name__ == "__main__":
    # `spaces` expects a CUDA build of torch while it is imported.
    built_for, torch.version.cuda = torch.version.cuda, torch.version.cuda or "13.0"
    if built_for is None:
        torch._C._cuda_init, torch.cuda._is_in_bad_fork = None, bool

    torch.version.cuda = built_for
    {"run": run, "place": place}[sys.argv[1]]()
