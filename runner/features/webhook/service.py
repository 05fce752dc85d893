"""What the routes do, apart from HTTP."""

from dataclasses import dataclass
from typing import Literal

from runner.api import Runner
from runner.config.task import checked_task
from runner.errors import Refusal, RunnerError
from runner.features.webhook.dispatch import Dispatcher, Log
from runner.features.webhook.messages import Waiting
from runner.features.webhook.tickets import Ticket, Tickets
from runner.models import RunRecord
from runner.outcomes import State
from runner.review.report import render
from runner.snippets.result import Execution
from runner.snippets.run import execute
from runner.snippets.settings import Options as SnippetOptions
from runner.store.records import load_record

ReportFormat = Literal["html", "markdown"]


@dataclass(frozen=True)
class Bounds:
    jobs: int
    max_queue: int
    max_body: int
    exec_jobs: int
    exec_timeout: float


@dataclass(frozen=True)
class Service:
    runner: Runner
    tickets: Tickets
    dispatcher: Dispatcher
    snippet_options: SnippetOptions
    bounds: Bounds
    log: Log

    def submit(self, task: str, key: str | None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        ticket, is_new = self.tickets.accept(checked_task(task), key)
        if is_new:
            self.log(f"{ticket.id} accepted")
            self.dispatcher.wake()
        return ticket.id, is_new

    def status(self, run_id: str) -> RunRecord | Waiting:
        """The run's record, or `Waiting`. The user's other runs cannot be reached, since they have no ticket."""
        ticket = self.tickets.get(run_id)
        return self._record(ticket) or self._waiting(ticket)

    def all_open(self) -> list[RunRecord | Waiting]:
        return [self._record(ticket) or self._waiting(ticket) for ticket in self.tickets.all_open()]

    def report(self, run_id: str, form: ReportFormat) -> str:
        ticket = self.tickets.get(run_id)
        if record := self._record(ticket):
            return render(record, form)
        raise Refusal("no_run", f"task {run_id} has no run: {ticket.reason or 'it is queued'}", f"GET /runs/{run_id}")

    def run_snippet(self, code: str, language: str, task_id: str | None, timeout: float) -> Execution:
        return execute(code, language, task_id=task_id, **self.snippet_options | {"timeout": timeout})

    def _record(self, ticket: Ticket) -> RunRecord | None:
        paths = self.runner.home.run(ticket.id)
        if ticket.stage == "closed" and not ticket.outcome and not paths.evidence.exists():
            raise Refusal("run_removed", f"run {ticket.id} has ended, and was removed by `runner clean`")
        try:
            record = load_record(paths) if paths.evidence.exists() else None
        except RunnerError as error:
            if error.code != "not_opened":
                raise
            return None
        if record and record.state is State.INTERRUPTED and ticket.stage != "closed":
            record.state = State.RUNNING
            record.waiting_for = "recovery, since its runner died"
        return record

    def _waiting(self, ticket: Ticket) -> Waiting:
        ended = ticket.stage == "closed"
        return Waiting(
            id=ticket.id,
            state="finished" if ended else "queued",
            outcome=ticket.outcome,
            reason=ticket.reason,
            waiting_for=None if ended else self.dispatcher.held_because,
            created_at=ticket.created_at,
        )
