"""Hand a coding task to an agent in a disposable sandbox, and get back a branch, a verdict and the evidence.

The names in ``__all__`` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import RunHandle, Runner, start
    from runner.errors import Refusal, RunnerError, UsageError
    from runner.models import RunRecord
    from runner.outcomes import Outcome, State
    from runner.process import Cancellation
    from runner.progress import Event
    from runner.review.apply import Applied
    from runner.runs.candidates.comparison import Comparison
    from runner.runs.clean import Cleaned
    from runner.snippets.log import executions
    from runner.snippets.result import Execution
    from runner.snippets.run import execute

__version__ = "0.3.0"
__all__ = [
    "Applied",
    "Cancellation",
    "Cleaned",
    "Comparison",
    "Event",
    "Execution",
    "Outcome",
    "Refusal",
    "RunHandle",
    "RunRecord",
    "Runner",
    "RunnerError",
    "State",
    "UsageError",
    "execute",
    "executions",
    "start",
]

# Resolved on first use, so that `runner --help` does not pay for pydantic and GitPython.
_MODULES = {
    "Applied": "runner.review.apply",
    "Cancellation": "runner.process",
    "Cleaned": "runner.runs.clean",
    "Comparison": "runner.runs.candidates.comparison",
    "Event": "runner.progress",
    "Execution": "runner.snippets.result",
    "Outcome": "runner.outcomes",
    "Refusal": "runner.errors",
    "RunHandle": "runner.api",
    "RunRecord": "runner.models",
    "Runner": "runner.api",
    "RunnerError": "runner.errors",
    "State": "runner.outcomes",
    "UsageError": "runner.errors",
    "execute": "runner.snippets.run",
    "executions": "runner.snippets.log",
    "start": "runner.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'runner' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
