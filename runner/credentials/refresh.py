"""Having the host's own Codex refresh its login, under the lineage lock."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from runner.agents.codex.command import quiet_overrides
from runner.agents.codex.events import parse
from runner.agents.codex.locate import Codex
from runner.agents.codex.login import FILE_LOGIN, Login, read_host_login
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.errors import Refusal, RunnerError
from runner.files import private_folder
from runner.outcomes import Outcome
from runner.process import TICK_S, Cancellation, cancelled_by_signals, spawn, supervise
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.locks import LockRequest

_TIMEOUT_S = 60
_MESSAGES = (
    {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "sandboxed-runner", "version": "1"}}},
    {"method": "initialized"},
    # Unlike account/read, this needs no account check, which can fail after the token has rotated.
    {"id": 1, "method": "getAuthStatus", "params": {"includeToken": False, "refreshToken": True}},
)


class LoginInUse(RunnerError):
    exit_code = Outcome.LOCK_TIMEOUT.exit_code()


def refresh(home: Home, path: Path, codex: Codex, *, wait_s: float, on_wait: Callable[[str], None]) -> Login:
    login = read_host_login(path)
    if not login.can_rotate:
        raise Refusal("cannot_refresh", "this login has no refresh token: it is an API key or a lease", FILE_LOGIN)
    private_folder(home.root)
    lineage, name = AccountLock(home, login.lineage), f"auth-refresh-{os.getpid()}"
    life = private_folder(lineage.folder) / f"{name}.alive"
    life.touch()
    lock = HeldLock.take(life, 1)
    assert lock
    try:
        _wait_for_turn(lineage, LockRequest(name, SUBJECT, str(life), is_run=False), wait_s, on_wait)
        before = read_host_login(path)
        # Stopping Codex between the rotation and its write would lose the login.
        with cancelled_by_signals(Cancellation()):
            _ask_codex(codex, path.parent, lock)
        after = read_host_login(path)
    finally:
        lineage.leave(name)
        life.unlink(missing_ok=True)
        lock.release()
    # Codex's reply proves nothing either way. The file does.
    if after.fingerprint == before.fingerprint or not after.outlives(0):
        message = "Codex did not get a new token: the token endpoint is unreachable, or the refresh token is spent"
        raise RunnerError("refresh_failed", message, f"check your network, or log in again: {FILE_LOGIN}")
    return after


def _wait_for_turn(lineage: AccountLock, claim: LockRequest, wait_s: float, on_wait: Callable[[str], None]) -> None:
    deadline, told = time.monotonic() + wait_s, None
    while ahead := lineage.try_turn(claim):
        in_use = f"this login is in use by {ahead.describe()}"
        if lineage.is_stuck_behind(ahead):
            raise LoginInUse("lock_timeout", f"{in_use}, which is not settled", f"runner diagnose {ahead.name}")
        if time.monotonic() >= deadline:
            raise LoginInUse("lock_timeout", in_use, f"runner wait {ahead.name}")
        if told != in_use:
            on_wait(told := in_use)
        time.sleep(TICK_S)


def _ask_codex(codex: Codex, codex_home: Path, lock: HeldLock) -> None:
    said = bytearray()

    def answered() -> bool:
        return any((parse(line) or {}).get("id") == 1 for line in bytes(said).splitlines())

    env = {name: value for name, value in os.environ.items() if name != "CODEX_API_KEY"}
    child = spawn(
        [codex.program, *quiet_overrides(), "app-server"],
        env={**env, "CODEX_HOME": str(codex_home)},
        cwd="/",
        pass_fds=(lock.descriptor,),  # the turn lasts as long as Codex does, even if we are killed
    )
    stdin = "".join(json.dumps(message) + "\n" for message in _MESSAGES).encode()
    supervise(
        child, timeout=_TIMEOUT_S, stdin=stdin, end_stdin=False, stdout=said.extend, stderr=len, should_stop=answered
    )
