"""Where a batch's runs are executed."""

import os
from typing import Protocol

from runner.api import Runner
from runner.preflight.plan import Plan
from runner.runs import supervisor
from runner.runs.stop_signal import StopSignal


class Executor(Protocol):
    @property
    def default_jobs(self) -> int: ...

    def execute(self, plan: Plan, stop_signal: StopSignal) -> None:
        """Return once the run has ended in this machine's store. Raises `RunnerError` if none could be opened."""


class LocalExecutor:
    """One process for each run, so that a crash of one, or of the batch, costs no other its work."""

    default_jobs = min(os.cpu_count() or 1, 8)

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def execute(self, plan: Plan, stop_signal: StopSignal) -> None:
        run = self._runner.launch(plan)
        supervisor.wait(self._runner.home.run(run.id), cancellation=stop_signal.cancellation)
