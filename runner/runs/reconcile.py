"""Settling a login that changed in a guest. With `auth refresh`, this is all that ever writes the host's login."""

from dataclasses import dataclass
from pathlib import Path

from runner.agents.codex.login import Login, read_host_login
from runner.errors import Refusal
from runner.files import write_atomically
from runner.models import RunRecord
from runner.pipeline.context import Run
from runner.pipeline.phases import login, sandbox
from runner.pipeline.phases.verdict import next_commands
from runner.runs.ownership import load, locked
from runner.store.home import Home, RunPaths

# All that a refresh may change.
_REFRESHED_FIELDS = ("tokens", "last_refresh", "auth_mode")


@dataclass(frozen=True)
class Reconciled:
    record: RunRecord
    backup: Path | None


def unreconciled_runs(home: Home) -> list[str]:
    return [run_id for run_id in home.open_run_ids() if login.is_unreconciled(home.run(run_id))]


def reconcile(paths: RunPaths, *, adopt: bool) -> Reconciled:
    nothing = Refusal("nothing_to_reconcile", f"run {paths.id} holds no changed login", "runner auth status")
    with locked(paths):
        if not paths.private.is_dir():
            raise nothing
        run = load(paths)
        if not sandbox.stop_all(run):
            raise Refusal("guest_not_stopped", str(run.ledger.doubt), f"runner diagnose {run.id}")
        if not login.awaits_decision(run) and run.record.auth.reconciled != ("adopted" if adopt else "discarded"):
            raise nothing
        login.audit(run)
        backup = _adopt(run) if adopt and run.login_unreconciled else None
        run.record.auth.reconciled = "adopted" if adopt else "discarded"
        run.record.next = next_commands(run)
        run.enter(None)
        run.note("login.reconciled")
        login.release(run)
        return Reconciled(run.redacted_record(), backup)


def _adopt(run: Run) -> Path:
    def refusal(code: str, cause: str) -> Refusal:
        return Refusal(code, f"{cause}, so nothing was replaced", f"runner auth reconcile {run.id} --discard")

    assert run.ledger.login
    if run.settings.auth == "lease":
        raise refusal("bad_guest_login", "a lease cannot be refreshed, and the guest itself changed this one")
    try:
        guest = Login.parse(login.guest_copy(run) or b"")
    except ValueError as error:
        raise refusal("bad_guest_login", f"the guest's login is not well formed ({error})") from None
    if guest.lineage != run.ledger.login.lineage:
        raise refusal("other_account", "the guest's login is for another account")
    path = run.plan.login_file.resolve()
    backup = path.with_name(f"{path.name}.before-{run.id}")
    try:
        host = read_host_login(path)
    except Refusal:
        raise refusal("host_login_changed", "your own login is gone or unreadable since the copy was made") from None
    if host.fingerprint == guest.fingerprint:
        return backup  # an earlier try got this far
    if host.fingerprint != run.ledger.login.fingerprint:
        raise refusal("host_login_changed", "your own login has changed since the copy was made, and may be newer")
    others = [key for key, value in guest.document.items() if value != host.document.get(key)]
    if not (guest.is_chatgpt and guest.can_rotate and host.can_rotate) or set(others) - set(_REFRESHED_FIELDS):
        raise refusal("bad_guest_login", "the guest's login differs from yours by more than a refresh")
    write_atomically(backup, host.raw)
    write_atomically(path, guest.raw)
    return backup
