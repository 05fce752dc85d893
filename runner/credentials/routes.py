"""How the guest's Codex reaches its model, and when it may reach the token endpoint."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from runner.agents.codex.accounts import answer_account_call
from runner.agents.codex.command import Provider
from runner.agents.codex.login import DEFAULT_TOKEN_URL, TOKEN_URL_VARIABLE, Login, read_host_login
from runner.credentials.broker_rules import BASE_PATH
from runner.egress.gateway import Decision, Gateway, Service
from runner.egress.rules import HostRule
from runner.egress.upstream import Routes
from runner.outcomes import Outcome
from runner.pipeline import network
from runner.pipeline.context import Run
from runner.pipeline.phases.login import guest_copy
from runner.text import counted

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_API_URL = "https://api.openai.com/v1"
_KEY_VARIABLE = "RUNNER_BROKER_KEY"


@dataclass(frozen=True)
class ModelAccess:
    gateway: Gateway
    provider: Provider | None
    env: dict[str, str]


def model_access(run: Run) -> contextlib.AbstractContextManager[ModelAccess]:
    return _through_broker(run) if run.settings.auth == "broker" else _direct(run)


def _model_url(run: Run, login: Login | None) -> str:
    return run.settings.model_url or (_CHATGPT_URL if login and login.is_chatgpt else _API_URL)


@contextlib.contextmanager
def _direct(run: Run) -> Iterator[ModelAccess]:
    settings, auth = run.settings, run.record.auth
    login = Login.parse(guest_copy(run) or b"") if run.ledger.login else None
    rules = [HostRule.for_url(_model_url(run, login))]
    token_endpoint, env = HostRule.for_url(run.plan.token_url), {}
    if auth.token_endpoint_open:
        rules.append(token_endpoint)
        if run.plan.token_url != DEFAULT_TOKEN_URL:
            env[TOKEN_URL_VARIABLE] = run.plan.token_url
    services: dict[str, Service] = {}
    if login and login.is_chatgpt and settings.model_url:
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


@contextlib.contextmanager
def _through_broker(run: Run) -> Iterator[ModelAccess]:
    """The model's host is closed to the guest: the broker is its only way there."""
    from runner.credentials.broker import Broker

    plan, auth = run.plan, run.record.auth
    broker = Broker(
        _model_url(run, read_host_login(plan.login_file)),
        plan.login_file,
        max_requests=auth.max_requests and auth.max_requests - (auth.requests or 0),
        restricted=not plan.trusted,
        routes=Routes.from_environment(),
    )
    policy = network.policy_for(run, run.settings.allow_host)
    run.record.network.allowed = list(dict.fromkeys(map(str, policy.allow)))
    try:
        with network.gateway(run, "agent", policy, services={"broker": broker.serve}) as gateway:
            broker.log = gateway.log
            url = f"http://127.0.0.1:{gateway.service_ports['broker']}{BASE_PATH}"
            # Codex sends its version only to its built-in provider, and OpenAI's service goes by it.
            extra = {"env_key": _KEY_VARIABLE, "http_headers": {"version": plan.versions["codex"]}}
            yield ModelAccess(gateway, Provider(url, uses_login=False, extra=extra), {_KEY_VARIABLE: broker.key})
    finally:
        broker.close()
        auth.requests = (auth.requests or 0) + broker.requests
    if broker.exhausted:
        run.fail(Outcome.AGENT_FAILED, f"the agent used up its {counted(auth.requests, 'request')} (--max-requests)")
