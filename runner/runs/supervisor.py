"""Launching runs, waiting for them, recovering those whose process died, and knowing when no more should start.

The library, the command line, batches, the webhook and Ray's workers all do these things here.
"""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from runner.credentials.account_lock import AccountLock
from runner.errors import Refusal, RunnerError
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.queueing import runs_ahead
from runner.pipeline.run import execute
from runner.preflight.login import check_login
from runner.preflight.plan import Plan
from runner.process import Cancellation, cancelled_by_signals, wait_until
from runner.progress import Listener
from runner.runs import events, ownership, warm_parent
from runner.runs import recover as recovery
from runner.runs.candidates.notification import announce_winner
from runner.runs.control import request_stop
from runner.store.home import Home, RunPaths
from runner.store.records import is_live, load_record
from runner.text import one_line
from runner.units import format_duration

WORKER_LOST = "worker_lost"
WORKER_UNFIT = "worker_unfit"
"""The values of `reason_code` for a run that failed through no fault of its task."""

HOLDING_OUTCOMES = (Outcome.USAGE_LIMIT, Outcome.LOCK_TIMEOUT, Outcome.AUTH_CHANGED)
"""The login is of no use for now, so every further run would end in the same way."""

_TICK_S = 0.01  # a queue starts its next run only when it has seen this one end
_ANSWER_S = 180  # longer than a run's lock is waited for


@contextlib.contextmanager
def open_run(home: Home, plan: Plan, listener: Listener | None, cancellation: Cancellation) -> Iterator[CurrentRun]:
    """A new run that this process owns. Its events are stored."""
    with ownership.opened(home, plan, events.storing(home, listener), cancellation) as run:
        yield run


def execute_plan(
    home: Home,
    plan: Plan,
    listener: Listener | None = None,
    cancellation: Cancellation | None = None,
    *,
    on_open: Callable[[CurrentRun], None] = lambda run: None,
) -> RunRecord:
    """Run it in this process. Without a ``cancellation``, signals cancel it."""
    if cancellation is None:
        with cancelled_by_signals(cancellation := Cancellation()):
            return execute_plan(home, plan, listener, cancellation, on_open=on_open)
    ahead = runs_ahead(home, plan)
    with open_run(home, plan, listener, cancellation) as run:
        run.record.queued_behind = ahead
        on_open(run)
        record = execute(run)
        announce_winner(run)
        return record


def launch(home: Home, plan: Plan, *, detached: bool = False) -> RunPaths:
    """Run it in a process of its own, which outlives this one. Return as soon as the run exists.

    Nobody watches a ``detached`` run, so it waits out the runs ahead of it, and warns if a logout would end it.
    """
    try:
        return home.run(_start_process(home, _job_for(plan, detached=detached)))
    except RunnerError:
        # A queue that was killed can leave a process behind that opens the run after all.
        if plan.run_id and exists(home.run(plan.run_id)):
            return home.run(plan.run_id)
        raise


def launch_together(home: Home, plans: Sequence[Plan], *, detached: bool = False) -> list[RunnerError]:
    """`launch` each. Return the errors of those that could not be opened, and raise one if none could.

    One process takes all the plans and then divides, so a kill of this one leaves all started, or none. No run goes
    on before all are open, so none can take itself for the last to end while another is still to begin.
    """
    answers = _ask_process(home, {"together": [_job_for(plan, detached=detached) for plan in plans]})
    errors = [RunnerError(**answer["error"]) for answer in answers if "error" in answer]
    if len(errors) == len(answers):
        raise errors[0]
    return errors


def exists(paths: RunPaths) -> bool:
    return paths.evidence.exists() or paths.private.exists()


def has_begun(paths: RunPaths) -> bool:
    """Whether the run has a record. One that died before that is removed, so that its id can be launched again."""
    try:
        load_record(paths)
    except RunnerError as error:
        if error.code != "not_opened":
            return exists(paths)
        with contextlib.suppress(Refusal):  # it is alive
            ownership.discard_unopened(paths)
        return False
    return True


def stop(paths: RunPaths, signal_number: int | None = None) -> None:
    """Ask the run to save its work and end, and return at once. It ends as if it had got that signal itself."""
    try:
        request_stop(paths, signal_number)
    except Refusal:  # it was interrupted, and its recovery has just begun
        request_stop(paths, signal_number)


