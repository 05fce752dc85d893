"""The host's end of the relay, which carries a guest's connections, in both directions, over one pair of pipes.

A frame is a kind, a stream's id and a number. The other end runs in the guest, so nothing that it says is trusted.
Each stream may have one window of bytes in flight, so a slow reader holds up no other stream and fills no memory.
"""

import contextlib
import itertools
import os
import select
import socket
import struct
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from runner.errors import RunnerError
from runner.process import end
from runner.sandbox.inbound import MOST_CONNECTIONS, Inbound
from runner.sandbox.protocol import Outbound
from runner.text import one_line

HEADER = struct.Struct("!BII")
WINDOW = 1 << 18
_CHUNK = 1 << 16
_MOST_STREAMS = 512
_MOST_UNSENT = 4 * WINDOW
_START_TIMEOUT_S = 60
_FIRST_HOST_ID = 1 << 31
"""The guest numbers the streams that it opens from 1, and the host from here."""


class Kind(IntEnum):
    READY = 0
    OPEN = 1
    """The number is the port, at the other end."""
    DATA = 2
    """That many bytes follow."""
    TAKEN = 3
    """That many bytes were passed on, so as many more may be sent."""
    ENDED = 4
    """No more data follows."""
    CLOSED = 5
    """No more data follows, and none is wanted."""


def program(ports: Sequence[int], divert: str | None = None) -> list[str]:
    """The guest's end, as a command."""
    script = Path(__file__).with_name("relay.pl").read_text()
    return ["perl", "-e", script, *map(str, ports), *([divert] if divert else [])]


@contextlib.contextmanager
def serving(child: "subprocess.Popen[bytes]", gateway: Outbound, inbound: Inbound | None = None) -> Iterator[None]:
    """Serve the `program` that ``child`` runs, from when it listens until the block ends. The child is ended."""
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    relay = _Relay(child, gateway, wake)

    def carry(connection: socket.socket, port: int) -> None:
        if relay.take(connection, port):
            with contextlib.suppress(BlockingIOError):
                os.write(waker, b".")

    thread = threading.Thread(target=relay.serve, daemon=True)
    thread.start()
    try:
        if not (relay.answered.wait(_START_TIMEOUT_S) and relay.ready):
            cause = one_line(relay.error_text.decode(errors="replace"), 400) or "it gave no answer"
            raise RunnerError("sandbox_broken", f"no proxy port in the guest: {cause}", "runner doctor")
        with inbound.carried_by(carry) if inbound else contextlib.nullcontext():
            yield
    finally:
        os.close(waker)
        thread.join()
        relay.drop_waiting()
        os.close(wake)
        assert child.stdin
        child.stdin.close()  # which tells the guest's end to exit
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(2)
        end(child)


@dataclass
class _Stream:
    socket: socket.socket
    inbox: bytearray = field(default_factory=bytearray)
    credit: int = WINDOW
    ended: bool = False
    read_all: bool = False
    wrote_all: bool = False


