"""Offering a guest's ports on the host's loopback."""

import contextlib
import re
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from runner.egress.gateway import Gateway
from runner.egress.rules import HostRule, Policy
from runner.errors import Refusal, UsageError
from runner.sandbox.inbound import Inbound, accepting

LOOPBACK = "127.0.0.1"
_LAST_PORT = 65535


class Published(NamedTuple):
    host_port: int
    """0 for any that is free."""
    guest_port: int

    @classmethod
    def parse(cls, text: str) -> "Published":
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
        ports = cls(int(match[1] or match[2]), int(match[2])) if match else None
        if not ports or not ports.guest_port or max(ports) > _LAST_PORT:
            fix = f"write PORT or HOST_PORT:PORT, like 8000; the address is always {LOOPBACK}"
            raise UsageError("bad_option", f"--publish: {text!r} is not a port", fix)
        return ports


def refuse_taken(wanted: Sequence[Published], allowed_hosts: Sequence[str]) -> None:
    """A port that leads from the guest to the host cannot lead back, too."""
    gateway = Gateway(Policy(list(map(HostRule.parse, allowed_hosts)), []))
    if port := next((ports.guest_port for ports in wanted if ports.guest_port in gateway.ports), None):
        what = "the runner's proxy" if port == gateway.proxy_port else f"the allowed localhost:{port}"
        message = f"--publish {port}: in the sandbox that port leads to your machine, as {what}"
        raise UsageError("bad_option", message, "have the server in the sandbox use another port")


@contextlib.contextmanager
def publishing(wanted: Sequence[Published], inbound: Inbound) -> Iterator[list[Published]]:
    """Yields them with the host ports that they got."""
    with contextlib.ExitStack() as stack:
        published = []
        for host_port, guest_port in dict.fromkeys(wanted):
            listener = stack.enter_context(_listener(host_port, guest_port))
            stack.enter_context(accepting(listener, partial(inbound.serve, port=guest_port)))
            published.append(Published(listener.getsockname()[1], guest_port))
        yield published


def _listener(host_port: int, guest_port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, host_port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        fix = f"give another port of yours before it, or 0 for any: --publish 0:{guest_port}"
        raise Refusal("port_in_use", f"--publish: {LOOPBACK}:{host_port} cannot be used: {cause}", fix) from None
