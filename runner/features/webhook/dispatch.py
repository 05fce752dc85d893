"""Turning tickets into runs. A run is a detached process, so it outlives the server, which then takes it up again."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from runner.credentials.account_lock import AccountLock
from runner.errors import Refusal, RunnerError, describe
from runner.features.webhook.tickets import CANCELLED_EARLY, Ticket, Tickets
from runner.outcomes import Outcome, State
from runner.pipeline.phases import notify
from runner.preflight.plan import Plan
from runner.preflight.planner import Preflight
from runner.preflight.request import Request
from runner.process import wait_until
from runner.runs.control import request_stop
from runner.runs.detached import detach
from runner.runs.recover import recover
from runner.store.home import Home, RunPaths
from runner.store.records import is_live, read_record
from runner.units import format_duration

Tell = Callable[[str], None]

# Codex gives the time of the reset only as prose.
_USAGE_LIMIT_PAUSE_S = 1800
_LONGEST_RETRY_S = 30
_IDLE_S = 0.5


class Dispatcher:
    def __init__(self, home: Home, tickets: Tickets, template: Request, tell: Tell) -> None:
        """Every run is ``template`` with another task, so nothing else in a request can reach one."""
        self.stopping = threading.Event()
        self.held_because: str | None = None
        self._home, self._tickets, self._template, self._tell = home, tickets, template, tell
        self._taken: set[str] = set()
        self._news = threading.Condition()
        self._held_until, self._retry_s = 0.0, 1.0

    @contextlib.contextmanager
    def working(self, jobs: int) -> Iterator[None]:
        workers = [threading.Thread(target=self._work, daemon=True) for _ in range(jobs)]
        for worker in workers:
            worker.start()
        try:
            yield
        finally:
            self.stopping.set()
            self.wake()
            # One that takes longer is cut off, and the next server goes on as it would after a kill.
            wait_until(lambda: not any(worker.is_alive() for worker in workers), 5)

    def wake(self) -> None:
        with self._news:
            self._news.notify_all()

    def cancel(self, run_id: str) -> None:
        # A run that is still starting is stopped by its worker, which looks at the wish after `started` is written.
        if self._tickets.cancel(run_id).stage == "started":
            with contextlib.suppress(Refusal):  # it is being recovered
                request_stop(self._home.run(run_id))

    def _work(self) -> None:
        while not self.stopping.is_set():
            try:
                with self._next() as ticket:
                    if ticket:
                        self._see_through(ticket)
            except Exception as error:
                # What stops this task would stop the next one too, so they all keep their places.
                self._hold(describe(error), self._retry_s)
                self._retry_s = min(self._retry_s * 2, _LONGEST_RETRY_S)
                self.stopping.wait(1)

    @contextlib.contextmanager
    def _next(self) -> Iterator[Ticket | None]:
        """Those that an earlier server left under way come first."""
        with self._news:
            held = time.monotonic() < self._held_until
            free = [one for one in self._tickets.all_open() if one.id not in self._taken]
            ticket = min(free, key=lambda one: one.stage == "queued", default=None)
            if ticket is None or (held and ticket.stage == "queued"):
                self._news.wait(_IDLE_S)
                ticket = None
            else:
                self._taken.add(ticket.id)
        try:
            yield ticket
        finally:
            if ticket:
                with self._news:
                    self._taken.remove(ticket.id)

    def _see_through(self, ticket: Ticket) -> None:
        paths = self._home.run(ticket.id)
        if ticket.stage != "started" and not _exists(paths) and not self._launch(ticket):
            return
        # A killed server's last child may be opening this run just now, or have died at it.
        if ticket.stage != "started" and not self._has_opened(paths):
            return
        if self._tickets.move(ticket.id, "started").cancel_wanted:
            with contextlib.suppress(Refusal):
                request_stop(paths)
        wait_until(lambda: self.stopping.is_set() or not is_live(paths), math.inf)
        if not self.stopping.is_set():
            self._conclude(paths)

    def _launch(self, ticket: Ticket) -> bool:
        """False for a task that has ended without a run."""
        if ticket.cancel_wanted:
            self._tickets.close(ticket.id, Outcome.CANCELLED, CANCELLED_EARLY)
            return False
        self._tickets.move(ticket.id, "queued")
        plan = self._plan(ticket.id)
        if plan is None or self._tickets.move(ticket.id, "starting").stage == "closed":
            return False
        try:
            detach(self._home, plan)
        except Exception:
            if not _exists(self._home.run(ticket.id)):
                self._tickets.move(ticket.id, "queued")
                raise
        if time.monotonic() >= self._held_until:
            self.held_because, self._retry_s = None, 1
        self._tell(f"{ticket.id} started")
        return True

    def _plan(self, run_id: str) -> Plan | None:
        """Preflight is made anew for each task: the base moves, trust can lapse, and a login expires."""
        try:
            request = replace(self._template, task=self._tickets.task_of(run_id), run_id=run_id, becomes_last=False)
            plan = Preflight(request, self._home).plan()
        except Refusal as refusal:
            if [problem.code for problem in refusal.problems] != ["credential_in_request"]:
                raise
            Preflight(self._template, self._home).plan()  # raises if an option holds it, and not the task
            self._tickets.close(run_id, Outcome.RUNNER_FAILED, str(refusal))
            self._tell(f"{run_id} refused: {refusal}")
            return None
        self._require_free_login(plan)
        return plan

    def _require_free_login(self, plan: Plan) -> None:
        """The run would wait only so long, and end as `lock_timeout`. The queue can wait for ever."""
        auth = plan.settings.auth
        for claim in AccountLock(self._home, plan.account).requests() if plan.account else ():
            if claim.owner and (auth == "copy" or (auth == "lease" and not claim.is_alive())):
                fix = f"runner {'wait' if claim.is_alive() else 'diagnose'} {claim.name}"
                raise Refusal("login_in_use", f"the login is held by {claim.describe()}", fix)

    def _has_opened(self, paths: RunPaths) -> bool:
        try:
            read_record(paths)
        except RunnerError as error:
            if error.code != "not_opened":
                return _exists(paths)
            with contextlib.suppress(Refusal):  # it is alive
                recover(paths)  # removes a run that died before it began, whose task can then start afresh
            self.stopping.wait(0.05)
            return False
        return True

    def _conclude(self, paths: RunPaths) -> None:
        try:
            if read_record(paths)["state"] == State.INTERRUPTED:
                self._tell(f"{paths.id} was interrupted, and is being recovered")
                recover(paths)
            record = read_record(paths)
        except RunnerError as error:
            if error.code == "run_is_live":
                return  # somebody else recovers it, and it is taken up again
            self._tell(f"{paths.id} cannot be finished: {error}")
        else:
            self._tell(f"{paths.id} {record['outcome'] or record['state']}: {record['reason']}")
            if problem := notify.receipt_of(paths).get("problem"):
                self._tell(f"{paths.id} warning: the notification was not delivered: {problem}")
            if record["outcome"] == Outcome.USAGE_LIMIT:
                pause = f"the next task starts {format_duration(_USAGE_LIMIT_PAUSE_S)} after it, or at a restart"
                self._hold(f"run {paths.id} met the usage limit; {pause}", _USAGE_LIMIT_PAUSE_S)
        self._tickets.close(paths.id)

    def _hold(self, reason: str, seconds: float) -> None:
        with self._news:
            if time.monotonic() + seconds < self._held_until:
                return
            self._held_until, told, self.held_because = time.monotonic() + seconds, self.held_because, reason
        if reason != told:
            self._tell(f"the queue is held: {reason}")


def _exists(paths: RunPaths) -> bool:
    return paths.private.exists() or paths.evidence.exists()
