"""One apply at a time in each checkout, among processes and among threads."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from runner.errors import Refusal, RunnerError
from runner.process import TICK_S, Cancellation
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.locks import exclusively
from runner.workspace.user_repo.repository import Repository

_QUEUE_WAIT_S = 1800
_ONLOOKER_WAIT_S = 1  # whoever asks whether an apply is at work holds the lock for a moment


def checkout_key(repository: Repository) -> str:
    return hashlib.sha256(os.fsencode(repository.git_dir)).hexdigest()[:16]


def queue_file(home: Home, key: str) -> Path:
    return home.locks / "checkouts" / f"{key}.lock"


@contextlib.contextmanager
def queued(home: Home, key: str, cancellation: Cancellation) -> Iterator[None]:
    """Wait for the applies that share this state folder."""
    deadline = time.monotonic() + _QUEUE_WAIT_S
    with contextlib.ExitStack() as held:
        while True:
            try:
                held.enter_context(exclusively(queue_file(home, key), TICK_S))
                break
            except RunnerError:
                check_not_cancelled(cancellation)
                if time.monotonic() > deadline:
                    raise
        yield


@contextlib.contextmanager
def owning(repository: Repository) -> Iterator[None]:
    """Keep out applies with another state folder, which would take this one's journal for that of a dead one."""
    lock = HeldLock.take(repository.git_dir, _ONLOOKER_WAIT_S)
    if not lock:
        raise Refusal("checkout_busy", f"another apply is at work in {repository.root}", "wait for it")
    try:
        yield
    finally:
        lock.release()


def check_not_cancelled(cancellation: Cancellation, outcome: str = "nothing was applied") -> None:
    if cancellation.signal_number:
        stopped = RunnerError("cancelled", f"stopped; {outcome}")
        stopped.exit_code = 128 + cancellation.signal_number
        raise stopped
