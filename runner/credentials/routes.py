"""The two ways from a guest to its model: straight through the gateway, or by the broker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from runner.agents.protocol import Endpoint
from runner.credentials.wire_formats import BASE_PATH
from runner.egress.gateway import Gateway, Service
from runner.egress.rules import HostRule

if TYPE_CHECKING:
    from runner.credentials.broker import Broker

_BROKER = "broker"


@dataclass(frozen=True)
class ModelRoute:
    endpoint: Endpoint
    model_hosts: Sequence[HostRule] = ()
    token_host: HostRule | None = None
    """Each of the two is set where the guest itself may reach it."""
    broker: "Broker | None" = field(default=None, repr=False)

    @property
    def hosts(self) -> list[HostRule]:
        return [host for host in (*self.model_hosts, self.token_host) if host]

    @property
    def services(self) -> Mapping[str, Service]:
        return {_BROKER: self.broker.serve} if self.broker else {}

    def connect(self, gateway: Gateway, on_traffic: Callable[[], None]) -> Endpoint:
        """The endpoint as the guest sees it. ``on_traffic`` hears of all data to and from the model."""

        def if_to_model(host: str, port: int) -> None:
            if self._is_model(host, port):
                on_traffic()

        if not self.broker:
            gateway.on_traffic = if_to_model
            return self.endpoint
        self.broker.log = gateway.log
        self.broker.on_traffic = on_traffic
        url = f"http://127.0.0.1:{gateway.service_ports[_BROKER]}{BASE_PATH}"
        return replace(self.endpoint, url=url, broker_key=self.broker.key)

    def is_refresh(self, host: str, port: int) -> bool:
        """Where the model shares the token endpoint's port, a connection says nothing about a refresh."""
        return self.token_host is not None and self.token_host.covers(host, port) and not self._is_model(host, port)

    def _is_model(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self.model_hosts)
