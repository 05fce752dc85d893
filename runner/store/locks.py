"""Taking turns at something shared, such as a login or a folder: first come, first served.

A request is a file that outlives its process. A dead waiter loses its place, but a dead owner keeps its turn,
since what it held has not been accounted for.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from itertools import takewhile
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder, write_atomically
from runner.process import TICK_S
from runner.store.liveness import is_held
from runner.store.places import lies_in
from runner.units import format_duration


@contextlib.contextmanager
def exclusively(lock_file: Path, timeout: float = 120) -> Iterator[None]:
    """Hold a short lock that all runners with this state folder respect."""
    import filelock

    private_folder(lock_file.parent)
    lock = filelock.FileLock(lock_file)
    try:
        lock.acquire(timeout, poll_interval=0.005)
    except filelock.Timeout:
        raise RunnerError("lock_stuck", f"another runner has not let go of {lock_file}", "runner ls --all") from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class LockRequest:
    name: str
    """The id of the run that asks, or the name of a command."""
    subject: str
    """Two requests conflict when one's subject is the other's, or a path inside it."""
    alive_while_locked: str
    repo: str | None = None
    is_run: bool = True
    pid: int = 0
    since: float = 0
    ticket: int = 0
    owner: bool = False
    longest_turn_s: float = 0
    """How long its deadlines let it keep its turn."""

    def is_alive(self) -> bool:
        return is_held(Path(self.alive_while_locked))

    def stands(self) -> bool:
        return (self.owner and self.is_run) or self.is_alive()

    def conflicts_with(self, subject: str) -> bool:
        if not (os.path.isabs(self.subject) and os.path.isabs(subject)):
            return self.subject in ("", subject)
        return lies_in(Path(self.subject), Path(subject)) or lies_in(Path(subject), Path(self.subject))

    def describe(self) -> str:
        details = [f"pid {self.pid}", f"since {time.strftime('%H:%M', time.localtime(self.since))}"]
        return f"{'run ' if self.is_run else ''}{self.name} ({', '.join(filter(None, [*details, self.repo]))})"

    def explain(self, what: str) -> str:
        return f"{what} is {'in use by' if self.owner else 'promised to'} {self.describe()}"


class LockTimeout(Exception):
    def __init__(self, ahead: LockRequest, waited_s: float, *, is_stuck: bool) -> None:
        super().__init__(ahead.name)
        self.ahead = ahead
        self.waited_s = waited_s
        self.is_stuck = is_stuck
        """Waiting is pointless, since only the user can settle the run that is in the way."""

    @property
    def advice(self) -> str:
        return f"runner {'diagnose' if self.is_stuck else 'wait'} {self.ahead.name}"

    def explain(self, what: str) -> str:
        if self.is_stuck:
            return f"{self.ahead.explain(what)}, which has stopped but is not settled"
        return f"{self.ahead.explain(what)}; waited {format_duration(self.waited_s)}"


class LockQueue:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def requests(self, subject: str | None = None) -> list[LockRequest]:
        """Standing requests: owners, then waiters in order. It writes nothing."""
        found = [
            request for request in self._read() if request.stands() and (not subject or request.conflicts_with(subject))
        ]
        return sorted(found, key=lambda request: (not request.owner, request.ticket))

    def try_acquire(self, request: LockRequest) -> LockRequest | None:
        """Join the queue, or keep the place in it. Return who is in the way, or ``None`` once the turn is taken."""
        with exclusively(self.folder / "queue.lock"):
            standing = {other.name: other for other in self.requests()}
            for other in self._read():
                if other.name not in standing:
                    self.leave(other.name)
            stored = standing.pop(request.name, None)
            ticket = 1 + max((other.ticket for other in standing.values()), default=0)
            mine = stored or replace(request, ticket=ticket, pid=os.getpid(), since=time.time())
            ahead = [
                other
                for other in standing.values()
                if other.conflicts_with(mine.subject) and (other.owner or other.ticket < mine.ticket)
            ]
            if not ahead:
                mine = replace(mine, owner=True, since=time.time())
            if mine != stored:
                write_atomically(self._file(mine.name), json.dumps(asdict(mine)).encode())
            return ahead[0] if ahead else None

    def ahead_of(self, name: str, subject: str) -> list[LockRequest]:
        """Those whose turn comes before this one's, or would if it asked now."""
        return list(takewhile(lambda request: request.name != name, self.requests(subject)))

    def acquire(
        self,
        request: LockRequest,
        timeout: float,
        on_wait: Callable[[LockRequest], None],
        extra_time: Callable[[LockRequest], float] = lambda ahead: 0,
        awaits_recovery: Callable[[LockRequest], bool] = lambda ahead: False,
    ) -> None:
        """``on_wait`` is told again and again who is in the way, and may raise. Raises `LockTimeout`.

        ``extra_time`` is told as often, and says what comes on top of ``timeout``.
        A dead owner ends the wait at once, unless ``awaits_recovery`` says that it is worth waiting for.
        """
        began = time.monotonic()
        while ahead := self.try_acquire(request):
            waited = time.monotonic() - began
            is_stuck = not ahead.is_alive() and ahead in self.requests()
            if (is_stuck and not awaits_recovery(ahead)) or waited >= timeout + extra_time(ahead):
                raise LockTimeout(ahead, waited, is_stuck=is_stuck)
            on_wait(ahead)
            time.sleep(TICK_S)

    def leave(self, name: str) -> None:
        """Give up a turn or a place. It needs no free disk space."""
        self._file(name).unlink(missing_ok=True)
        (self.folder / f".{name}.claim.tmp").unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}.claim"

    def _read(self) -> Iterator[LockRequest]:
        for path in self.folder.glob("*.claim"):
            try:
                stored = json.loads(path.read_bytes())
                yield LockRequest(
                    **{field.name: stored[field.name] for field in fields(LockRequest) if field.name in stored}
                )
            except FileNotFoundError:
                continue
            except (ValueError, TypeError):
                # Unreadable is not the same as released: it stands in everyone's way until its run is recovered.
                yield LockRequest(path.stem, subject="", alive_while_locked=str(path), owner=True)
