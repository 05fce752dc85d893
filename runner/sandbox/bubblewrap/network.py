"""Connecting a guest's empty network namespace to the gateway."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.egress.gateway import Gateway
from runner.egress.wire import hang_up
from runner.errors import RunnerError
from runner.process import TICK_S, end
from runner.text import one_line

_HELPER = Path(__file__).with_name("listen_inside.py")
_TIMEOUT_S = 30


@contextlib.contextmanager
def bridge(gateway: Gateway) -> Iterator[Callable[[int], None]]:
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
                closing = threading.Event()
                accepting = threading.Thread(target=_accept, args=(listener, port, gateway, closing), daemon=True)
                accepting.start()
                stack.callback(accepting.join, _TIMEOUT_S)
                stack.callback(hang_up, listener)
                stack.callback(closing.set)

        yield open_ports


def _accept(listener: socket.socket, port: int, gateway: Gateway, closing: threading.Event) -> None:
    while not closing.is_set():
        try:
            connection, _ = listener.accept()
        except OSError:
            closing.wait(TICK_S)  # out of descriptors, say: the connection waits, and the next try would fail at once
        else:
            gateway.serve(connection, port)
