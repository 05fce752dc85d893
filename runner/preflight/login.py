"""Preflight for the login: whether it is fit for the mode that was chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.agents.protocol import Credentials, Login
from runner.config.settings import Settings
from runner.credentials.account_lock import AccountLock
from runner.credentials.modes import MODES, LoginMode
from runner.credentials.secrets import Secrets
from runner.credentials.wire_formats import BASE_PATH
from runner.egress.rules import HostRule
from runner.errors import Refusal
from runner.preflight.deadlines import longest_wait_for_the_model
from runner.store.home import Home


@dataclass(frozen=True)
class CheckedLogin:
    detail: str
    account: str | None = None
    warnings: list[str] = field(default_factory=list)


def find_login(
    credentials: Credentials,
    settings: Settings,
    given: Sequence[str],
    home: Home,
    *,
    starts_agent: bool,
    included: Iterable[tuple[str, Path]] = (),
) -> CheckedLogin:
    """``given`` is all the text that comes with the request, none of which may hold the login."""
    mode = MODES[settings.auth](credentials, credentials.host_file(), home, settings.model_url, credentials.token_url())
    reaches_vendor = mode.uses_login or credentials.model_hosts(None)
    if starts_agent and reaches_vendor and not (settings.model_url or settings.backend_auth):
        _refuse_own_endpoint(credentials)
    about_options = []
    if starts_agent:
        about_options = _warnings_about_search(settings) + _warnings_about_url(settings, credentials)
    if not mode.uses_login:
        return CheckedLogin("the sandbox gets none", warnings=about_options)
    login = mode.read()
    if mode.token_url:
        HostRule.for_url(mode.token_url)
    _refuse_login_in(given, credentials, login)
    if credentials.host_file() is None:
        _refuse_key_in(included, credentials, login)
    warnings = check_login(mode, login, settings) + about_options
    return CheckedLogin(f"{login.label}, account {login.account}", login.account, warnings)


def check_login(mode: LoginMode, login: Login, settings: Settings) -> list[str]:
    """Return warnings, or raise `Refusal`."""
    warnings = mode.check(login, longest_wait_for_the_model(settings))
    for holder in AccountLock(mode.home, login.account).requests():
        if holder.owner and not holder.is_alive():
            warnings.append(f"run {holder.name} still holds the login: runner diagnose {holder.name}")
    return warnings


def _refuse_own_endpoint(credentials: Credentials) -> None:
    """It is not followed unasked either, since that endpoint would receive the login's token."""
    if own := credentials.own_endpoint():
        message = f"a run ignores {own.setting}, so your code, and any login, would go to another host than you expect"
        raise Refusal("own_endpoint", message, own.fix)


def _warnings_about_search(settings: Settings) -> list[str]:
    detours = {
        "--auth broker": settings.auth == "broker",
        "--model-url": settings.model_url,
        "--backend-auth": settings.backend_auth,
    }
    option = next((name for name, is_taken in detours.items() if is_taken), None)
    if not (settings.web_search and option):
        return []
    return [f"--web-search does nothing with {option}: current models are offered the search only by their own host"]


def _warnings_about_url(settings: Settings, credentials: Credentials) -> list[str]:
    """The 404 that follows would be blamed on the model's name."""
    if "messages" in credentials.wire_formats and (settings.model_url or "").endswith(BASE_PATH):
        return [f"this API adds {BASE_PATH} to --model-url itself, so you may need to take that off its end"]
    return []


def _refuse_login_in(given: Sequence[str], credentials: Credentials, login: Login) -> None:
    secrets = Secrets.of(credentials.secrets_in(login.raw))
    if secrets.found_in("\n".join(given).encode(errors="replace")):
        raise Refusal("credential_in_request", "the task or an option holds part of your login", "take it out")


def _refuse_key_in(included: Iterable[tuple[str, Path]], credentials: Credentials, key: Login) -> None:
    """Such a key often comes from the project's own `.env`."""
    secrets = Secrets.of(credentials.secrets_in(key.raw))
    for name, path in included:
        if secrets.found_in(path.read_bytes()):
            message = f"{name}, from .worktreeinclude, holds {key.label}, which must not enter the sandbox"
            raise Refusal(
                "credential_in_request", message, "give the agent a key of its own, or take the file off the list"
            )
