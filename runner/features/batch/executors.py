"""Where a batch's runs are carried out."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from runner.errors import RunnerError
from runner.outcomes import State
from runner.preflight.plan import Plan
from runner.process import Cancellation, wait_until
from runner.runs.control import request_stop
from runner.runs.detached import detach
from runner.runs.recover import recover
from runner.store.home import RunPaths
from runner.store.records import is_live, read_record

WORKER_LOST = "the worker was lost"
WORKER_UNFIT = "no worker could take it"
"""How the reason begins, where the fault was not the task's."""


@dataclass
class StopSignal:
    cancellation: Cancellation = field(default_factory=Cancellation)
    hold: RunnerError | None = None
    """Why no more tasks start. Those that have started go on."""

    @property
    def applied(self) -> bool:
        return bool(self.hold or self.cancellation.signal_number)


class Executor(Protocol):
    @property
    def default_jobs(self) -> int: ...

    def carry_out(self, paths: RunPaths, plan: Plan, stop_signal: StopSignal) -> None:
        """Return once the run has ended in this machine's store. Raises `RunnerError` if none could be opened."""


class LocalExecutor:
    """One process for each run, so that a crash of one, or of the batch, costs no other its work."""

    default_jobs = min(os.cpu_count() or 1, 8)

    def carry_out(self, paths: RunPaths, plan: Plan, stop_signal: StopSignal) -> None:
        try:
            detach(paths.home, plan)
        except RunnerError:
            if not paths.evidence.exists():  # otherwise a batch that was killed has opened it after all
                raise
        see_through(paths, stop_signal.cancellation)


def see_through(paths: RunPaths, cancellation: Cancellation) -> None:
    """Wait for a run that another process owns, and recover it if that one dies."""

    def wait(also_until: Callable[[], object]) -> None:
        wait_until(lambda: not is_live(paths) or also_until(), math.inf)

    wait(lambda: cancellation.signal_number)
    if is_live(paths):
        request_stop(paths)
        wait(lambda: False)
    if paths.private.exists() and not (paths.record.exists() and read_record(paths)["state"] == State.PRESERVED):
        recover(paths, cancellation=cancellation)
