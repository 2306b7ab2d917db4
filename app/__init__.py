"""See where speculative decoding gains its speed. Only the names in `__all__` are public."""

from .api import compare, load, run
from .errors import DraftscopeError
from .trace.records import Comparison, Trace
from .version import VERSION as __version__

__all__ = ["Comparison", "DraftscopeError", "Trace", "__version__", "compare", "load", "run"]
