"""A process that has done a run's imports, and forks for each job, so that a caller's later runs start at once.

The caller cannot fork itself, since it has threads. This process holds no state, and ends when its caller does.
"""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

# -P and the root folder keep a package named `runner` in the user's project from being imported.
_PROGRAM = (sys.executable, "-P", "-m", "runner.runs.detached")


class Reply(NamedTuple):
    """What the job's processes printed before they let go of their streams."""

    out: bytes
    err: bytes


class _Parent:
    """The caller's side. It is made anew when something that a run would inherit has changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None
        self._inherited: object = None

    def hand_over(self, streams: list[int]) -> None:
        inherited = _what_a_child_inherits()
        with self._lock:
            if not (inherited == self._inherited and self._send(streams)):
                self._start(streams)
                self._inherited = inherited

    def forget(self) -> None:
        """In a fork of the caller, which would otherwise share the lock and the channel."""
        self._lock = threading.Lock()
        self._close()

    def _send(self, streams: list[int]) -> bool:
        if not self._channel:
            return False
        try:
            socket.send_fds(self._channel, [b"."], streams)
        except OSError:  # somebody has killed it
            return False
        return True

    def _start(self, streams: list[int]) -> None:
        """What goes wrong in its imports is told on the first job's standard error."""
        self._close()
        self._channel, theirs = _socket_pair()
        with theirs:
            self._send(streams)
            given: dict[str, Any] = {"stdin": theirs, "stdout": subprocess.DEVNULL, "stderr": streams[-1]}
            subprocess.run(_PROGRAM, cwd="/", start_new_session=True, check=False, **given)

    def _close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


_PARENT = _Parent()
os.register_at_fork(after_in_child=_PARENT.forget)


def ask(job: bytes, timeout: float) -> Reply:
    """Have a new process read ``job`` on its standard input. Raises `TimeoutError`."""
    talk, their_talk = _socket_pair()
    errors, their_errors = _socket_pair()
    with talk, errors:
        with their_talk, their_errors:
            _PARENT.hand_over([their_talk.fileno(), their_errors.fileno()])
        for stream in (talk, errors):
            stream.settimeout(timeout)
        try:
            talk.sendall(job)
            talk.shutdown(socket.SHUT_WR)
            out = _read_all(talk)
        except ConnectionError:  # it died before it had read the job
            out = b""
        return Reply(out, b"" if out else _read_all(errors))


def fork_for_each_job() -> None:
    """The parent's side. It returns only in a new process, whose streams lead to whoever asked."""
    if os.fork():  # so that the caller has no child to reap, however long it lives
        os._exit(0)
    channel = socket.socket(fileno=os.dup(0))
    let_go_of_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _, streams, _, _ = socket.recv_fds(channel, 1, 2)
        if not streams:
            os._exit(0)
        talk, errors = streams
        if is_child := _is_new_child(errors):
            for descriptor, stream in enumerate((talk, talk, errors)):
                os.dup2(stream, descriptor)
        for stream in streams:
            os.close(stream)
        if is_child:
            channel.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            return


def _is_new_child(errors: int) -> bool:
    """Fork. Where the system allows no more processes, whoever asked is told so, and the next job may fare better."""
    try:
        return not os.fork()
    except OSError as error:
        with contextlib.suppress(OSError):  # the caller has gone
            os.write(errors, f"no process could be started for it: {error.strerror}".encode())
        return False


def let_go_of_streams() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)


def _what_a_child_inherits() -> object:
    user = (os.geteuid(), os.getegid(), os.getgroups())
    limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC)]
    return user, limits, dict(os.environ), _umask()


def _umask() -> bytes | None:
    """Where the system tells it. `os.umask` reads it only by changing it, for the caller's other threads too."""
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_bytes().splitlines()
        return next((line for line in status if line.startswith(b"Umask:")), None)
    return None


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """After a caller's `socket.setdefaulttimeout`, a read in the other process would fail and not wait."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair


def _read_all(stream: socket.socket) -> bytes:
    with stream.makefile("rb") as reader:
        return reader.read()
