"""From what was typed to a batch that is ready to work. Every refusal comes before the first run."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.api import Runner
from runner.errors import Refusal, UsageError
from runner.features.batch.executors import Executor, LocalExecutor
from runner.features.batch.flow import Batch, Row, rows_of
from runner.features.batch.planning import Planner
from runner.features.batch.progress import Options, Progress
from runner.features.batch.tasks import read_batch
from runner.features.cluster import checks
from runner.preflight.plan import Plan
from runner.preflight.project import Ask
from runner.runs.stop_signal import StopSignal


@dataclass(frozen=True)
class BatchRequest:
    file: Path
    options: Options
    trusted: bool = False
    resume: bool = False
    restart: bool = False
    dry_run: bool = False


class Launch:
    """Making one creates nothing."""

    def __init__(self, runner: Runner, request: BatchRequest, ask: Ask | None) -> None:
        if request.resume and request.restart:
            raise UsageError("bad_option", "--resume and --restart exclude each other", "choose one")
        file = read_batch(request.file)
        self._runner = runner
        self._request = request
        self._tasks = file.tasks
        self._progress = Progress(runner.home, file.path, runner.repo)
        self.options = self._options()
        if self.options.ray is not None:
            checks.check_address(self.options.ray)
        self.rows = self._rows()
        planner = Planner(runner, self.options, request.trusted, ask, may_install=not request.dry_run)
        self.plans: dict[str, Plan] = planner.plans([row.task for row in self.rows if not row.done], file.defaults)

    @contextlib.contextmanager
    def batch(self) -> Iterator[Batch]:
        with self._progress.held(), self._executor() as executor:
            rows = self._rows()  # another runner may have had the progress file until now
            if not self._request.resume:
                self._progress.forget()
            self._progress.save_options(self.options.as_used_by(plan.saved_flags for plan in self.plans.values()))
            self._progress.save_tasks([row.task.key for row in rows])
            jobs = min(self.options.jobs or executor.default_jobs, max(len(self.plans), 1))
            yield Batch(self._runner.home, rows, self.plans, self._progress, executor, jobs, StopSignal())

    def _executor(self) -> contextlib.AbstractContextManager[Executor]:
        if self.options.ray is None or not self.plans:
            return contextlib.nullcontext(LocalExecutor(self._runner))
        checks.check_cluster(self.options.ray)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        from runner.features.cluster.driver import attached

        return attached(self.options.ray, self._runner.home, self.plans.values())

    def _options(self) -> Options:
        typed = self._request.options
        earlier = self._progress.options
        if not self._request.resume:
            return typed
        if earlier is None:
            message = f"no batch of {self._request.file} was started in this folder"
            raise UsageError("no_such_batch", message, "change to where it was started, or leave out --resume")
        return typed.over(earlier)

    def _rows(self) -> list[Row]:
        rows = rows_of(self._tasks, self._progress)
        if self._request.resume:
            return rows
        if not self._request.restart and any(row.run_id for row in rows) and not all(row.done for row in rows):
            message = f"{sum(row.done for row in rows)} of the {len(rows)} tasks in {self._request.file} have a result"
            fix = "--resume does the rest, and --restart does all of them again"
            raise Refusal("batch_unfinished", f"an earlier batch is unfinished: {message}", fix)
        return rows_of(self._tasks, None)
