"""Having the host's own agent refresh its login, under the account's lock."""

import os
from collections.abc import Callable

from runner.agents.protocol import Agent, Login
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.errors import Refusal, RunnerError
from runner.files import private_folder
from runner.outcomes import Outcome
from runner.process import Cancellation, cancelled_by_signals
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.locks import LockRequest, LockTimeout


class LoginInUse(RunnerError):
    exit_code = Outcome.LOCK_TIMEOUT.exit_code()


def refresh(home: Home, agent: Agent, program: str | None, *, wait_s: float, on_wait: Callable[[str], None]) -> Login:
    credentials = agent.credentials
    path = credentials.host_file()
    login = credentials.read(path)
    if not (path and login.can_refresh):
        message = "this login has no refresh token: it is an API key or a lease"
        raise Refusal("cannot_refresh", message, credentials.sign_in_command)
    private_folder(home.root)
    account_lock = AccountLock(home, login.account)
    name = f"auth-refresh-{os.getpid()}"
    life = account_lock.folder / f"{name}.alive"
    alive = HeldLock.take_file(life, 1)
    assert alive
    try:
        _wait(account_lock, LockRequest(name, SUBJECT, str(life), is_run=False), wait_s, on_wait)
        before = credentials.read(path)
        # Stopping the agent between the rotation and its write would lose the login.
        with cancelled_by_signals(Cancellation()):
            credentials.refresh(path, program, alive.descriptor)
        after = credentials.read(path)
    finally:
        account_lock.leave(name)
        life.unlink(missing_ok=True)
        alive.release()
    # The agent's reply proves nothing either way. The file does.
    if after.fingerprint == before.fingerprint or not after.outlives(0):
        cause = "the token endpoint is unreachable, or the refresh token is spent"
        fix = f"check your network, or log in again: {credentials.sign_in_command}"
        raise RunnerError("refresh_failed", f"{agent.title} did not get a new token: {cause}", fix)
    return after


def _wait(account_lock: AccountLock, request: LockRequest, wait_s: float, on_wait: Callable[[str], None]) -> None:
    told = set()

    def tell_once(ahead: LockRequest) -> None:
        if ahead.name not in told:
            told.add(ahead.name)
            on_wait(ahead.explain("this login"))

    try:
        account_lock.acquire(request, wait_s, tell_once)
    except LockTimeout as timeout:
        raise LoginInUse("lock_timeout", timeout.explain("this login"), timeout.advice) from None