def wait(
    paths: RunPaths,
    timeout: float = math.inf,
    *,
    may_recover: bool = True,
    cancellation: Cancellation | None = None,
    passes_signal_on: bool = False,
    give_up: Callable[[], object] = lambda: False,
    on_recovery: Callable[[], object] = lambda: None,
) -> RunRecord | None:
    """The record once the run has ended, or as it stands after ``timeout`` or ``give_up``.

    A run whose process has died is recovered, once, and in a process of its own, so that this call can always be
    left. ``cancellation`` stops the run: as `runner stop` does, or with ``passes_signal_on`` as its signal would.
    ``None`` stands for a run that died before it began, and is gone.
    """
    deadline = time.monotonic() + timeout

    def is_cancelled() -> bool:
        return bool(cancellation and cancellation.signal_number)

    def wait_for_owner() -> bool:
        seconds = deadline - time.monotonic()
        wait_until(lambda: not is_live(paths) or give_up() or is_cancelled(), seconds, tick=_TICK_S)
        if cancellation and is_cancelled() and is_live(paths):
            stop(paths, cancellation.signal_number if passes_signal_on else None)
            wait_until(lambda: not is_live(paths) or give_up(), deadline - time.monotonic())
        return not (is_live(paths) or give_up())

    while wait_for_owner() and may_recover and needs_recovery(paths):
        on_recovery()
        try:
            _start_process(paths.home, {"recover": paths.id})
        except RunnerError as error:
            if error.code != "run_is_live":
                raise
            # Whoever has its lock may be recovering it, or only looking, so the one recovery is still to come.
            if time.monotonic() >= deadline:
                break
        else:
            may_recover = False
    return load_record(paths) if exists(paths) else None


def needs_recovery(paths: RunPaths) -> bool:
    """Whether nobody owns the run, though it is neither closed nor waiting for the user's decision."""
    if is_live(paths) or not paths.private.exists():
        return False
    return not paths.record.exists() or load_record(paths).state is not State.PRESERVED


def recover(
    paths: RunPaths,
    way_out: recovery.WayOut | None = None,
    listener: Listener | None = None,
    cancellation: Cancellation | None = None,
) -> RunRecord | None:
    """Recover it in this process. ``None`` stands for a run that died before it began. A live one raises `Refusal`."""
    return recovery.recover(paths, way_out, events.storing(paths.home, listener), cancellation)


def close_abandoned_runs(home: Home) -> None:
    """Save the work of runs that nobody waits for any more, and run none of their checks."""
    without_checks = Cancellation()
    without_checks.cancel()
    for paths in map(home.run, home.open_run_ids()):
        with contextlib.suppress(RunnerError):
            if needs_recovery(paths):
                recover(paths, cancellation=without_checks)


def hold_after(record: RunRecord) -> RunnerError | None:
    """Why a queue should start nothing after this run. The error's code is the outcome."""
    if record.outcome is None or record.outcome not in HOLDING_OUTCOMES:
        return None
    if record.outcome is Outcome.AUTH_CHANGED and record.worker:
        return None  # a worker has a lease, which cannot have been refreshed, and so closes the login to nobody
    fix = "" if record.outcome is Outcome.USAGE_LIMIT else next(iter(record.next), "")
    return RunnerError(record.outcome.value, f"run {record.id} ended as {record.outcome}: {record.reason}", fix)


def require_fresh_login(home: Home, plan: Plan) -> None:
    """A queue can outlast the token that preflight saw."""
    mode = plan.login_mode(home)
    if mode.uses_login:
        check_login(mode, mode.read(), plan.settings)


def require_free_login(home: Home, plan: Plan) -> None:
    """A run would wait only so long for the login, and end as `lock_timeout`. A queue can wait for ever."""
    auth = plan.settings.auth
    for request in AccountLock(home, plan.account).requests() if plan.account else ():
        if request.owner and (auth == "copy" or (auth == "lease" and not request.is_alive())):
            fix = f"runner {'wait' if request.is_alive() else 'diagnose'} {request.name}"
            raise Refusal("login_in_use", f"the login is held by {request.describe()}", fix)


def _job_for(plan: Plan, *, detached: bool) -> dict[str, Any]:
    if detached and "lock_wait" not in plan.settings.model_fields_set:
        plan = plan.model_copy(update={"waits_out": None})
    return {"plan": plan.model_dump(mode="json"), "detached": detached}


def _start_process(home: Home, job: dict[str, Any]) -> str:
    """Return the run's id once the new process owns the run."""
    (answer,) = _ask_process(home, job)
    if "error" in answer:
        raise RunnerError(**answer["error"])
    return str(answer["id"])


def _ask_process(home: Home, job: dict[str, Any]) -> list[dict[str, Any]]:
    """Hand ``job`` to `detached`, and return an answer for each run."""
    try:
        out, err = warm_parent.ask(json.dumps({"home": str(home.root), **job}).encode(), _ANSWER_S)
    except TimeoutError:
        message = f"the run's process gave no answer in {format_duration(_ANSWER_S)}"
        raise RunnerError("not_started", message, "runner ls shows whether it starts after all") from None
    if not out:
        raise RunnerError("not_started", f"the run did not start: {one_line(err[-300:].decode(errors='replace'), 300)}")
    return list(map(json.loads, out.splitlines()))
