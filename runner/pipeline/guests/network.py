"""The gateway for each phase of a run, and its log."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict

from runner.egress.gateway import Decision, Gateway, Service
from runner.egress.rules import HostRule, Policy, split_authority
from runner.egress.upstream import Routes
from runner.models import NetworkRecord, now
from runner.pipeline.context import Context
from runner.store.logs import LOG_LIMIT
from runner.text import some_of

NETWORK_LOG = "network.jsonl"


class Network:
    def __init__(self, context: Context, record: NetworkRecord) -> None:
        self.record = record
        self._context = context
        self._token_endpoints = [HostRule.for_url(url)] if (url := context.plan.token_url) else []

    def policy(self, hosts: Sequence[str], *more: HostRule) -> Policy:
        """The token endpoint stays closed, even under a wildcard, unless it is among ``more``."""
        denied = [rule for rule in self._token_endpoints if rule not in more]
        return Policy([*more, *map(HostRule.parse, hosts)], denied)

    @contextlib.contextmanager
    def gateway(
        self,
        phase: str,
        policy: Policy,
        *,
        services: Mapping[str, Service] | None = None,
        watch: Callable[[Decision], None] = lambda decision: None,
    ) -> Iterator[Gateway]:
        lock = threading.Lock()

        def log(decision: Decision) -> None:
            with lock:
                watch(decision)
                if not stream.closed and stream.tell() < LOG_LIMIT:
                    line = {"at": now().isoformat(), "phase": phase, **asdict(decision)}
                    stream.write(json.dumps(line).encode() + b"\n")
                    if stream.tell() >= LOG_LIMIT:
                        stream.write(b'{"truncated": true}\n')

        with self._context.log(NETWORK_LOG).open("ab", buffering=0) as stream:
            gateway = Gateway(policy, log, services=services, routes=Routes.from_environment())
            try:
                with gateway:
                    yield gateway
            finally:
                with lock:
                    stream.close()
                    if phase != "probe":
                        self._report_blocked(phase, gateway.blocked_hosts)

    def _report_blocked(self, phase: str, blocked: list[str]) -> None:
        warn = self._context.warn
        self.record.blocked += [host for host in blocked if host not in self.record.blocked]
        token_endpoints = set(map(str, self._token_endpoints))
        if token_endpoints.intersection(blocked):
            warn("the guest was kept from refreshing the login; if it is no longer accepted: runner auth refresh")
        if hosts := [host.removesuffix(":443") for host in blocked if host not in token_endpoints]:
            flag = "--setup-allow-host" if phase == "setup" else "--allow-host"
            warn(f"blocked during {phase}: {some_of(hosts)}; to allow one: {flag} {hosts[0]}")
        if phase == "agent":
            self._offer_setup_hosts(blocked)

    def _offer_setup_hosts(self, blocked: list[str]) -> None:
        """The agent will have wanted a new dependency. The user's own rules are offered, and no word of the guest's."""
        settings = self._context.settings
        of_setup = self.policy(settings.setup_allow_host)
        rules = (of_setup.rule_for(host, port or 0) for host, port in map(split_authority, blocked))
        if wanted := [str(rule) for rule in rules if rule and rule not in self.policy(settings.allow_host).allow]:
            # A typed list replaces the one in force, so that is repeated.
            self.record.allow_next = list(dict.fromkeys([*settings.allow_host, *self.record.allow_next, *wanted]))
