"""Downloads a model's weights, with progress, in a way that Stop can end.

huggingface_hub ends a Xet transfer only at an interrupt in the main thread. So the download has a process
of its own, whose interrupt also makes the library delete the partial file.
"""

import json
import pickle
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import IO

from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers

from ..errors import DraftscopeError
from .hub import ModelFiles
from .hub_errors import explained

_PROGRAM = [sys.executable, "-P", str(Path(__file__).with_name("fetch_files.py"))]
_PATIENCE = 5  # seconds for it to clear up


class _Progress:
    done = 0

    def follow(self, news: IO[bytes]) -> None:
        while news.peek(1):  # type: ignore[attr-defined]
            if isinstance(told := pickle.load(news), Exception):
                raise told
            # Xet has one meter for the bytes received and another for those written.
            self.done = max(self.done, told)


def download(model: ModelFiles) -> Iterator[int]:
    """Fetch the missing weights, yielding the bytes done so far. Closing the iterator stops it."""
    if not model.missing:
        return
    request = {
        "repo_id": model.repository,
        "revision": model.revision,
        "files": model.missing,
        "endpoint": constants.ENDPOINT,
        "cache_dir": str(constants.HF_HUB_CACHE),
        "headers": build_hf_headers(),  # a notebook's token is known only to its own process
    }
    pipe, progress = subprocess.PIPE, _Progress()
    with (
        subprocess.Popen(
            _PROGRAM, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        ) as process,
        ThreadPoolExecutor(1) as thread,
    ):
        assert process.stdin and process.stdout
        task = thread.submit(progress.follow, process.stdout)
        try:
            with explained(model.name):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
                while wait([task], timeout=0.5).not_done:
                    yield progress.done
                task.result()
        finally:
            with suppress(OSError):
                process.stdin.close()
            wait([task], timeout=_PATIENCE)
            process.kill()
    if not all((model.folder / file).exists() for file in model.missing):
        raise DraftscopeError(f"The download of {model.name} ended before it was whole. Try again.")
