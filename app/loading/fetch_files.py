"""A program that downloads files from the Hub, which `downloads.py` runs by its path.

It reads its request as a line of JSON, and stops when its input closes. It writes pickles: the bytes done
so far, and any error. It imports nothing of Draftscope's, so that it starts at once.
"""

import io
import json
import os
import pickle
import signal
import sys
import threading
from typing import Any

from huggingface_hub import hf_hub_download
from tqdm import tqdm


def _tell(news: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(news))
    sys.stdout.buffer.flush()


def _fetch(file: str, before: int, options: dict[str, Any]) -> None:
    class Meter(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            settings.update(file=io.StringIO(), disable=False)
            super().__init__(*arguments, **settings)

        def update(self, n: float = 1) -> None:
            super().update(n)
            _tell(before + int(self.n))

    hf_hub_download(filename=file, tqdm_class=Meter, **options)


def _interrupt_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGINT)


def _main() -> None:
    options = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits one that is ignored
    threading.Thread(target=_interrupt_when_input_closes, daemon=True).start()
    done = 0
    try:
        for file, size in options.pop("files").items():
            _fetch(file, done, options)
            done += size
    except Exception as error:
        _tell(error)


if __name__ == "__main__":
    _main()
