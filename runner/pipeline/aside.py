"""The context of a run of the checks that only informs the verdict: it reports no phases and no progress."""

import threading
from pathlib import Path
from typing import Literal

from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context


class Aside(Context):
    """It may be used from another thread, beside the run's own."""

    def __init__(self, main: Context, logs: Path | None = None) -> None:
        vars(self).update(vars(main))  # the same plan, places, secrets and locks
        self.abandoned = threading.Event()
        self._main = main
        self._logs = logs or main.paths.spool

    def checkpoint(self, step: str) -> None:
        self._main.checkpoint_sandboxes(step)

    def enter(self, phase: str | None) -> None:
        pass

    def emit(self, kind: Literal["opened", "phase", "waiting", "command", "warning"], text: str = "") -> None:
        pass

    def warn(self, text: str) -> None:
        """The result's own run warns of the same things. Only `prepare` has no such run."""
        if self.plan.kind == "prepare":
            self._main.warn(text)

    def cancellation_cause(self) -> Halt | None:
        if self.abandoned.is_set():
            return Halt(Outcome.CANCELLED, "the run no longer needs it")
        return self._main.cancellation_cause()

    def log(self, name: str) -> Path:
        return self._logs / name
