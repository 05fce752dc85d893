"""What every phase is given: the plan, the run's places, and ways to report. It cannot read how far the run is."""

import contextlib
import json
import os
import re
import signal
import threading
import time
from pathlib import Path
from typing import Any, Literal

from runner.credentials.secrets import Secrets
from runner.models import Model, RunRecord
from runner.outcomes import Halt, Outcome, State
from runner.pipeline.queueing import ExtraTime, awaits_recovery, longest_turn
from runner.pipeline.state import RunState
from runner.preflight.plan import Plan
from runner.process import Cancellation
from runner.progress import Event, Listener
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.locks import LockQueue, LockRequest, LockTimeout
from runner.store.records import write_record
from runner.store.reserve import Reserve
from runner.store.syncing import Syncer
from runner.text import one_line, storable
from runner.workspace.run_workspace import Workspace

# A journal line outlasts a power cut. These steps vouch for files, so those reach the disk before the line does.
_STEPS_THAT_SYNC_ALL = frozenset(
    {
        *("workspace.made", "agent.starting", "worker.answered", "workspace.settled"),
        *("redacted", "abandoned", "preserved", "closed"),
    }
)
# At these, the checks' copies may exist.
_STEPS_THAT_SYNC_CHANGES = frozenset({"agent.ended", "result.built", "result.saved", "verify.ended"})
# In the run's private folder: those copies, and what recovery can do without. In the agent's home, the login is
# synced whenever it changes, and a follow-up that finds no conversation starts a new one.
_THROWAWAY = re.compile(
    r"spare[^/]*|transfer|guest-[^/]*-copy|[^/]*-home"
    r"|runner-[^/]*-(setup|verify|service|shell)-\w+|runner-[^/]*/(home|overlays/\d+/work)"
)


