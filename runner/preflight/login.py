"""Preflight for the login: whether it is fit for the mode that was chosen."""

import time
from collections.abc import Iterator, Sequence

from runner.agents.codex.login import Login
from runner.config.settings import Settings
from runner.credentials.account_lock import AccountLock
from runner.credentials.secrets import Secrets
from runner.egress.rules import HostRule, is_loopback
from runner.errors import Refusal
from runner.store.home import Home
from runner.units import format_duration

_REFRESH = "runner auth refresh"
# Codex sends these plans' requests to an origin that their workspace names, and loads its policy first.
_MANAGED_PLANS = ("business", "enterprise", "edu")


def check_fitness(login: Login, settings: Settings, home: Home) -> Iterator[str]:
    """Yield warnings, or raise `Refusal`."""
    url = settings.model_url or ""
    if url.startswith("http:") and not is_loopback(host := HostRule.for_url(url).host):
        unencrypted = f"your login's token would go to {host} unencrypted, since --model-url is http"
        if settings.auth == "broker":
            raise Refusal("unencrypted_upstream", unencrypted, "use an https URL")
        yield unencrypted.replace("would go", "goes")
    if settings.auth == "broker" and not url and login.plan_type in _MANAGED_PLANS:
        message = f"the broker cannot follow the routing and policy of a {login.plan_type} workspace"
        raise Refusal("managed_account", message, "use --auth lease, or an API key")
    if not login.outlives(_longest_wait_for_the_model(settings)):
        yield _token_is_short(login, settings)
    for claim in AccountLock(home, login.lineage).claims():
        if claim.owner and not claim.is_alive():
            yield f"run {claim.name} still holds the login: runner diagnose {claim.name}"


def keep_out_of_request(login: Login, given: Sequence[str]) -> None:
    secrets = Secrets()
    secrets.learn(login.raw)
    if secrets.found_in("\n".join(given).encode(errors="replace")):
        raise Refusal("credential_in_request", "the task or an option holds part of your login", "take it out")


def _longest_wait_for_the_model(settings: Settings) -> float:
    """From now until the last moment at which the agent could still be at work."""
    setup = settings.setup_timeout if settings.setup else 0
    checks = settings.verify_timeout + setup if settings.verify else 0
    return setup + settings.timeout + (settings.attempts - 1) * checks


def _token_is_short(login: Login, settings: Settings) -> str:
    left = (login.expires_at or 0) - time.time()
    state = "the login's token " + (f"expires in {format_duration(left)}" if left > 0 else "is due for a refresh")
    if settings.auth == "copy":
        return f"{state}, so the guest may refresh it, and the run would stop for a decision; avoid that: {_REFRESH}"
    if settings.auth == "lease":
        raise Refusal("token_too_short", f"{state}, and a lease must outlive the run's deadlines", _REFRESH)
    if left <= 0:
        raise Refusal("token_too_short", f"{state}, and the broker never refreshes it", _REFRESH)
    return f"{state}, and the broker never refreshes it; this works during the run too: {_REFRESH}"
