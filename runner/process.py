"""Owning child processes: deadlines, cancellation, and knowing a process from one that reuses its id."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from runner.errors import RunnerError
from runner.units import format_duration

Sink = Callable[[bytes], object]
Ending = Literal["exited", "deadline", "stopped"]

TICK_S = 0.05
_CHUNK = 1 << 16
# A pipe holds at most 1 MiB, so anything beyond that was written after the exit, by a child left behind.
_READS_AFTER_EXIT = 16
_LET_GO_S = 0.5
"""How long a process that was just sent to the background has to let go of the pipes."""
_GRACE_S = 3


class Cancellation:
    """Asks a run to stop. It still saves its work and tears down."""

    def __init__(self) -> None:
        self.signal_number: int | None = None

    def cancel(self, signal_number: int = signal.SIGTERM) -> None:
        """Safe to call from any thread or signal handler. The first call decides the exit code."""
        self.signal_number = self.signal_number or int(signal_number)


@contextlib.contextmanager
def cancelled_by_signals(cancellation: Cancellation) -> Iterator[None]:
    """Turn Ctrl-C, SIGTERM and SIGHUP into a cancellation, so that no second Ctrl-C can cut teardown short."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue  # started under nohup
            previous[number] = signal.signal(number, lambda received, _: cancellation.cancel(received))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def supervise(
    child: "subprocess.Popen[bytes]",
    *,
    timeout: float,
    stdout: Sink,
    stderr: Sink,
    stdin: bytes = b"",
    stdin_from: int | None = None,
    end_stdin: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> Ending:
    """Feed and drain a child that leads its own session, until it exits, its time is up or it is told to stop.

    It waits on the exit, never on end of file, which a background process can withhold. On return the child is dead
    and reaped, whatever was raised, and so is its process group. Only a child that exits by itself may leave something
    running, and only what has let go of the pipes, such as a daemon that a client starts.

    After ``stdin``, the child is fed from the descriptor ``stdin_from``, until that ends.
    """
    deadline = time.monotonic() + timeout
    has_let_go = False
    try:
        with _Pipes(child, stdin, stdin_from, end_stdin, stdout, stderr) as pipes:
            while child.poll() is None:
                if should_stop():
                    return "stopped"
                if time.monotonic() >= deadline:
                    return "deadline"
                if pipes.get_map():
                    pipes.move(TICK_S)
                else:
                    # Its exit follows its pipes' end within microseconds, and `Popen.wait` would sleep far longer.
                    wait_until(lambda: child.poll() is not None, TICK_S)
            has_let_go = pipes.drain()
            return "exited"
    finally:
        if has_let_go:
            _close_pipes(child)
        else:
            end(child)


def end(child: "subprocess.Popen[bytes]") -> None:
    """TERM, wait, KILL, reap: for the child's whole process group, whether or not the child itself still runs."""
    try:
        _signal_group(child, signal.SIGTERM)
    finally:  # a Ctrl-C during the wait only shortens it
        _signal_group(child, signal.SIGKILL)
        _close_pipes(child)


def _signal_group(child: "subprocess.Popen[bytes]", number: int) -> None:
    # An id is not given out again while a group has it. So a new process with this one means that ours is empty.
    if child.poll() is not None and ProcessIdentity.of(child.pid):
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)
        wait_until(lambda: child.poll() is not None and not _has_members(child.pid), _GRACE_S)


