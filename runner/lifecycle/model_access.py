"""How the guest's Codex reaches its model, and when it may reach the token endpoint."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from runner.auth.login import DEFAULT_TOKEN_URL, TOKEN_URL_VARIABLE, Login
from runner.codex.accounts import answer_account_call
from runner.codex.command import Provider
from runner.egress.gateway import Decision, Gateway, Service
from runner.egress.rules import HostRule
from runner.lifecycle import network
from runner.lifecycle.context import Run
from runner.lifecycle.login import guest_copy

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_API_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class ModelAccess:
    gateway: Gateway
    provider: Provider | None
    env: dict[str, str]


@contextlib.contextmanager
def model_access(run: Run) -> Iterator[ModelAccess]:
    settings, auth = run.settings, run.record.auth
    login = Login.parse(guest_copy(run) or b"") if run.ledger.login else None
    is_chatgpt = bool(login and login.is_chatgpt)
    rules = [HostRule.for_url(settings.model_url or (_CHATGPT_URL if is_chatgpt else _API_URL))]
    token_endpoint, env = HostRule.for_url(run.plan.token_url), {}
    if auth.token_endpoint_open:
        rules.append(token_endpoint)
        if run.plan.token_url != DEFAULT_TOKEN_URL:
            env[TOKEN_URL_VARIABLE] = run.plan.token_url
    services: dict[str, Service] = {}
    if login and is_chatgpt and settings.model_url:
        services["accounts"] = partial(answer_account_call, account_id=login.account_id)

    def count(decision: Decision) -> None:
        # Where the model shares the endpoint's port, a connection says nothing about a refresh.
        if decision.allowed and token_endpoint != rules[0] and token_endpoint.covers(decision.host, decision.port):
            auth.token_endpoint_connections += 1

    policy = network.policy_for(run, settings.allow_host, *rules)
    run.record.network.allowed = list(dict.fromkeys(map(str, policy.allow)))
    with network.gateway(run, "agent", policy, services=services, watch=count) as gateway:
        provider = None
        if settings.model_url:
            port = gateway.service_ports.get("accounts")
            account_url = f"http://localhost:{port}/backend-api/" if port else None
            provider = Provider(settings.model_url, uses_login=login is not None, account_url=account_url)
        elif own := run.plan.offer.model_provider:
            provider = Provider(own["base_url"], uses_login=False, extra=own)
        yield ModelAccess(gateway, provider, env)
