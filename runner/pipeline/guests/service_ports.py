"""The services' ports, as a command finds them on its own loopback."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.egress.rules import Policy
from runner.sandbox.inbound import Inbound
from runner.sandbox.protocol import Outbound


@dataclass
class ServicePorts:
    """Those on which one service listens just now, and the way to them."""

    numbers: Sequence[int] = ()
    inbound: Inbound = field(default_factory=Inbound)
    is_lost: bool = False
    """Whether the service has failed, so that a command's failure may say nothing of the code."""


class WithServices:
    """A gateway, and beside its ports those that the services had when the command started."""

    def __init__(self, gateway: Outbound, services: Sequence[ServicePorts]) -> None:
        self._gateway = gateway
        # No service may stand in for the proxy or the broker, to which the agent sends its login.
        self._ways = {
            port: service.inbound for service in services for port in service.numbers if port not in gateway.ports
        }

    @property
    def policy(self) -> Policy:
        return self._gateway.policy

    @property
    def ports(self) -> list[int]:
        return [*self._gateway.ports, *self._ways]

    def environment(self) -> dict[str, str]:
        return self._gateway.environment()

    def serve(self, connection: socket.socket, port: int) -> None:
        self._ways.get(port, self._gateway).serve(connection, port)
