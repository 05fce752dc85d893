"""The accepted tasks. Each is on disk, with the id of its run to come, before its request is answered."""

import contextlib
import hashlib
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runner.errors import Refusal, RunnerError
from runner.files import private_folder
from runner.models import now
from runner.outcomes import Outcome
from runner.store.home import Home
from runner.store.liveness import HeldLock

Stage = Literal["queued", "starting", "started", "closed"]
"""`starting` is written before the run opens. Whether it then did is told by the run's own folder."""

_FORMAT = 1
_SCHEMA = f"""
PRAGMA synchronous = EXTRA;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS tickets (
    place INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    key TEXT UNIQUE,
    digest TEXT NOT NULL,
    created_at TEXT NOT NULL,
    stage TEXT NOT NULL DEFAULT 'queued',
    cancel_wanted INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    reason TEXT,
    task TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS open_tickets ON tickets (place) WHERE stage != 'closed';
PRAGMA user_version = {_FORMAT};
"""
_SELECT = "SELECT id, created_at, stage, cancel_wanted, outcome, reason FROM tickets"
CANCELLED_EARLY = "cancelled before it started"


@dataclass(frozen=True)
class Ticket:
    id: str
    created_at: str
    stage: Stage
    cancel_wanted: bool
    outcome: str | None
    """Only for a task that ended without a run."""
    reason: str | None


def folder_for(home: Home, root: Path | None) -> Path:
    """Each repository has its own queue, so that no task is ever run in another."""
    return home.root / "serve" / (hashlib.sha256(os.fsencode(root)).hexdigest()[:16] if root else "scratch")


class Tickets:
    """One server at a time has it open. Any thread may call it."""

    def __init__(self, home: Home, folder: Path, max_waiting: int) -> None:
        self._home = home
        self._max_waiting = max_waiting
        self._path = folder / "queue.sqlite"
        private_folder(home.root)
        self._owner = HeldLock.take(private_folder(folder), 1)
        if self._owner is None:
            raise Refusal(
                "already_serving", "another `runner serve` takes the tasks for this repository", "stop it first"
            )
        self._lock = threading.RLock()
        self._database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        with self._locked() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise Refusal("newer_format", f"{self._path} was written by a newer runner", "upgrade the runner")
            database.executescript(_SCHEMA)
        self._open_ids = {ticket.id for ticket in self.all_open()}

    def accept(self, task: str, key: str | None) -> tuple[Ticket, bool]:
        """The task's ticket, and whether it is new. A repeated key is answered also when the queue is full."""
        digest = hashlib.sha256(task.encode()).hexdigest()
        with self._locked() as database:
            if earlier := database.execute("SELECT id, digest FROM tickets WHERE key = ?", [key]).fetchone():
                earlier_id, earlier_digest = earlier
                if earlier_digest != digest:
                    message = f"this Idempotency-Key belongs to run {earlier_id}, which has another task"
                    raise Refusal("key_reused", message, "give each task a key of its own")
                return self.get(earlier_id), False
            if sum(ticket.stage != "started" for ticket in self.all_open()) >= self._max_waiting:
                raise Refusal("queue_full", f"the queue is full, at {self._max_waiting}", "send it again later")
            # Longer than other ids: it has no folder while it waits, so a `runner start` could draw the same one.
            run_id = self._home.new_run().id + secrets.token_hex(2)
            database.execute(
                "INSERT INTO tickets (id, key, digest, created_at, task) VALUES (?, ?, ?, ?, ?)",
                [run_id, key, digest, now().isoformat(), task],
            )
            self._open_ids.add(run_id)
            return self.get(run_id), True

    def get(self, run_id: str) -> Ticket:
        with self._locked() as database:
            if row := database.execute(f"{_SELECT} WHERE id = ?", [run_id]).fetchone():
                return Ticket(*row)
        raise Refusal("no_such_run", "this server has accepted no task with that id", "give the whole id")

    def task_of(self, run_id: str) -> str:
        with self._locked() as database:
            return str(database.execute("SELECT task FROM tickets WHERE id = ?", [run_id]).fetchone()[0])

    def all_open(self) -> list[Ticket]:
        """In the order of their arrival."""
        with self._locked() as database:
            return [Ticket(*row) for row in database.execute(f"{_SELECT} WHERE stage != 'closed' ORDER BY place")]

    def is_open(self, run_id: str) -> bool:
        """It never waits for the disk."""
        return run_id in self._open_ids

    def move(self, run_id: str, stage: Literal["queued", "starting", "started"]) -> Ticket:
        """A closed ticket stays closed."""
        with self._locked() as database:
            database.execute("UPDATE tickets SET stage = ? WHERE id = ? AND stage != 'closed'", [stage, run_id])
            return self.get(run_id)

    def close(self, run_id: str, outcome: Outcome | None = None, reason: str | None = None) -> None:
        """The task's text goes. From here on it is in the run's record, or nowhere."""
        with self._locked() as database:
            database.execute(
                "UPDATE tickets SET stage = 'closed', task = '', outcome = ?, reason = ?"
                " WHERE id = ? AND stage != 'closed'",
                [outcome and outcome.value, reason, run_id],
            )
            self._open_ids.discard(run_id)

    def cancel(self, run_id: str) -> Ticket:
        """A queued task ends here. For any other, the request is written down."""
        with self._locked() as database:
            if self.get(run_id).stage == "queued":
                self.close(run_id, Outcome.CANCELLED, CANCELLED_EARLY)
            else:
                database.execute("UPDATE tickets SET cancel_wanted = 1 WHERE id = ?", [run_id])
            return self.get(run_id)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._database
            except sqlite3.Error as error:
                fix = "check the free disk space; a damaged file can be moved away, with the tasks that wait in it"
                raise RunnerError("queue_failed", f"{self._path} cannot be used: {error}", fix) from None
