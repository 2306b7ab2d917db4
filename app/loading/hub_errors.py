"""Says why the Hub could not give a model, and what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches

import httpx2
from huggingface_hub import errors

from ..engine.drafters import keywords
from ..errors import DraftscopeError, first_line
from . import catalogue


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the Hub's errors into messages that say what to do."""
    login = "run `hf auth login` or set HF_TOKEN"
    # Only a name with an owner can be private.
    check = (
        f"Check the spelling; if it is private, {login}."
        if "/" in name
        else "A Hub id looks like owner/model."
    )
    try:
        yield
    except errors.HFValidationError:
        remedy = _meant(name) or "An id looks like owner/model."
        message = f"{name[:80]!r} is neither a folder nor a Hub id. {remedy}"
    except errors.RevisionNotFoundError:
        message = f"The Hub has no such revision of {name}. Check the branch, tag or commit."
    except errors.GatedRepoError:
        message = f"{name} is gated. Accept its terms at huggingface.co/{name}, then {login}."
    except errors.RepositoryNotFoundError:
        message = f"There is no model or folder {name}. {_meant(name) or check}"
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = _meant(name) or check if status < 429 else "Try again later."
        message = f"The Hub refused {name} (HTTP {status}). {remedy}"
    except (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, httpx2.TransportError):
        remedy = ("/" not in name and _meant(name)) or "Connect, or give a local folder."
        message = f"{name} is not on disk and the Hub cannot be reached. {remedy}"
    except OSError as error:
        message = f"Downloading {name} failed: {first_line(error)}. Check the disk's free space and retry."
    else:
        return
    raise DraftscopeError(message)


def _meant(name: str) -> str:
    """A sentence on the keyword, pair or catalogue's model of which `name` looks like a slip, or nothing."""
    pairs, typed = catalogue.pairs(), name.lower()[:200]
    words = [] if "/" in typed else [word for word in re.split(r"\W+", typed) if word in keywords()]
    if close := words or get_close_matches(typed, keywords(), n=1, cutoff=0.7):
        return "" if typed == close[0] else f"Did you mean the draft {close[0]}?"
    if typed in pairs and typed not in pairs[typed].target.lower().split("/"):
        return f"That is the name of a pair, whose target is {pairs[typed].target}."
    known = [model for pair in pairs.values() for model in (pair.target, pair.draft) if "/" in model]
    spellings = {spelling.lower(): model for model in known for spelling in (model, model.partition("/")[2])}
    close = get_close_matches(typed, spellings, n=1, cutoff=0.9)
    return f"Did you mean {spellings[close[0]]}?" if close and spellings[close[0]] != name else ""
