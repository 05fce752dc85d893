"""The little HTTP that the proxy speaks, on h11, and the copying of bytes between two sockets."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus

import h11

HEAD_TIMEOUT_S = 30.0
_HEAD_LIMIT = 64 * 1024
_CHUNK = 256 * 1024


class Peer:
    """One side of an HTTP exchange."""

    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket = connection
        self.http = h11.Connection(role, max_incomplete_event_size=_HEAD_LIMIT)

    def receive(self, timeout: float | None = None) -> object:
        """The next h11 event. ``timeout`` covers all of it, so that a trickle of bytes cannot hold a thread."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.socket.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-6))
            self.http.receive_data(self.socket.recv(_HEAD_LIMIT))
        self.socket.settimeout(None)
        return event

    def send(self, event: h11.Event) -> None:
        self.socket.sendall(self.http.send(event) or b"")


def answer(
    connection: socket.socket,
    status: int,
    body: str,
    content_type: str = "text/plain",
    headers: Iterable[tuple[str, str]] = (),
) -> None:
    """Send a whole reply, and let the client read it before the connection closes."""
    data = body.encode()
    more = "".join(f"{name}: {value}\r\n" for name, value in headers)
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: {content_type}; charset=utf-8\r\n"
        f"{more}content-length: {len(data)}\r\nconnection: close\r\n\r\n"
    )
    with contextlib.suppress(OSError):
        connection.sendall(head.encode() + data)
        connection.shutdown(socket.SHUT_WR)
        # Closing with unread data would reset the connection, and the client would lose the reply.
        connection.settimeout(1)
        deadline = time.monotonic() + 1
        while connection.recv(_CHUNK) and time.monotonic() < deadline:
            pass


def without(headers: Iterable[tuple[bytes, bytes]], *names: bytes) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in names]


def copy_stream(source: socket.socket, sink: socket.socket, on_data: Callable[[], None] = lambda: None) -> None:
    """Copy until the source ends, then pass that end on."""
    try:
        while chunk := source.recv(_CHUNK):
            on_data()
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        hang_up(source)
        hang_up(sink)


def tunnel(one: socket.socket, other: socket.socket, on_data: Callable[[], None] = lambda: None) -> None:
    back = threading.Thread(target=copy_stream, args=(other, one, on_data), daemon=True)
    back.start()
    copy_stream(one, other, on_data)
    back.join()


def hang_up(connection: socket.socket) -> None:
    """Wake every thread that is blocked on this socket."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
