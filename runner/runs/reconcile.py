"""Settling a login that changed in a guest. With `auth refresh`, this is all that ever writes the host's login."""

from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal
from runner.files import write_atomically
from runner.models import RunRecord
from runner.pipeline.context import Context
from runner.pipeline.phases import audit
from runner.pipeline.phases.verdict import next_commands
from runner.pipeline.state import LoginState
from runner.runs.ownership import load, locked
from runner.store.home import Home, RunPaths


@dataclass(frozen=True)
class Reconciled:
    record: RunRecord
    backup: Path | None


def unreconciled_runs(home: Home) -> list[str]:
    return [run_id for run_id in home.open_run_ids() if audit.holds_newer_login(home, run_id)]


def reconcile(paths: RunPaths, *, adopt: bool) -> Reconciled:
    nothing = Refusal("nothing_to_reconcile", f"run {paths.id} holds no changed login", "runner auth status")
    with locked(paths):
        if not paths.private.is_dir():
            raise nothing
        run = load(paths)
        context = run.context
        login = run.state.login
        auth = run.record.auth
        if problem := run.sandboxes.stop_all():
            raise Refusal("guest_not_stopped", problem, f"runner diagnose {paths.id}")
        run.state.unconfirmed = None
        is_repeated = auth.reconciled == ("adopted" if adopt else "discarded")
        if not audit.awaits_decision(paths, run.record, login) and not is_repeated:
            raise nothing
        context.reserve.release()  # the disk may be full, and nothing else can be done until this is
        audit.audit(context, login, auth)
        backup = _adopt(context, login) if adopt and auth.is_unreconciled else None
        auth.reconciled = "adopted" if adopt else "discarded"
        run.record.next = next_commands(run.record, run.state)
        context.enter(None)
        context.checkpoint("login.reconciled")
        audit.release(context, login, auth)
        return Reconciled(context.redacted_record(), backup)


def _adopt(context: Context, crossed: LoginState) -> Path:
    """Return where the login that it replaces is kept."""

    def refusal(code: str, cause: str) -> Refusal:
        return Refusal(code, f"{cause}, so nothing was replaced", f"runner auth reconcile {context.id} --discard")

    credentials = context.agent.credentials
    if context.settings.auth == "lease":
        raise refusal("bad_guest_login", "a lease cannot be refreshed, and the guest itself changed this one")
    try:
        guest = credentials.parse(audit.guest_copy(context.paths, credentials, unlock=True))
    except ValueError as error:
        raise refusal("bad_guest_login", f"the guest's login is not well formed ({error})") from None
    if guest.account != crossed.account:
        raise refusal("other_account", "the guest's login is for another account")
    assert context.plan.login_file
    path = context.plan.login_file.resolve()
    backup = path.with_name(f"{path.name}.before-{context.id}")
    try:
        host = credentials.read(path)
    except Refusal:
        raise refusal("host_login_changed", "your own login is gone or unreadable since the copy was made") from None
    if host.fingerprint == guest.fingerprint:
        return backup  # an earlier try got this far
    if host.fingerprint != crossed.fingerprint:
        raise refusal("host_login_changed", "your own login has changed since the copy was made, and may be newer")
    if not guest.is_refresh_of(host):
        raise refusal("bad_guest_login", "the guest's login differs from yours by more than a refresh")
    write_atomically(backup, host.raw)
    write_atomically(path, guest.raw)
    return backup
