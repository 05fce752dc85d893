"""Turning tickets into runs. A run is a detached process, so it outlives the server, which then takes it up again."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from runner.api import Runner
from runner.errors import Refusal, RunnerError, describe
from runner.features.webhook.tickets import CANCELLED_EARLY, Ticket, Tickets
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.phases import notify
from runner.preflight.plan import Plan
from runner.preflight.request import Request
from runner.process import TICK_S, wait_until
from runner.runs import supervisor
from runner.store.home import RunPaths
from runner.units import format_duration

Log = Callable[[str], None]

# Codex gives the time of the reset only as prose.
_USAGE_LIMIT_PAUSE_S = 1800
_LONGEST_RETRY_S = 30
_MOST_RECOVERIES = 3
_IDLE_S = 0.5


class Dispatcher:
    def __init__(self, runner: Runner, tickets: Tickets, template: Request, log: Log) -> None:
        """Every run is ``template`` with another task, so nothing else in a request can reach one."""
        self.stopping = threading.Event()
        self.held_because: str | None = None
        self._runner = runner
        self._home = runner.home
        self._tickets = tickets
        self._template = template
        self._log = log
        self._taken: set[str] = set()
        self._failed_recoveries: collections.Counter[str] = collections.Counter()
        self._news = threading.Condition()
        self._held_until = 0.0
        self._retry_s = 1.0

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
        # A run that is still starting is stopped by its worker, which sees this once it has written `started`.
        if self._tickets.cancel(run_id).stage == "started":
            supervisor.stop(self._home.run(run_id))

    def _work(self) -> None:
        while not self.stopping.is_set():
            try:
                with self._next() as ticket:
                    if ticket:
                        self._run_ticket(ticket)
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

    def _run_ticket(self, ticket: Ticket) -> None:
        paths = self._home.run(ticket.id)
        if ticket.stage != "started":
            if not supervisor.exists(paths) and not self._launch(ticket):
                return
            # A killed server's last child may be opening this run just now, or have died at it.
            if not supervisor.has_begun(paths):
                self.stopping.wait(TICK_S)
                return
        if self._tickets.move(ticket.id, "started").cancel_wanted:
            supervisor.stop(paths)
        self._wait_and_close(paths)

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
            self._runner.launch(plan)
        except Exception:
            self._tickets.move(ticket.id, "queued")
            raise
        if time.monotonic() >= self._held_until:
            self.held_because = None
            self._retry_s = 1
        self._log(f"{ticket.id} started")
        return True

    def _plan(self, run_id: str) -> Plan | None:
        """Preflight is made anew for each task: the base moves, trust can lapse, and a login expires."""
        try:
            request = replace(self._template, task=self._tickets.task_of(run_id), run_id=run_id, becomes_last=False)
            plan = self._runner.plan(request)
        except Refusal as refusal:
            if [problem.code for problem in refusal.problems] != ["credential_in_request"]:
                raise
            self._runner.plan(self._template)  # raises if an option holds it, and not the task
            self._tickets.close(run_id, Outcome.RUNNER_FAILED, str(refusal))
            self._log(f"{run_id} refused: {refusal}")
            return None
        supervisor.require_free_login(self._home, plan)
        return plan

    def _wait_and_close(self, paths: RunPaths) -> None:
        try:
            record = supervisor.wait(
                paths,
                give_up=self.stopping.is_set,
                on_recovery=lambda: self._log(f"{paths.id} was interrupted, and is being recovered"),
            )
        except RunnerError as error:
            self._failed_recoveries[paths.id] += 1
            if error.code == "not_started" and self._failed_recoveries[paths.id] < _MOST_RECOVERIES:
                raise  # it may be the machine's fault, so the queue is held and the ticket stays open
            self._log(f"{paths.id} cannot be finished: {error}")
        else:
            if self.stopping.is_set() or (record and record.state is State.RUNNING):
                return  # its ticket stays open, and so it is waited for again
            if record:
                self._after(record)
        self._tickets.close(paths.id)

    def _after(self, record: RunRecord) -> None:
        self._log(f"{record.id} {record.outcome or record.state}: {record.reason}")
        if problem := notify.receipt_of(self._home.run(record.id)).get("problem"):
            self._log(f"{record.id} warning: the notification was not delivered: {problem}")
        # The other causes of a hold show at the login's lock, which is looked at before each task.
        if (hold := supervisor.hold_after(record)) and hold.code == Outcome.USAGE_LIMIT:
            pause = f"the next task starts {format_duration(_USAGE_LIMIT_PAUSE_S)} after it, or at a restart"
            self._hold(f"run {record.id} met the usage limit; {pause}", _USAGE_LIMIT_PAUSE_S)

    def _hold(self, reason: str, seconds: float) -> None:
        with self._news:
            if time.monotonic() + seconds < self._held_until:
                return
            self._held_until = time.monotonic() + seconds
            is_new = reason != self.held_because
            self.held_because = reason
        if is_new:
            self._log(f"the queue is held: {reason}")
