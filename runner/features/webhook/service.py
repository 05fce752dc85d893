"""What the routes do, apart from HTTP."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runner.config.task import checked_task
from runner.errors import Refusal, RunnerError
from runner.features.webhook.dispatch import Dispatcher, Tell
from runner.features.webhook.messages import Waiting
from runner.features.webhook.tickets import Ticket, Tickets
from runner.outcomes import State
from runner.store.home import Home
from runner.store.records import Document, read_record

ReportFormat = Literal["html", "markdown"]


@dataclass(frozen=True)
class Borrowed:
    """From other features, which this one may not import."""

    draw_report: Callable[[Document, Path, ReportFormat], str]
    execute: Callable[[str, str, str | None, float], Document]
    """Takes the code, its language, a task id and a timeout."""
    execution_type: type
    """What `execute` returns as JSON, for the OpenAPI document."""


@dataclass(frozen=True)
class Bounds:
    jobs: int
    max_queue: int
    max_body: int
    exec_jobs: int
    exec_timeout: float


@dataclass(frozen=True)
class Service:
    home: Home
    tickets: Tickets
    dispatcher: Dispatcher
    borrowed: Borrowed
    bounds: Bounds
    tell: Tell

    def submit(self, task: str, key: str | None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        ticket, is_new = self.tickets.accept(checked_task(task), key)
        if is_new:
            self.tell(f"{ticket.id} accepted")
            self.dispatcher.wake()
        return ticket.id, is_new

    def status(self, run_id: str) -> Document:
        """The run's record, or `Waiting`. The user's other runs cannot be reached, since they have no ticket."""
        ticket = self.tickets.get(run_id)
        return self._record(ticket) or self._waiting(ticket)

    def all_open(self) -> list[Document]:
        return [self._record(ticket) or self._waiting(ticket) for ticket in self.tickets.all_open()]

    def report(self, run_id: str, form: ReportFormat) -> str:
        ticket = self.tickets.get(run_id)
        if record := self._record(ticket):
            return self.borrowed.draw_report(record, self.home.run(run_id).evidence, form)
        raise Refusal("no_run", f"task {run_id} has no run: {ticket.reason or 'it is queued'}", f"GET /runs/{run_id}")

    def _record(self, ticket: Ticket) -> Document | None:
        paths = self.home.run(ticket.id)
        if ticket.stage == "closed" and not ticket.outcome and not paths.evidence.exists():
            raise Refusal("run_removed", f"run {ticket.id} has ended, and was removed by `runner clean`")
        try:
            record = read_record(paths) if paths.evidence.exists() else None
        except RunnerError as error:
            if error.code != "not_opened":
                raise
            return None
        if record and record["state"] == State.INTERRUPTED and ticket.stage != "closed":
            return record | {"state": State.RUNNING.value, "waiting_for": "recovery, since its runner died"}
        return record

    def _waiting(self, ticket: Ticket) -> Document:
        ended = ticket.stage == "closed"
        return Waiting(
            id=ticket.id,
            state="finished" if ended else "queued",
            outcome=ticket.outcome,
            reason=ticket.reason,
            waiting_for=None if ended else self.dispatcher.held_because,
            created_at=ticket.created_at,
        ).model_dump(mode="json")
