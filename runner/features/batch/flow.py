"""Working through a batch: so many tasks at a time, in file order, each to one result."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from runner.errors import RunnerError, describe
from runner.features.batch.executors import Executor
from runner.features.batch.progress import Latest, Progress
from runner.features.batch.tasks import Task
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.preflight.plan import Plan
from runner.runs import supervisor
from runner.runs.stop_signal import StopSignal
from runner.store.home import Home
from runner.store.records import load_record

_MOST_RUNS_ON_LOST_WORKERS = 3
# The task had no fair try, so a resume gives it a new run.
_CUT_SHORT = (Outcome.CANCELLED, Outcome.USAGE_LIMIT, Outcome.LOCK_TIMEOUT)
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
                row.status = latest.outcome
                row.exit_code = latest.exit_code
                row.done = True
    return rows


@dataclass
class Batch:
    home: Home
    rows: list[Row]
    plans: dict[str, Plan]
    progress: Progress
    executor: Executor
    jobs: int
    stop_signal: StopSignal

    def work(self, on_change: Callable[[Row], None]) -> None:
        """``on_change`` is called from other threads, when a run starts and when it ends."""
        # What was in flight comes first: it may still be at work, or hold the login.
        due = sorted((row for row in self.rows if not row.done), key=lambda row: not self._is_open(row))
        with ThreadPoolExecutor(self.jobs) as pool:
            for row in due:
                pool.submit(self._run_task, row, on_change)

    def result(self, row: Row) -> RunRecord | RunnerError:
        """The task's record, or the error that stands for a task with no run."""
        try:
            if row.run_id and self.home.run(row.run_id).evidence.exists():
                return load_record(self.home.run(row.run_id))
        except RunnerError as error:
            return error
        if row.done:
            message = f"run {row.run_id} ended as {row.status}, and its record has been removed since"
            return RunnerError("record_removed", message)
        why = self.stop_signal.hold.message if self.stop_signal.hold else "the batch was stopped"
        return RunnerError("not_started", f"{row.task.location} waits: {why}", "add --resume")

    @property
    def exit_code(self) -> int:
        codes = {row.exit_code for row in self.rows}
        hold = self.stop_signal.hold
        if codes == {0}:
            return 0
        if number := self.stop_signal.cancellation.signal_number:
            return 128 + number
        if _PRESERVED in codes:
            return _PRESERVED
        return _TRY_LATER if hold and hold.code in (*supervisor.HOLDING_OUTCOMES, "token_too_short") else 1

    def _is_open(self, row: Row) -> bool:
        return bool(row.run_id and self.home.run(row.run_id).private.exists())

    def _run_task(self, row: Row, on_change: Callable[[Row], None]) -> None:
        try:
            if self._needs_run(row, on_change):
                for _ in range(_MOST_RUNS_ON_LOST_WORKERS):
                    if self.stop_signal.is_set or not worker_failed(self._run_once(row, on_change)):
                        break
        except Exception as error:
            # A task's own failure is an outcome. This is the machine's, and would meet the next task too.
            known = error if isinstance(error, RunnerError) else RunnerError("system_error", describe(error))
            self.stop_signal.hold_for(known)
            row.status = State.INTERRUPTED.value if self._is_open(row) else "waiting"

    def _needs_run(self, row: Row, on_change: Callable[[Row], None]) -> bool:
        """It waits for the run that an earlier batch left."""
        if not row.run_id:
            return True
        row.status = State.RUNNING.value
        record = supervisor.wait(self.home.run(row.run_id), cancellation=self.stop_signal.cancellation)
        if record is None:
            row.status = "waiting"
            return True
        self._update_row(row, record, on_change)
        if record.state is not State.FINISHED:
            self.stop_signal.hold_for(supervisor.hold_after(record))
        return record.state is State.FINISHED and not row.done

    def _run_once(self, row: Row, on_change: Callable[[Row], None]) -> RunRecord:
        shared = self.plans[row.task.key]
        supervisor.require_fresh_login(self.home, shared)
        # An id that no run has yet is used again: should a killed batch's child still open it, only one of the two can.
        if not row.run_id or row.status != "waiting":
            row.run_id = self.progress.new_run_id(row.task.key)
        row.status = State.RUNNING.value
        row.reason = ""
        row.exit_code = None
        on_change(row)
        entry = row.task.entry
        self.executor.execute(shared.for_batch_task(entry.task, entry.name, row.run_id, self.jobs), self.stop_signal)
        record = load_record(self.home.run(row.run_id))
        self._update_row(row, record, on_change)
        self.stop_signal.hold_for(supervisor.hold_after(record))
        return record

    def _update_row(self, row: Row, record: RunRecord, on_change: Callable[[Row], None]) -> None:
        row.status = (record.outcome or record.state).value
        row.reason = record.reason or ""
        row.exit_code = record.exit_code
        if record.state is State.FINISHED and record.outcome not in _CUT_SHORT and not worker_failed(record):
            self.progress.save_latest(row.task.key, Latest(id=record.id, outcome=row.status, exit_code=row.exit_code))
            row.done = True
        on_change(row)


def worker_failed(record: RunRecord) -> bool:
    """Whether the run failed through no fault of its task, which then gets another."""
    if "reason_code" in record.model_fields_set:
        return record.reason_code in (supervisor.WORKER_LOST, supervisor.WORKER_UNFIT)
    # A record of release 0.1 has no code. There it is a run that was queued for a worker, and got no attempt back.
    return record.outcome is Outcome.RUNNER_FAILED and "queued" in record.timings and not record.attempts
