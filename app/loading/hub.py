"""Finds a model's files, in a folder or on the Hugging Face Hub, and downloads the safe ones."""

import glob
import io
import json
import re
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors
from tqdm.auto import tqdm

from ..errors import DraftscopeError, first_line
from ..paths import user_path
from .catalogue import local_checkpoints

_WEIGHTS = re.compile(r"model(\.safetensors)?(-\d+-of-\d+)?\.safetensors")
_SMALL = re.compile(r"[^/]+\.(json|jinja|model|tiktoken)|(merges|vocab)\.txt")
_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^/?#]+(?:/[^/?#]+)?)(?:[/?#].*)?")


@dataclass(frozen=True)
class ModelFiles:
    """A model whose config and tokenizer are on disk. Its weights may not be yet."""

    name: str
    folder: Path
    revision: str | None
    weight_bytes: int
    missing: dict[str, int] = field(default_factory=dict)  # file name -> bytes still to download


class _Silent(tqdm):
    """A progress bar that counts and draws nothing."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["file"] = io.StringIO()
        super().__init__(*args, **options)


def clean_name(text: str) -> str:
    """A Hub id or path, from whatever was pasted."""
    name = text.strip().strip("\"'").strip()
    url = _URL.fullmatch(name)
    return url[1] if url else name


def locate(text: str) -> ModelFiles:
    """Fetch all but the weights. A model that is already on disk needs no network."""
    name = clean_name(text)
    folder = local_checkpoints().get(name) or user_path(name)
    try:
        is_folder, is_file = folder.is_dir(), folder.is_file()
    except (OSError, ValueError):
        is_folder = is_file = False
    if is_folder:
        _check_files(name, [file.name for file in folder.iterdir()])
        return ModelFiles(name, folder, None, _weight_bytes(folder))
    if is_file:
        raise DraftscopeError(f"{name} is a file. Give the folder with config.json and safetensors weights.")
    if name.startswith(("/", ".", "~")) or "\\" in name:
        raise DraftscopeError(f"There is no folder {name}. Check the path.")
    name = re.sub(r"\s*/\s*", "/", name).rstrip("/")
    with _explained(name):
        return _cached(name) or _remote(name)


def is_on_disk(text: str) -> bool:
    name = clean_name(text)
    try:
        return name in local_checkpoints() or user_path(name).is_dir() or _cached(name) is not None
    except (OSError, ValueError):
        return False


def download(model: ModelFiles) -> Iterator[int]:
    """Fetch the missing weights, yielding the bytes done so far. Closing the iterator stops it."""
    meters: list[tqdm] = []
    stop = threading.Event()

    class Meter(_Silent):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            meters.extend([self] if self.unit == "B" else [])

        def update(self, n: float | None = 1) -> None:
            if stop.is_set():
                raise CancelledError
            super().update(n)

    if not model.missing:
        return
    pool = ThreadPoolExecutor(1)
    task = pool.submit(
        hub.snapshot_download,
        model.name,
        revision=model.revision,
        allow_patterns=[*model.missing],
        tqdm_class=Meter,
    )
    try:
        while wait([task], timeout=0.5).not_done:
            # One meter counts the bytes transferred and another those written, so their sum is too much.
            yield int(max((meter.n for meter in meters), default=0))
        with _explained(model.name):
            task.result()
    finally:
        stop.set()
        pool.shutdown(wait=False)


def _cached(name: str) -> ModelFiles | None:
    config = hub.try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    index = folder / "model.safetensors.index.json"
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else None
    has_weights = all((folder / shard).exists() for shard in shards or ["model.safetensors"])
    has_tokenizer = any(any(folder.glob(files)) for files in ("tokenizer.*", "spiece.model", "vocab.json"))
    return (
        ModelFiles(name, folder, folder.name, _weight_bytes(folder))
        if has_weights and has_tokenizer
        else None
    )


def _remote(name: str) -> ModelFiles:
    info = hub.model_info(name, files_metadata=True, timeout=20)
    sizes = {file.rfilename: file.size for file in info.siblings or []}
    _check_files(name, list(sizes))
    # Asking for the branch, not the commit, records the branch's commit for the next offline start.
    small = [glob.escape(file) for file in sizes if _SMALL.fullmatch(file)]
    folder = Path(hub.snapshot_download(name, allow_patterns=small, tqdm_class=_Silent))
    revision = folder.name
    weights = {
        file: size or hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision)).size or 0
        for file, size in sizes.items()
        if _WEIGHTS.fullmatch(file)
    }
    missing = {file: size for file, size in weights.items() if not (folder / file).exists()}
    return ModelFiles(name, folder, revision, sum(weights.values()), missing)


def _check_files(name: str, files: list[str]) -> None:
    if "config.json" in files and any(map(_WEIGHTS.fullmatch, files)):
        return
    if any(file.endswith(".gguf") for file in files):
        cause = "has only GGUF weights, which are for llama.cpp. Use the model that it was converted from"
    elif "adapter_config.json" in files:
        cause = "is an adapter, not a whole model. Merge it into its base model and give that folder"
    elif "config.json" not in files:
        cause = "has no config.json, so it is not a transformers model. Give a model's own id or folder"
    elif any(file.endswith((".bin", ".pt", ".pth", ".ckpt")) for file in files):
        cause = "has only pickled weights, which can run code when loaded. Convert them to safetensors"
    else:
        cause = "has no model.safetensors. Give a model with safetensors weights"
    raise DraftscopeError(f"{name} {cause}.")


def weight_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _WEIGHTS.fullmatch(file.name))


def _weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in weight_files(folder))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn the Hub's errors into messages that say what to do."""
    login = "run `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.HFValidationError:
        message = f"{name[:80]!r} is neither a folder nor a Hub id. An id looks like owner/model."
    except errors.GatedRepoError:
        message = f"{name} is gated. Accept its terms at huggingface.co/{name}, then {login}."
    except errors.RepositoryNotFoundError:
        message = f"There is no model or folder {name}. Check the spelling; if it is private, {login}."
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = f"Check the spelling and your access: {login}" if status < 429 else "Try again later"
        message = f"The Hub refused {name} (HTTP {status}). {remedy}."
    except (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, httpx2.TransportError):
        message = f"{name} is not on disk and the Hub cannot be reached. Connect, or give a local folder."
    except OSError as error:
        message = f"Downloading {name} failed: {first_line(error)}. Check the disk's free space and retry."
    else:
        return
    raise DraftscopeError(message)