class _Relay:
    def __init__(self, child: "subprocess.Popen[bytes]", gateway: Outbound, wake: int) -> None:
        assert child.stdin and child.stdout and child.stderr
        self._to = child.stdin.fileno()
        self._from = child.stdout.fileno()
        self._errors = child.stderr.fileno()
        self._gateway = gateway
        self._wake = wake
        self._streams: dict[int, _Stream] = {}
        self._waiting: deque[tuple[socket.socket, int]] = deque()
        self._host_ids = itertools.count(_FIRST_HOST_ID)
        self._has_ended = False
        self._received = bytearray()
        self._unsent = bytearray()
        self._pipes = {self._from, self._errors}
        self.answered = threading.Event()
        self.ready = False
        self.error_text = b""
        os.set_blocking(self._to, False)

    def serve(self) -> None:
        try:
            while self._pipes:
                ready = self._wait()
                if self._wake in ready and not os.read(self._wake, _CHUNK):
                    break
                self._dial_waiting()
                self._move(ready)
        except (OSError, ValueError):
            pass  # the guest has ended or broken its relay, and has no network from here on
        finally:
            self._has_ended = True
            for stream in self._streams.values():
                stream.socket.close()
            self.answered.set()

    def take(self, connection: socket.socket, port: int) -> bool:
        """From another thread, which must then wake this one. Whether the connection now waits to be dialled."""
        if self._has_ended or len(self._streams) + len(self._waiting) >= MOST_CONNECTIONS:
            connection.close()
            return False
        self._waiting.append((connection, port))
        return True

    def drop_waiting(self) -> None:
        for connection, _ in self._waiting:
            connection.close()

    def _dial_waiting(self) -> None:
        while self._waiting:
            connection, port = self._waiting.popleft()
            connection.setblocking(False)
            number = next(self._host_ids)
            self._streams[number] = _Stream(connection)
            self._send_frame(Kind.OPEN, number, port)

    def _wait(self) -> set[int]:
        wanted = {self._wake: select.POLLIN, self._to: select.POLLOUT if self._unsent else 0}
        listening = len(self._unsent) < _MOST_UNSENT
        wanted |= dict.fromkeys(self._pipes if listening else (), select.POLLIN)
        for stream in self._streams.values():
            reading = select.POLLIN if listening and stream.credit and not stream.read_all else 0
            wanted[stream.socket.fileno()] = reading | (select.POLLOUT if stream.inbox else 0)
        waiting = select.poll()
        for descriptor, events in wanted.items():
            if events:
                waiting.register(descriptor, events)
        return {descriptor for descriptor, _ in waiting.poll()}

    def _move(self, ready: set[int]) -> None:
        for pipe in self._pipes & ready:
            if not (chunk := os.read(pipe, WINDOW)):
                self._pipes.remove(pipe)
            elif pipe == self._errors:
                self.error_text = (self.error_text + chunk)[-1000:]
            else:
                self._take_frames(chunk)
        for number, stream in list(self._streams.items()):
            if stream.socket.fileno() in ready and stream.credit and not stream.read_all:
                self._read(number, stream)
            self._write(number, stream)
            if stream.read_all and stream.wrote_all:
                self._streams.pop(number).socket.close()
                self._send_frame(Kind.CLOSED, number)
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: os.write(self._to, self._unsent)]

    def _take_frames(self, chunk: bytes) -> None:
        self._received += chunk
        if not self.ready and self._received[0] != Kind.READY:
            self.error_text += chunk[:1000]  # clients print some of their errors on stdout
        while len(self._received) >= HEADER.size:
            kind, number, amount = HEADER.unpack_from(self._received)
            length = HEADER.size + (amount if Kind(kind) is Kind.DATA else 0)
            if length > HEADER.size + WINDOW:
                raise ValueError("a frame is too long")
            if len(self._received) < length:
                return
            self._handle_frame(Kind(kind), number, amount, self._received[HEADER.size : length])
            del self._received[:length]

    def _handle_frame(self, kind: Kind, number: int, amount: int, data: bytearray) -> None:
        if kind is Kind.READY:
            self.ready = True
            self.answered.set()
        elif kind is Kind.OPEN:
            is_free = number < _FIRST_HOST_ID and number not in self._streams
            if amount not in self._gateway.ports or not is_free or len(self._streams) >= _MOST_STREAMS:
                raise ValueError("a stream that was not offered")
            self._open(number, amount)
        elif stream := self._streams.get(number):
            if not stream.wrote_all:
                stream.inbox += data
            if kind is Kind.TAKEN:
                stream.credit += amount
            stream.ended |= kind in (Kind.ENDED, Kind.CLOSED)
            stream.read_all |= kind is Kind.CLOSED
            if max(len(stream.inbox), stream.credit) > WINDOW:
                raise ValueError("a stream overran its window")

    def _open(self, number: int, port: int) -> None:
        try:
            near, far = socket.socketpair()
        except OSError:  # out of descriptors, which must cost only this connection
            self._send_frame(Kind.CLOSED, number)
            return
        near.setblocking(False)
        self._streams[number] = _Stream(near)
        self._gateway.serve(far, port)

    def _read(self, number: int, stream: _Stream) -> None:
        try:
            data = stream.socket.recv(min(stream.credit, _CHUNK))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        stream.credit -= len(data)
        stream.read_all = not data
        self._send_frame(Kind.DATA if data else Kind.ENDED, number, len(data), data)

    def _write(self, number: int, stream: _Stream) -> None:
        try:
            if stream.inbox:
                sent = stream.socket.send(stream.inbox)
                del stream.inbox[:sent]
                self._send_frame(Kind.TAKEN, number, sent)
            if stream.ended and not stream.inbox and not stream.wrote_all:
                stream.wrote_all = True
                stream.socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            stream.inbox.clear()
            stream.wrote_all = True

    def _send_frame(self, kind: Kind, number: int, amount: int = 0, data: bytes = b"") -> None:
        self._unsent += HEADER.pack(kind, number, amount) + data
