"""Phase: handing the login in, as far as the mode lets the guest have it."""

import time
from functools import partial

from runner.agents.protocol import Login
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.credentials.modes import LoginRequest
from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.models import AuthRecord
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases.audit import holds_newer_login
from runner.pipeline.state import LoginState


def hand_in(context: Context, guest: Guest, state: LoginState, auth: AuthRecord, seconds: float) -> Login | None:
    """What the guest now holds. ``state`` and ``auth`` are kept up to date, since a run can die while it waits."""
    # Set-up and the probe could write here. The agent starts with the login and nothing else.
    GuestTree(private_folder(context.paths.agent_home), unlock=True).empty()
    mode = context.plan.login_mode(context.paths.home)
    if not mode.gives_guest_a_login:
        if mode.uses_login and mode.credentials.host_file() is None:
            _watch_for_key(context, state, mode.read())
        return None

    def wait_for_lock(account: str) -> None:
        state.account = auth.lineage = account
        context.checkpoint("login.queued")
        began = time.monotonic()
        try:
            lock = AccountLock(context.paths.home, account)
            context.take_lock(lock, SUBJECT, "this login", "; --auth lease would not wait")
        finally:
            auth.waited_s = round(auth.waited_s + time.monotonic() - began, 3)

    context.enter("login")
    login = mode.login_for_guest(
        LoginRequest(context.id, seconds, wait_for_lock, partial(holds_newer_login, context.paths.home))
    )
    assert login
    context.halt_if_cancelled()
    context.learn_secrets(login.raw)
    context.secrets.save(context.paths.secrets)
    state.account = auth.lineage = login.account
    state.fingerprint = login.fingerprint
    state.crossed_at = time.time()
    auth.token_endpoint_open = login.can_refresh and not login.outlives(seconds)
    context.checkpoint("login.crossing")
    agent = context.agent
    guest.started.sandbox.put_secret(f"{agent.home_in_guest}/{agent.credentials.file_name}", login.raw)
    return login


def _watch_for_key(context: Context, state: LoginState, key: Login) -> None:
    """The runner keeps it out. But a key from a variable is often in a file too, which the guest may be shown."""
    context.learn_secrets(key.raw)
    context.secrets.save(context.paths.secrets)
    state.crossed_at = time.time()
