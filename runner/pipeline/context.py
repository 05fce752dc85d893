"""An open run: its plan, record and ledger, held under its lock."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from runner.credentials.secrets import Secrets
from runner.errors import describe
from runner.files import sync_disks
from runner.models import Model, RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.state import Cause, RunState
from runner.preflight.plan import Plan
from runner.process import Cancellation
from runner.progress import Event, Listener
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.records import write_record
from runner.store.reserve import Reserve
from runner.text import one_line, storable
from runner.workspace.places import Workspace
from runner.workspace.spare_checkout import SpareCheckout

# A journal line outlasts a power cut. These steps vouch for files, so those reach the disk before the line does.
_VOUCHING_STEPS = frozenset(
    {
        *("workspace.made", "agent.starting", "agent.ended", "worker.answered", "result.built", "result.saved"),
        *("verify.ended", "workspace.settled", "redacted", "abandoned", "preserved", "closed"),
    }
)


class Halt(Exception):
    """Ends the work early, with an outcome. Saving and teardown still follow."""

    def __init__(self, outcome: Outcome, reason: str, signal_number: int | None = None) -> None:
        super().__init__(reason)
        self.cause = Cause(outcome=outcome, reason=storable(reason), signal=signal_number)


class Run:
    def __init__(
        self,
        paths: RunPaths,
        plan: Plan,
        record: RunRecord,
        ledger: RunState,
        journal: Journal,
        listener: Listener | None,
        cancellation: Cancellation,
    ) -> None:
        self.paths, self.plan, self.record, self.ledger = paths, plan, record, ledger
        self.id, self.settings = paths.id, plan.settings
        self.workspace = Workspace(plan.source, paths)
        self.secrets = Secrets.load(paths.secrets)
        self.secrets.hide_variables(plan.variables)
        self._journal, self._listener, self._cancellation = journal, listener, cancellation
        self._phase_began: float | None = None
        self._interrupted = False
        self.is_recovering = False
        self.reserve = Reserve(paths.private / "reserve")
        self.spare: SpareCheckout | None = None
        self.held = contextlib.ExitStack()
        """What is let go when this process is done with the run."""

    @property
    def base(self) -> str:
        assert self.record.base_commit
        return self.record.base_commit

    @property
    def start(self) -> str:
        assert self.record.start_commit
        return self.record.start_commit

    @property
    def agent_time_left(self) -> float:
        return self.settings.timeout - sum(attempt.duration_s or 0 for attempt in self.record.attempts)

    @property
    def needs_decision(self) -> bool:
        return bool(self.ledger.leak or self.ledger.doubt or self.login_unreconciled)

    @property
    def login_unreconciled(self) -> bool:
        return self.record.auth.changed and not self.record.auth.reconciled

    def note(self, step: str) -> None:
        """Put the state on disk. Call it before making a thing, and after finishing with one."""
        try:
            self._write_step(step)
        except OSError:
            if not self.reserve.release():
                raise
            self._write_step(step)

    @property
    def is_closed(self) -> bool:
        return self._journal.steps[-1:] == ["closed"]

    def sync_files(self) -> None:
        """Everything that the runner, git or a guest has written for this run."""
        sync_disks(self.paths.private, self.workspace.tree, self.workspace.git_dir)

    def _write_step(self, step: str) -> None:
        if step in _VOUCHING_STEPS:
            self.sync_files()
        record = self._outgoing(self.record)
        self._journal.append(step, {"record": record, "ledger": self._outgoing(self.ledger)})
        # While a run goes on, onlookers get a new record with each phase.
        if record["state"] != State.RUNNING or not self.paths.record.exists():
            write_record(self.paths, record)

    def publish_record(self) -> None:
        write_record(self.paths, self._outgoing(self.record))

    def redacted_record(self) -> RunRecord:
        return RunRecord(**self._outgoing(self.record))

    def enter(self, phase: str | None) -> None:
        moment = time.monotonic()
        if self.record.phase and self._phase_began is not None:
            for name in (self.record.phase, "total"):
                self.record.timings[name] = round(self.record.timings.get(name, 0) + moment - self._phase_began, 3)
        self.record.phase, self.record.waiting_for, self._phase_began = phase, None, moment
        if phase:
            self.tell("phase", phase)
            with contextlib.suppress(OSError):  # only for onlookers
                self.publish_record()

    def tell(self, kind: Literal["opened", "phase", "waiting", "command", "warning"], text: str = "") -> None:
        if self._listener:
            # A listener that fails, such as one whose terminal has closed, must not cost the work.
            with contextlib.suppress(Exception):
                self._listener(Event(self.id, kind, self.secrets.redact_text(text)))

    def warn(self, text: str) -> None:
        if (text := storable(text)) not in self.record.warnings:
            self.record.warnings.append(text)
            self.tell("warning", text)

    def quote(self, text: str, limit: int = 200) -> str:
        """An excerpt of a guest's words. They are redacted first, since a secret that is cut short is not found."""
        return one_line(self.secrets.redact_text(text), limit)

    def wait_for(self, reason: str) -> None:
        """Call it again and again while waiting."""
        if self.record.waiting_for != reason:
            self.record.waiting_for = reason
            self.publish_record()
            self.tell("waiting", reason)
        self.halt_if_cancelled()

    def fail(self, outcome: Outcome, reason: str, signal_number: int | None = None) -> None:
        """The earliest cause wins."""
        self.ledger.cause = self.ledger.cause or Halt(outcome, reason, signal_number).cause

    def interrupt(self) -> None:
        """After `KeyboardInterrupt` or its like: nothing new is started, and the caller hears no more."""
        self._interrupted = True
        self._listener = None

    def cancelled(self) -> bool:
        return (
            self._interrupted or self._cancellation.signal_number is not None or os.path.exists(self.paths.stop_request)
        )

    def halt_if_cancelled(self) -> None:
        if number := self._cancellation.signal_number:
            raise Halt(Outcome.CANCELLED, f"stopped by {signal.Signals(number).name}", number)
        if self._interrupted:
            raise Halt(Outcome.CANCELLED, "interrupted by the calling program", signal.SIGINT)
        if self.cancelled():
            raise Halt(Outcome.CANCELLED, "stopped by `runner stop`", signal.SIGTERM)

    @contextlib.contextmanager
    def until_halted(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failed = Halt(Outcome.RUNNER_FAILED, f"during {self.record.phase}: {describe(error)}")
            cause = (error if isinstance(error, Halt) else failed).cause
            if self.ledger.cause and self.ledger.saved:
                self.warn(f"no further attempt was made: {cause.reason}")
            self.ledger.cause = self.ledger.cause or cause

    def log(self, name: str) -> Path:
        """Where raw output goes. It reaches the evidence only once it is redacted."""
        return self.paths.spool / name

    def log_name(self, name: str) -> str:
        """The name that a log has in the current attempt."""
        number = len(self.record.attempts)
        return f"attempt-{number}-{name}" if number > 1 else name

    def _outgoing(self, model: Model) -> dict[str, Any]:
        """As JSON, with its free text redacted. What the run goes on from stays as it is."""
        plain = model.model_dump(mode="json")
        if not self.secrets.may_be_in_json(json.dumps(plain)):
            return plain
        return model.model_dump(mode="json", context=self.secrets)