class Context:
    def __init__(
        self,
        paths: RunPaths,
        plan: Plan,
        record: RunRecord,
        state: RunState,
        journal: Journal,
        listener: Listener | None,
        cancellation: Cancellation,
    ) -> None:
        self.id = paths.id
        self.paths = paths
        self.plan = plan
        self.settings = plan.settings
        self.agent = plan.load_agent()
        self.workspace = Workspace(plan.source, paths)
        self.secrets = Secrets.load(paths.secrets)
        self.secrets.hide_variables(plan.variables)
        self.reserve = Reserve(paths.private / "reserve")
        self.held = contextlib.ExitStack()
        """What is let go when this process is done with the run."""
        # A worktree is on the state folder's disk, and a guest can close it to us.
        tree = self.workspace.tree if self.workspace.in_place else self.workspace.tree.parent
        self.syncer = Syncer(paths.private, [self.workspace.git_dir, tree])
        self.writing = threading.RLock()
        """Held while the state is written out, and while another thread changes its part of it."""
        self._record = record
        self._state = state
        self._journal = journal
        self._listener = listener
        self._cancellation = cancellation
        self._phase_began: float | None = None
        self._interrupted = False

    def checkpoint(self, step: str) -> None:
        """Put the state on disk, after the files that it vouches for. Call it before making a thing, and after."""
        try:
            self._write_step(step)
        except OSError:
            if not self.reserve.release():
                raise
            self._write_step(step)

    def checkpoint_sandboxes(self, step: str) -> None:
        """For another thread, which may find the rest of the state in the middle of a step."""
        with self.writing:
            record, state = (it.model_dump(mode="json", include={"sandboxes"}) for it in (self._record, self._state))
            self._journal.append(step, {"record": record, "ledger": state})

    def sync_files(self, step: str) -> None:
        """All that ``step`` vouches for, whether the runner, git or a guest has written it."""
        # With no copy left to spare, one call is quicker than a search of a large tree for the agent's changes.
        if step in _STEPS_THAT_SYNC_ALL or (step == "agent.ended" and self.syncer.are_copies_synced):
            self.syncer.sync_all()
            return
        git_dir = self.workspace.git_dir
        if step == "agent.ended":
            self.syncer.sync_changes([self.workspace.tree], enter=lambda folder: True)
        elif step == "result.saved":
            folders = [git_dir / name for name in ("objects/pack", "refs", "logs/refs", "reftable")]
            self.syncer.sync_changes(folders, enter=lambda folder: True)
        own = [self.paths.private, self.paths.evidence]
        self.syncer.sync_changes(own, enter=lambda folder: not _THROWAWAY.fullmatch(folder.path))

    def learn_secrets(self, login_file: bytes) -> bool:
        """Whether it held a new one. `secrets.save` makes them last."""
        return self.secrets.add(self.agent.credentials.secrets_in(login_file))

    def enter(self, phase: str | None) -> None:
        record = self._record
        moment = time.monotonic()
        if record.phase and self._phase_began is not None:
            for name in (record.phase, "total"):
                record.timings[name] = round(record.timings.get(name, 0) + moment - self._phase_began, 3)
        record.phase = phase
        record.waiting_for = None
        self._phase_began = moment
        if phase:
            self.emit("phase", phase)
            with contextlib.suppress(OSError):  # only for onlookers
                self.publish_record()

    def emit(self, kind: Literal["opened", "phase", "waiting", "command", "warning"], text: str = "") -> None:
        if self._listener:
            # A listener that fails, such as one whose terminal has closed, must not cost the work.
            with contextlib.suppress(Exception):
                self._listener(Event(self.id, kind, text if kind == "phase" else self.secrets.redact_text(text)))

    def warn(self, text: str) -> None:
        if (text := storable(text)) not in self._record.warnings:
            self._record.warnings.append(text)
            self.emit("warning", text)

    def quote(self, text: str, limit: int = 200) -> str:
        """An excerpt of a guest's words. They are redacted first, since a secret that is cut short is not found."""
        return one_line(self.secrets.redact_text(text), limit)

    def waiting_for(self, reason: str | None) -> None:
        """Call it again and again while waiting, and with ``None`` afterwards."""
        is_new = reason and reason != self._record.waiting_for
        self._record.waiting_for = reason
        if reason and is_new:
            self.publish_record()
            self.emit("waiting", reason)
        if reason:
            self.halt_if_cancelled()

    def take_lock(self, queue: LockQueue, subject: str, what: str, hint: str = "") -> None:
        """Wait, within `--lock-wait`, for a login or a folder that another run has."""
        turn = longest_turn(self.settings, subject)
        request = LockRequest(self.id, subject, str(self.paths.evidence), repo=self._record.repo, longest_turn_s=turn)

        def tell(ahead: LockRequest) -> None:
            advice = hint if ahead.is_alive() else f", which was interrupted: runner recover {ahead.name}"
            self.waiting_for(ahead.explain(what) + advice)

        try:
            queue.acquire(
                request,
                self.settings.lock_wait,
                tell,
                ExtraTime(self.paths.home, self.plan, self.id, queue, subject),
                lambda ahead: awaits_recovery(self.paths.home, self.plan, ahead),
            )
        except LockTimeout as timeout:
            reason = f"{timeout.explain(what)}{'' if timeout.is_stuck else hint}; {self.agent.title} was not started"
            raise Halt(Outcome.LOCK_TIMEOUT, reason, advice=[timeout.advice]) from None
        self.waiting_for(None)

    def interrupt(self) -> None:
        """After `KeyboardInterrupt` or its like: nothing new is started, and the caller hears no more."""
        self._interrupted = True
        self._listener = None

    def cancelled(self) -> bool:
        return self.cancellation_cause() is not None

    def cancellation_cause(self) -> Halt | None:
        if number := self._cancellation.signal_number:
            return Halt(Outcome.CANCELLED, f"stopped by {signal.Signals(number).name}", number)
        if self._interrupted:
            return Halt(Outcome.CANCELLED, "interrupted by the calling program", signal.SIGINT)
        if os.path.exists(self.paths.stop_request):
            return _cause_of_stop(self.paths.stop_request)
        return None

    def halt_if_cancelled(self) -> None:
        if halt := self.cancellation_cause():
            raise halt

    def log(self, name: str) -> Path:
        """Where raw output goes. It reaches the evidence only once it is redacted."""
        return self.paths.spool / name

    def log_name(self, name: str) -> str:
        """The name that a log has in the current attempt."""
        number = len(self._record.attempts)
        return f"attempt-{number}-{name}" if number > 1 else name

    def publish_record(self) -> None:
        with self.writing:
            write_record(self.paths, self._outgoing(self._record))

    def redacted_record(self) -> RunRecord:
        return RunRecord(**self._outgoing(self._record))

    def _write_step(self, step: str) -> None:
        if step in _STEPS_THAT_SYNC_ALL | _STEPS_THAT_SYNC_CHANGES:
            self.sync_files(step)
        with self.writing:
            record = self._outgoing(self._record)
            self._journal.append(step, {"record": record, "ledger": self._outgoing(self._state)})
            # While a run goes on, onlookers get a new record with each phase.
            if record["state"] != State.RUNNING or not self.paths.record.exists():
                write_record(self.paths, record)

    def _outgoing(self, model: Model) -> dict[str, Any]:
        """As JSON, with its free text redacted. What the run goes on from stays as it is."""
        plain = model.model_dump(mode="json")
        if not self.secrets.may_be_in_json(json.dumps(plain)):
            return plain
        return model.model_dump(mode="json", context=self.secrets)


def _cause_of_stop(request: Path) -> Halt:
    """The request is empty, unless it passes on a signal that the run's starter got."""
    try:
        passed_on = signal.Signals(int(request.read_bytes()))
    except (OSError, ValueError):
        return Halt(Outcome.CANCELLED, "stopped by `runner stop`", signal.SIGTERM)
    return Halt(Outcome.CANCELLED, f"stopped by {passed_on.name}", passed_on.value)
