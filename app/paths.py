"""Where the data folders are: inside the package when installed, beside it in a checkout."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent

ASSETS = _ROOT / "assets"
MODELS = _ROOT / "models"


def user_path(text: str | os.PathLike[str]) -> Path:
    """With ~ expanded. Path.expanduser would raise on a slip such as ~models."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
