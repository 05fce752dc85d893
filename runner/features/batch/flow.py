"""Working through a batch: so many tasks at a time, in file order, each to one result."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from runner.errors import RunnerError, describe
from runner.features.batch.executors import WORKER_LOST, WORKER_UNFIT, Executor, StopSignal, see_through
from runner.features.batch.planning import plan_for
from runner.features.batch.progress import Latest, Progress
from runner.features.batch.tasks import Task
from runner.outcomes import Outcome, State
from runner.preflight.login import check_login
from runner.preflight.plan import Plan
from runner.store.home import Home, RunPaths
from runner.store.records import Document, read_record

_MOST_RUNS_ON_LOST_WORKERS = 3
# The task had no fair try, so a resume gives it a new run.
_CUT_SHORT = (Outcome.CANCELLED, Outcome.USAGE_LIMIT, Outcome.LOCK_TIMEOUT)
# The login is of no use for now, so every further task would end in the same way.
_HOLDING = (Outcome.USAGE_LIMIT, Outcome.LOCK_TIMEOUT, Outcome.AUTH_CHANGED)
_TRY_LATER = Outcome.USAGE_LIMIT.exit_code()
_PRESERVED = Outcome.AUTH_CHANGED.exit_code()


@dataclass
class Row:
    """How one task stands. The records stay on disk, so that memory does not grow with them."""

    task: Task
    run_id: str | None = None
    status: str = "waiting"
    """Then `running`, and then an outcome."""
    reason: str = ""
    exit_code: int | None = None
    done: bool = False
    """It gets no further run, also not on a resume."""


def rows_of(tasks: list[Task], progress: Progress | None) -> list[Row]:
    rows = [Row(task) for task in tasks]
    for row in rows:
        if progress and (latest := progress.latest(row.task.key)):
            row.run_id = latest.id
            if latest.outcome:
                row.status, row.exit_code, row.done = latest.outcome, latest.exit_code, True
    return rows


@dataclass
class Batch:
    home: Home
    rows: list[Row]
    plans: dict[str, Plan]
    progress: Progress
    place: Executor
    jobs: int
    stop_signal: StopSignal

    def work(self, on_change: Callable[[Row], None]) -> None:
        """``on_change`` is called from other threads, when a run starts and when it ends."""
        # What was in flight comes first: it may still be at work, or hold the login.
        due = sorted((row for row in self.rows if not row.done), key=lambda row: not self._is_open(row))
        with ThreadPoolExecutor(self.jobs) as pool:
            for row in due:
                pool.submit(self._take, row, on_change)

    def result(self, row: Row) -> Document:
        """The task's record, or the error that stands for a task with no run."""
        try:
            if row.run_id and self.home.run(row.run_id).evidence.exists():
                return read_record(self.home.run(row.run_id))
        except RunnerError as error:
            return {"error": error.as_json()}
        if row.done:
            message = f"run {row.run_id} ended as {row.status}, and its record has been removed since"
            return {"error": RunnerError("record_removed", message).as_json()}
        why = self.stop_signal.hold.message if self.stop_signal.hold else "the batch was stopped"
        return {"error": RunnerError("not_started", f"{row.task.place} waits: {why}", "add --resume").as_json()}

    @property
    def exit_code(self) -> int:
        codes, hold = {row.exit_code for row in self.rows}, self.stop_signal.hold
        if codes == {0}:
            return 0
        if number := self.stop_signal.cancellation.signal_number:
            return 128 + number
        if _PRESERVED in codes:
            return _PRESERVED
        return _TRY_LATER if hold and hold.code in (*_HOLDING, "token_too_short") else 1

    def _is_open(self, row: Row) -> bool:
        return bool(row.run_id and self.home.run(row.run_id).private.exists())

    def _take(self, row: Row, on_change: Callable[[Row], None]) -> None:
        try:
            if self._needs_run(row, on_change):
                for _ in range(_MOST_RUNS_ON_LOST_WORKERS):
                    if self.stop_signal.applied or not _worker_failed(self._run(row, on_change)):
                        break
        except Exception as error:
            # A task's own failure is an outcome. This is the machine's, and would meet the next task too.
            known = error if isinstance(error, RunnerError) else RunnerError("system_error", describe(error))
            self.stop_signal.hold = self.stop_signal.hold or known
            row.status = State.INTERRUPTED.value if self._is_open(row) else "waiting"

    def _needs_run(self, row: Row, on_change: Callable[[Row], None]) -> bool:
        if not row.run_id:
            return True
        paths = self.home.run(row.run_id)
        if exists := paths.evidence.exists() or paths.private.exists():
            row.status = State.RUNNING.value
            see_through(paths, self.stop_signal.cancellation)
        if not (exists and paths.evidence.exists()):  # recovery removes a run that died before it began
            row.status = "waiting"
            return True
        record = self._take_in(row, paths, on_change)
        if record["state"] != State.FINISHED:
            self._hold_after(record)
        return record["state"] == State.FINISHED and not row.done

    def _run(self, row: Row, on_change: Callable[[Row], None]) -> Document:
        shared = self.plans[row.task.key]
        if (mode := shared.login_mode(self.home)).uses_login:  # a long batch can outlast the token that preflight saw
            check_login(mode, mode.read(), shared.settings)
        # An id that no run has yet is used again: should a killed batch's child still open it, only one of the two can.
        paths = self.home.run(row.run_id) if row.run_id and row.status == "waiting" else None
        paths = paths or self.progress.new_run(row.task.key)
        row.run_id, row.status, row.reason, row.exit_code = paths.id, State.RUNNING.value, "", None
        on_change(row)
        self.place.carry_out(paths, plan_for(row.task, shared, paths.id, self.jobs), self.stop_signal)
        record = self._take_in(row, paths, on_change)
        self._hold_after(record)
        return record

    def _take_in(self, row: Row, paths: RunPaths, on_change: Callable[[Row], None]) -> Document:
        record = read_record(paths)
        row.status, row.reason = record["outcome"] or record["state"], record["reason"] or ""
        row.exit_code = record["exit_code"]
        if record["state"] == State.FINISHED and record["outcome"] not in _CUT_SHORT and not _worker_failed(record):
            self.progress.note(row.task.key, Latest(id=paths.id, outcome=row.status, exit_code=row.exit_code))
            row.done = True
        on_change(row)
        return record

    def _hold_after(self, record: Document) -> None:
        # A changed lease closes the login to nobody, since it cannot have been refreshed.
        is_harmless = record["outcome"] == Outcome.AUTH_CHANGED and record["worker"]
        if record["outcome"] in _HOLDING and not (is_harmless or self.stop_signal.hold):
            message = f"run {record['id']} ended as {record['outcome']}: {record['reason']}"
            fix = "" if record["outcome"] == Outcome.USAGE_LIMIT else next(iter(record["next"]), "")
            self.stop_signal.hold = RunnerError(record["outcome"], message, fix)


def _worker_failed(record: Document) -> bool:
    return record["outcome"] == Outcome.RUNNER_FAILED and str(record["reason"]).startswith((WORKER_LOST, WORKER_UNFIT))
