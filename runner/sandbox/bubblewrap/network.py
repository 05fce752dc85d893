"""Connecting a guest's empty network namespace to the gateway, and the host to the guest's ports."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from runner.egress.wire import hang_up, tunnel
from runner.errors import RunnerError
from runner.process import end
from runner.sandbox.inbound import MOST_CONNECTIONS, Inbound, accepting
from runner.sandbox.protocol import Outbound
from runner.text import one_line

_HELPER = Path(__file__).with_name("listen_inside.py")
_TIMEOUT_S = 30


@contextlib.contextmanager
def bridge(gateway: Outbound, inbound: Inbound | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that opens the gateway's ports in the namespace of a process, until the block ends."""
    with contextlib.ExitStack() as stack:
        channel, theirs = socket.socketpair()
        stack.enter_context(channel).settimeout(_TIMEOUT_S)
        # Started first, so that Python loads while bubblewrap mounts.
        with theirs:
            helper = subprocess.Popen(
                [sys.executable, "-I", "-S", _HELPER, *map(str, gateway.ports)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        stack.callback(end, helper)

        def open_ports(pid: int) -> None:
            namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
            stack.callback(os.close, namespace)
            socket.send_fds(channel, [b"."], [namespace])
            for port in gateway.ports:
                descriptors = socket.recv_fds(channel, 1, 1)[1]
                if not descriptors:
                    output = helper.communicate(timeout=_TIMEOUT_S)[1].decode(errors="replace")[-200:]
                    raise RunnerError(
                        "sandbox_broken", f"no proxy port in the guest: {one_line(output)}", "runner doctor"
                    )
                listener = stack.enter_context(socket.socket(fileno=descriptors[0]))
                listener.set_inheritable(False)
                stack.enter_context(accepting(listener, partial(gateway.serve, port=port)))
            if inbound:
                dialer = stack.enter_context(contextlib.closing(_Dialer(channel)))
                stack.enter_context(inbound.carried_by(dialer.carry))
            else:
                channel.shutdown(socket.SHUT_WR)  # so the helper exits

        yield open_ports


class _Dialer:
    """Joins the host's connections to the guest's ports, through sockets that the helper makes in its network."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._asking = threading.Lock()
        self._open: set[socket.socket] = set()

    def carry(self, connection: socket.socket, port: int) -> None:
        if len(self._open) >= MOST_CONNECTIONS:
            connection.close()
            return
        self._open.add(connection)
        try:
            threading.Thread(target=self._join, args=(connection, port), daemon=True).start()
        except RuntimeError:  # no thread can be had just now, which must cost only this connection
            self._open.remove(connection)
            connection.close()

    def close(self) -> None:
        for connection in list(self._open):
            hang_up(connection)

    def _join(self, connection: socket.socket, port: int) -> None:
        with contextlib.suppress(OSError), connection, self._new_socket() as inside:
            inside.connect(("127.0.0.1", port))
            inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tunnel(connection, inside)
        self._open.remove(connection)

    def _new_socket(self) -> socket.socket:
        with self._asking:
            self._channel.sendall(b".")
            descriptors = socket.recv_fds(self._channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        if not descriptors:
            raise ConnectionError("the guest's network has ended")
        return socket.socket(fileno=descriptors[0])
