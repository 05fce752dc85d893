"""The log of snippets: one journal each, written before anything is made, from which `recover` finishes a killed one.

    snippets/log/ID.TASK.jsonl    the code, what it owns, and the result
    snippets/open/ID.TASK/        its folders, locked by its runner, until all that it owns is gone

TASK is a hash of the task's id, so that looking a task up opens only its own journals.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.errors import RunnerError, UsageError, describe
from runner.files import private_folder, remove_tree
from runner.sandbox.owned import OwnedSandbox
from runner.sandbox.protocol import BackendInfo, Handle
from runner.store.home import Home
from runner.store.journal import Journal
from runner.store.liveness import HeldLock, is_held
from runner.text import some_of

ID_PREFIX = "exec-"
_LOCK_WAIT_S = 30
_READER_WAIT_S = 0.2
"""A process that only looks at a lock holds it for a moment."""
Document = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    home: Home
    stem: str

    @classmethod
    def new(cls, home: Home, task_id: str | None) -> "Entry":
        return cls(home, f"{ID_PREFIX}{time.strftime('%m%d-%H%M')}-{os.urandom(6).hex()}.{_digest(task_id)}")

    @property
    def id(self) -> str:
        return self.stem.partition(".")[0]

    @cached_property
    def journal(self) -> Path:
        return self.home.snippets / "log" / f"{self.stem}.jsonl"

    @cached_property
    def folder(self) -> Path:
        return self.home.snippets / "open" / self.stem

    @property
    def sandbox_name(self) -> str:
        return f"runner-{self.id}"

    def sandbox(self, backend: BackendInfo, handle: Handle | None = None) -> OwnedSandbox:
        return OwnedSandbox(backend, self.sandbox_name, self.folder, handle or {})

    def read(self) -> Document | None:
        """The code and the result. Without a result, the status is `running` or `interrupted`."""
        was_live = is_held(self.folder)
        journal = Journal.read(self.journal)
        record = journal.written["record"]
        if record and "finished" not in journal.steps:
            record["status"] = "running" if was_live else "interrupted"
        return record or None


@contextlib.contextmanager
def opened(entry: Entry, journal: Journal, record: Document) -> Iterator[None]:
    """Log a snippet, and own its folder until the block ends."""
    with contextlib.ExitStack() as stack:
        try:
            for folder in (entry.home.root, entry.folder.parent.parent, entry.folder.parent, entry.journal.parent):
                private_folder(folder)
            with _locked(entry.folder.parent, shared=True):  # so that `recover` never sees it made but unlocked
                entry.folder.mkdir(mode=0o700)
                stack.enter_context(_locked(entry.folder))
            journal.append("opened", {"record": record})
        except OSError as error:
            fix = f"free some space or check the permissions in {entry.home.root}, or set RUNNER_HOME"
            message = f"the snippet could not be logged, so it was not run: {describe(error)}"
            raise RunnerError("cannot_write", message, fix) from None
        yield


def discard(entry: Entry) -> None:
    """Remove what `opened` had made when it failed or was interrupted."""
    for remove in (entry.journal.unlink, entry.folder.rmdir):
        with contextlib.suppress(OSError):
            remove()


def record_sandbox(journal: Journal, backend: BackendInfo, handle: Handle) -> None:
    journal.append("sandbox.identified", {"ledger": {"offer": vars(backend), "handle": handle}})


def remove_sandbox(entry: Entry, journal: Journal) -> bool:
    """Whether it is confirmed gone. A back end makes nothing before its first handle is in the journal."""
    state = journal.written["ledger"]
    if "handle" not in state:
        return True
    try:
        return entry.sandbox(BackendInfo(**state["offer"]), state["handle"]).remove()
    except (KeyError, TypeError, ValueError, ImportError):  # a damaged journal, or an extra that has been removed
        return False


def left_behind(entry: Entry) -> RunnerError:
    message = f"the sandbox {entry.sandbox_name} could not be confirmed as ours and removed"
    fix = f"runner recover {entry.id}, once its back end answers as before; or with --abandon, to leave it there"
    return RunnerError("ownership_ambiguous", message, fix)


def recover(entry: Entry, *, abandon: bool = False) -> Document | None:
    """Remove what a killed runner left. ``None`` for a snippet that died before it was logged."""
    with _locked(entry.folder.parent):
        try:
            lock = HeldLock.take(entry.folder, _READER_WAIT_S)
        except FileNotFoundError:
            return entry.read()
    if lock is None:
        raise RunnerError("run_is_live", f"snippet {entry.id} is still running", "wait for its deadline")
    try:
        journal = Journal.read(entry.journal)
        if not remove_sandbox(entry, journal) and not abandon:
            raise left_behind(entry)
        if not journal.steps:
            entry.journal.unlink(missing_ok=True)
        elif "finished" not in journal.steps:
            journal.append("finished", {"record": {"status": "error", "reason": "its runner was killed"}})
        remove_tree(entry.folder)
    finally:
        lock.release()
    return entry.read()


def unclosed(home: Home) -> list[Entry]:
    """The snippets that own something and have no runner."""
    entries = [Entry(home, name) for name in _names(home.snippets / "open")]
    return [entry for entry in entries if not is_held(entry.folder) and entry.folder.exists()]


def logged(home: Home, task_id: str | None = None) -> list[Entry]:
    """Those of one task, or all."""
    ending = ".jsonl" if task_id is None else f".{_digest(task_id)}.jsonl"
    names = [name for name in _names(home.snippets / "log") if name.endswith(ending)]
    return [Entry(home, name.removesuffix(".jsonl")) for name in names]


def find(home: Home, prefix: str) -> Entry:
    matches = [
        entry for entry in dict.fromkeys([*logged(home), *unclosed(home)]) if prefix and entry.id.startswith(prefix)
    ]
    if len(matches) > 1:
        ids = some_of([entry.id for entry in matches])
        raise UsageError("ambiguous_execution", f"{prefix!r} matches {ids}", "type more of the id")
    if not matches:
        raise UsageError("no_such_execution", f"no snippet's id starts with {prefix!r}", "runner executions")
    return matches[0]


def executions(task_id: str | None = None) -> list[Document]:
    """The logged snippets of one task, or all, oldest first: each one's result as JSON, with its `code`."""
    records = filter(None, (entry.read() for entry in logged(Home.current(), task_id)))
    return sorted(records, key=lambda record: str(record.get("timestamp")))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.startswith(ID_PREFIX))
    except FileNotFoundError:
        return []


def _digest(task_id: str | None) -> str:
    return "none" if task_id is None else hashlib.sha256(task_id.encode(errors="backslashreplace")).hexdigest()[:32]


@contextlib.contextmanager
def _locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    lock = HeldLock.take(path, _LOCK_WAIT_S, shared=shared)
    if lock is None:
        raise RunnerError("lock_stuck", f"another runner has not let go of {path}", "runner executions")
    try:
        yield
    finally:
        lock.release()
