"""Connections that go the other way: from the host to a port on a command's loopback."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from runner.egress.wire import hang_up
from runner.process import TICK_S

Carrier = Callable[[socket.socket, int], None]
"""Takes over a connection, and joins it to a port of the guest. It returns at once."""

MOST_CONNECTIONS = 256
_LOOK_UP_S = 0.5


class Inbound:
    """A way into one command, which its back end serves for as long as the command runs."""

    def __init__(self) -> None:
        self._carrier: Carrier | None = None
        self._lock = threading.Lock()

    def serve(self, connection: socket.socket, port: int) -> None:
        """Take over a connection that is meant for the guest's ``port``. It is closed if nothing listens there."""
        with self._lock:
            if self._carrier:
                self._carrier(connection, port)
            else:
                connection.close()

    @contextlib.contextmanager
    def carried_by(self, carrier: Carrier) -> Iterator[None]:
        """For back ends. Once the block has ended, ``carrier`` is not called again."""
        self._carrier = carrier
        try:
            yield
        finally:
            with self._lock:
                self._carrier = None


@contextlib.contextmanager
def accepting(listener: socket.socket, serve: Callable[[socket.socket], None]) -> Iterator[None]:
    """Hand each connection to ``serve``, in a thread, until the block ends."""
    closing = threading.Event()
    listener.settimeout(_LOOK_UP_S)  # only Linux wakes a thread whose listener is shut down

    def accept() -> None:
        while not closing.is_set():
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                continue
            except OSError:
                closing.wait(TICK_S)  # out of descriptors, say: the connection waits, and a new try would fail at once
            else:
                with contextlib.suppress(OSError):  # it was reset already
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                serve(connection)

    thread = threading.Thread(target=accept, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closing.set()
        hang_up(listener)
        thread.join()
