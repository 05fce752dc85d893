"""Phase: accounting for the guest's copy of the login, and giving it up."""

import contextlib
from pathlib import Path

from runner.agents import registry
from runner.agents.protocol import LOGIN_LIMIT, Credentials
from runner.credentials.account_lock import AccountLock
from runner.errors import RunnerError
from runner.files import private_folder, sync_disks
from runner.guest_tree import GuestTree
from runner.models import AuthRecord, RunRecord
from runner.pipeline.context import Context
from runner.pipeline.state import LoginState, RunState
from runner.store.home import Home, RunPaths
from runner.store.journal import Journal


def guest_copy(paths: RunPaths, credentials: Credentials, *, unlock: bool = False) -> bytes:
    return GuestTree(paths.agent_home, unlock=unlock).read(credentials.file_name, LOGIN_LIMIT) or b""


class LoginWatch:
    """Follows the guest's copy while the agent works, since a refresh can replace it several times in one run."""

    def __init__(self, context: Context, handed_in: bytes) -> None:
        self._context = context
        self._seen = handed_in

    def look(self) -> None:
        context = self._context
        content = guest_copy(context.paths, context.agent.credentials)
        if content == self._seen:
            return
        self._seen = content
        with contextlib.suppress(OSError):  # the audit tries again
            if context.learn_secrets(content):
                context.secrets.save(context.paths.secrets)
            # The agent does not sync the file, and its new token may be the only one that works.
            sync_disks(context.paths.agent_home)


def audit(context: Context, login: LoginState, auth: AuthRecord) -> None:
    """Put into ``auth`` whether the copy has changed. The guests must have stopped."""
    if not login.account or login.audited:
        return
    context.enter("audit")
    credentials = context.agent.credentials
    learned = context.learn_secrets(guest_copy(context.paths, credentials, unlock=True))
    auth.changed = _has_changed(context.paths, credentials, login)
    if auth.changed:
        sync_disks(context.paths.agent_home)
    if learned or auth.changed:
        context.secrets.save(context.paths.secrets)
    if auth.token_endpoint_connections and not auth.changed:
        context.warn("the guest reached the token endpoint but kept no new token; check with: runner auth refresh")
    login.audited = True
    context.checkpoint("login.audited")


def release(context: Context, login: LoginState, auth: AuthRecord, usage_limit: str | None = None) -> None:
    """Destroy the guest's copy, and only then let the next run have one. Neither needs free disk space."""
    if not login.account or not login.audited or auth.is_unreconciled:
        return
    lock = AccountLock(context.paths.home, login.account)
    if login.released:
        lock.leave(context.id)  # a power cut can bring the request back
        return
    home = GuestTree(private_folder(context.paths.agent_home), unlock=True)
    file_name = context.agent.credentials.file_name
    mark = _released_mark(context.paths, login)
    if not auth.changed and home.is_file(file_name):
        home.move(file_name, GuestTree(mark.parent), mark.name)
    if mark.exists():
        mark.chmod(0o600)
        mark.write_bytes(b"")
    home.empty()
    if usage_limit and login.used and lock.folder.is_dir():
        with contextlib.suppress(OSError):  # the next run then meets the limit itself
            lock.report_usage_limit(context.secrets.redact_text(usage_limit))
    lock.leave(context.id)
    login.released = True
    context.checkpoint("login.released")


def awaits_decision(paths: RunPaths, record: RunRecord, login: LoginState) -> bool:
    """Whether the guest's copy has changed and is not reconciled, also before any audit has said so."""
    if not login.account or login.audited:
        return record.auth.is_unreconciled
    return _has_changed(paths, registry.load(record.agent).credentials, login)


def holds_newer_login(home: Home, run_id: str) -> bool:
    """The same, of any stored run."""
    paths = home.run(run_id)
    try:
        stored = Journal.read(paths.journal).written
        return awaits_decision(paths, RunRecord(**stored["record"]), RunState(**stored["ledger"]).login)
    except (RunnerError, ValueError):
        return False  # `diagnose` reports it


def _has_changed(paths: RunPaths, credentials: Credentials, login: LoginState) -> bool:
    if not login.fingerprint or not login.used or _released_mark(paths, login).exists():
        return False
    try:
        return credentials.parse(guest_copy(paths, credentials)).fingerprint != login.fingerprint
    except ValueError:
        return True  # a copy that is missing or broken may have been refreshed first


def _released_mark(paths: RunPaths, login: LoginState) -> Path:
    """Says that this very copy was found unchanged, where a full disk keeps the journal from saying so."""
    return paths.private / f"login-released-{login.crossed_at}"
