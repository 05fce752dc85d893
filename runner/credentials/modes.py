"""The four modes of `--auth`: what the guest holds of the login, and how it reaches the model."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from runner.agents.protocol import Credentials, Endpoint, Login
from runner.config.settings import AuthMode
from runner.credentials.account_lock import AccountLock
from runner.credentials.routes import ModelRoute
from runner.egress.rules import HostRule, is_loopback
from runner.egress.upstream import Routes
from runner.errors import Refusal
from runner.outcomes import Halt, Outcome
from runner.store.home import Home
from runner.units import format_duration

REFRESH_COMMAND = "runner auth refresh"


@dataclass(frozen=True)
class LoginRequest:
    """What a run brings when it asks for the login."""

    run_id: str
    seconds: float
    """How long the agent may work with it."""
    wait_for_lock: Callable[[str], None]
    """Returns once the run holds this account's lock."""
    holds_newer_login: Callable[[str], bool]
    """Whether the dead run with this id has a changed login that nobody has decided on."""


@dataclass(frozen=True)
class LoginMode:
    credentials: Credentials
    login_file: Path | None
    home: Home
    model_url: str | None
    token_url: str | None

    uses_login: ClassVar[bool] = True
    gives_guest_a_login: ClassVar[bool] = False
    takes_turns: ClassVar[bool] = False
    """Whether runs wait for each other, where the login can be refreshed."""

    def read(self) -> Login:
        return self.credentials.read(self.login_file)

    def check(self, login: Login, seconds: float) -> list[str]:
        """Preflight, for a run whose agent may be at work in ``seconds``. Return warnings, or raise `Refusal`."""
        host = self._unencrypted_host()
        warnings = [f"your login's token goes to {host} unencrypted, since --model-url is http"] if host else []
        if not login.outlives(seconds):
            left = (login.expires_at or 0) - time.time()
            state = f"expires in {format_duration(left)}" if left > 0 else "is due for a refresh"
            warnings.append(self._judge_short_token(f"the login's token {state}", has_expired=left <= 0))
        return warnings

    def login_for_guest(self, request: LoginRequest) -> Login | None:
        """What goes into the agent's home. Raises `Halt`."""
        return None

    def route(self, login: Login | None, seconds: float, *, max_requests: int | None, trusted: bool) -> ModelRoute:
        """``login`` is what the guest holds. It may reach the token endpoint only if it will need to."""
        may_refresh = login is not None and login.can_refresh and not login.outlives(seconds)
        token_url = self.token_url if may_refresh else None
        hosts = [HostRule.for_url(self.model_url)] if self.model_url else self.credentials.model_hosts(login)
        return ModelRoute(
            Endpoint(self.model_url, login, token_url=token_url),
            model_hosts=hosts,
            token_host=HostRule.for_url(token_url) if token_url else None,
        )

    def after_401(self) -> list[str]:
        """Commands to suggest when the model refuses the login."""
        if not self.uses_login:
            return []
        try:
            login = self.read()
        except Refusal:
            return [self.credentials.sign_in_command]
        return [REFRESH_COMMAND if login.can_refresh else login.renew_command]

    def _judge_short_token(self, state: str, *, has_expired: bool) -> str:
        return state

    def _unencrypted_host(self) -> str | None:
        if not (self.model_url and self.model_url.startswith("http:")):
            return None
        host = HostRule.for_url(self.model_url).host
        return None if is_loopback(host) else host


class CopyMode(LoginMode):
    """The guest holds the whole login, under the account's lock."""

    gives_guest_a_login = True
    takes_turns = True

    def login_for_guest(self, request: LoginRequest) -> Login:
        """The login as it is once the lock is held: the owner before may have had it refreshed."""
        asked_at = time.time()
        locked_account = None
        while (login := self.read()).account != locked_account:
            if locked_account:  # the user signed in as somebody else meanwhile
                AccountLock(self.home, locked_account).leave(request.run_id)
            if not login.can_refresh:
                break
            locked_account = login.account
            request.wait_for_lock(locked_account)
            if message := AccountLock(self.home, locked_account).usage_limit_since(asked_at):
                raise Halt(Outcome.USAGE_LIMIT, f"held, since the run before it met the usage limit: {message}")
        return login

    def _judge_short_token(self, state: str, *, has_expired: bool) -> str:
        risk = "the guest may refresh it, and the run would stop for a decision"
        return f"{state}, so {risk}; avoid that: {REFRESH_COMMAND}"


class LeaseMode(LoginMode):
    """The guest holds a token that expires, and that it cannot refresh. No lock is needed."""

    gives_guest_a_login = True

    def login_for_guest(self, request: LoginRequest) -> Login:
        login = self.read()
        for holder in AccountLock(self.home, login.account).requests():
            if holder.owner and not holder.is_alive() and request.holds_newer_login(holder.name):
                reason = f"run {holder.name} holds a newer login, which is not reconciled"
                raise Halt(Outcome.LOCK_TIMEOUT, reason, advice=[f"runner diagnose {holder.name}"])
        if not login.outlives(request.seconds):
            reason = "the login's token no longer outlives the deadline, so it was not leased"
            raise Halt(Outcome.RUNNER_FAILED, reason, advice=[REFRESH_COMMAND])
        return login.leased()

    def _judge_short_token(self, state: str, *, has_expired: bool) -> str:
        raise Refusal("token_too_short", f"{state}, and a lease must outlive the run's deadlines", REFRESH_COMMAND)


class BrokerMode(LoginMode):
    """The guest holds a key for this run alone. The model's host is closed to it, and the broker adds the login."""

    def check(self, login: Login, seconds: float) -> list[str]:
        if host := self._unencrypted_host():
            message = f"your login's token would go to {host} unencrypted, since --model-url is http"
            raise Refusal("unencrypted_upstream", message, "use an https URL")
        if not self.model_url and login.broker_obstacle:
            raise Refusal("managed_account", login.broker_obstacle, "use --auth lease, if you trust the code")
        return super().check(login, seconds)

    def route(self, login: Login | None, seconds: float, *, max_requests: int | None, trusted: bool) -> ModelRoute:
        from runner.credentials.broker import Broker  # late, since it loads an HTTP client

        broker = Broker(
            self.model_url or self.credentials.model_url(self.read()),
            self.credentials,
            self.login_file,
            max_requests=max_requests,
            restricted=not trusted,
            routes=Routes.from_environment(),
        )
        return ModelRoute(Endpoint(), broker=broker)

    def _judge_short_token(self, state: str, *, has_expired: bool) -> str:
        if has_expired:
            raise Refusal("token_too_short", f"{state}, and the broker never refreshes it", REFRESH_COMMAND)
        return f"{state}, and the broker never refreshes it; this works during the run too: {REFRESH_COMMAND}"


class NoLoginMode(LoginMode):
    """No login is read. The model needs none, or the back end adds a secret of its own."""

    uses_login = False


MODES: dict[AuthMode, type[LoginMode]] = {
    "copy": CopyMode,
    "lease": LeaseMode,
    "broker": BrokerMode,
    "none": NoLoginMode,
}
