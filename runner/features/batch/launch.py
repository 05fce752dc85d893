"""From what was typed to a batch that is ready to work. Every refusal comes before the first run."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal, UsageError
from runner.features.batch.executors import Executor, LocalExecutor, StopSignal
from runner.features.batch.flow import Batch, Row, rows_of
from runner.features.batch.planning import Planner
from runner.features.batch.progress import Options, Progress
from runner.features.batch.tasks import read_batch
from runner.features.cluster import checks
from runner.preflight.plan import Plan
from runner.preflight.project import Ask
from runner.store.home import Home


@dataclass(frozen=True)
class BatchRequest:
    file: Path
    cwd: Path
    options: Options
    trusted: bool = False
    resume: bool = False
    restart: bool = False
    dry_run: bool = False


class Launch:
    """Making one creates nothing."""

    def __init__(self, home: Home, request: BatchRequest, ask: Ask | None) -> None:
        if request.resume and request.restart:
            raise UsageError("bad_option", "--resume and --restart exclude each other", "choose one")
        file = read_batch(request.file)
        self._home, self._request, self._tasks = home, request, file.tasks
        self._progress = Progress(home, file.path, request.cwd)
        self.options = self._options()
        if self.options.ray is not None:
            checks.check_address(self.options.ray)
        self.rows = self._rows()
        planner = Planner(home, request.cwd, self.options, request.trusted, ask, may_install=not request.dry_run)
        self.plans: dict[str, Plan] = planner.plans([row.task for row in self.rows if not row.done], file.defaults)

    @contextlib.contextmanager
    def batch(self) -> Iterator[Batch]:
        with self._progress.held(), self._place() as place:
            rows = self._rows()  # another runner may have had the logbook until now
            if not self._request.resume:
                self._progress.forget()
            self._progress.note_options(self.options)
            jobs = min(self.options.jobs or place.default_jobs, max(len(self.plans), 1))
            yield Batch(self._home, rows, self.plans, self._progress, place, jobs, StopSignal())

    def _place(self) -> contextlib.AbstractContextManager[Executor]:
        if self.options.ray is None or not self.plans:
            return contextlib.nullcontext(LocalExecutor())
        checks.check_cluster(self.options.ray)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        from runner.features.cluster.driver import attached

        return attached(self.options.ray, self._home, self.plans.values())

    def _options(self) -> Options:
        typed, earlier = self._request.options, self._progress.options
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
