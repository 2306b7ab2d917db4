"""See where speculative decoding gains its speed. Only the names in `__all__` are public."""

from .api import compare, inspect, load, run, tune
from .errors import DraftscopeError
from .trace.records import Comparison, Trace
from .trace.report import Report
from .version import VERSION as __version__

__all__ = [
    "Comparison",
    "DraftscopeError",
    "Report",
    "Trace",
    "__version__",
    "compare",
    "inspect",
    "load",
    "run",
    "tune",
]