def _has_members(group: int) -> bool:
    """Zombies do not count: in a container, nothing may ever reap them."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getpgid(pid) == group and ProcessIdentity.of(pid):
                return True
    return False


def _close_pipes(child: "subprocess.Popen[bytes]") -> None:
    for pipe in (child.stdin, child.stdout, child.stderr):
        if pipe:
            with contextlib.suppress(OSError):
                pipe.close()


class _Pipes(selectors.PollSelector):
    def __init__(
        self,
        child: "subprocess.Popen[bytes]",
        stdin: bytes,
        stdin_from: int | None,
        end_stdin: bool,
        stdout: Sink,
        stderr: Sink,
    ) -> None:
        super().__init__()
        self._source = stdin_from
        self._end_stdin = end_stdin
        self._unsent = memoryview(stdin)
        self._stdin: IO[bytes] | None = child.stdin
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            self.register(child.stdin, selectors.EVENT_WRITE)
        for pipe, sink in ((child.stdout, stdout), (child.stderr, stderr)):
            if pipe:
                self.register(pipe, selectors.EVENT_READ, sink)

    def move(self, timeout: float) -> bool:
        ready = self.select(timeout)
        for key, _ in ready:
            if key.fd == self._source:
                self._refill(key.fd)
            elif key.data is None:
                self._feed(key.fd)
            elif chunk := os.read(key.fd, _CHUNK):
                key.data(chunk)
            else:
                self.unregister(key.fileobj)
        return bool(ready)

    def drain(self) -> bool:
        """Read what a child that has exited left in the pipes. Return whether nothing else holds them open."""
        for feeding in [key for key in self.get_map().values() if key.data is None]:
            self.unregister(feeding.fileobj)
        deadline = time.monotonic() + _LET_GO_S
        for _ in range(_READS_AFTER_EXIT + 1):  # the last read finds the end
            if not (self.get_map() and self.move(max(deadline - time.monotonic(), 0))):
                break
        return not self.get_map()

    def _feed(self, descriptor: int) -> None:
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent[:_CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = memoryview(b"")
            self._source = None
        if not self._unsent and self._stdin:
            self.unregister(self._stdin)
            if self._source is not None:
                self.register(self._source, selectors.EVENT_READ)
            elif self._end_stdin:
                self._stdin.close()

    def _refill(self, source: int) -> None:
        """The source is read only once the child has taken all that came before."""
        try:
            self._unsent = memoryview(os.read(source, _CHUNK))
        except BlockingIOError:
            return
        except OSError:  # such as a terminal that has closed
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._source = None
        assert self._stdin
        self.unregister(source)
        self.register(self._stdin, selectors.EVENT_WRITE)


def spawn(
    argv: Sequence[str | Path], *, env: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """Start a child for `supervise`: all three streams piped, and out of reach of the terminal's signals."""
    pipe = subprocess.PIPE
    child = None
    try:
        # Ctrl-C inside `Popen` would lose the id of a child that has started, and nobody could end it.
        with _handlers_deferred():
            child = subprocess.Popen(
                argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, **options
            )
    except BaseException:
        if child:
            _signal_group(child, signal.SIGKILL)  # it has had no time to begin what it would need to tidy up
            _close_pipes(child)
        raise
    return child


@contextlib.contextmanager
def _handlers_deferred() -> Iterator[None]:
    """Run Python's signal handlers after the block. Blocking the signals would block them in a child too."""
    received: list[int] = []
    handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
                if callable(handler := signal.getsignal(number)):
                    handlers[int(number)] = handler
                    signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for deferred, restored in handlers.items():
            signal.signal(deferred, restored)
        for deferred in received:
            handlers[deferred](deferred, None)


def capture(
    argv: Sequence[str | Path], *, timeout: float, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    """Run a host program that prints little. Failing is a result, and hanging is an error."""
    out = bytearray()
    err = bytearray()
    child = spawn(argv, env=env)
    if supervise(child, timeout=timeout, stdin=stdin, stdout=out.extend, stderr=err.extend) == "deadline":
        name = Path(argv[0]).name
        raise RunnerError(
            "no_answer", f"{name} gave no answer in {format_duration(timeout)}", f"check that {name} works by hand"
        )
    return subprocess.CompletedProcess(argv, child.returncode, bytes(out), bytes(err))


@dataclass(frozen=True)
class ProcessIdentity:
    """A process id with its start, which a later process with the same id cannot share."""

    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "ProcessIdentity | None":
        """``None`` when the process has ended."""
        if sys.platform == "linux":
            # psutil's start time moves here when the clock is set. Ticks since this boot do not.
            try:
                state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            except (FileNotFoundError, ProcessLookupError):
                return None
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return None if state in ("Z", "X") else cls(pid, f"{boot}+{fields[18]}")
        import psutil

        try:
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else cls(pid, f"{process.create_time():.2f}")
        except psutil.NoSuchProcess:
            return None

    def is_alive(self) -> bool:
        return ProcessIdentity.of(self.pid) == self

    def send(self, signal_number: int) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)


def wait_until(condition: Callable[[], object], timeout: float, *, tick: float = TICK_S) -> bool:
    """Poll quickly at first, then once a tick."""
    deadline = time.monotonic() + timeout
    pause = 0.0001
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, tick)
    return True
