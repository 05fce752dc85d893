"""Phases: handing the login in under its lock, and accounting for it afterwards."""

import contextlib
import time
from pathlib import Path

from runner.agents.codex.login import LOGIN_LIMIT, Login, read_host_login
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.errors import RunnerError
from runner.files import private_folder, sync_disks
from runner.guest_tree import GuestTree
from runner.outcomes import Outcome
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases.sandbox import GUEST_CODEX_HOME, Guest
from runner.pipeline.state import LoginCopy
from runner.pipeline.wait import take_turn
from runner.runs.ownership import load
from runner.store.home import RunPaths


def hand_in(run: Run, guest: Guest) -> None:
    # Set-up and the probe could write here. Codex starts with the login and nothing else.
    _empty_codex_home(run)
    if run.settings.auth in ("none", "broker"):
        return
    run.enter("login")
    login = lease(run) if run.settings.auth == "lease" else _wait_for_login(run)
    run.halt_if_cancelled()
    run.secrets.learn(login.raw)
    run.secrets.save(run.paths.secrets)
    run.ledger.login = LoginCopy(lineage=login.lineage, fingerprint=login.fingerprint, crossed_at=time.time())
    run.record.auth.token_endpoint_open = login.can_rotate and not login.outlives(run.agent_time_left)
    run.note("login.crossing")
    guest.sandbox.put_secret(f"{GUEST_CODEX_HOME}/auth.json", login.raw)


def _empty_codex_home(run: Run) -> None:
    GuestTree(private_folder(run.paths.codex_home), unlock=True).empty()


def lease(run: Run) -> Login:
    login = read_host_login(run.plan.login_file)
    run.record.auth.lineage = login.lineage
    for claim in AccountLock(run.paths.home, login.lineage).claims():
        if claim.owner and not claim.is_alive() and is_unreconciled(run.paths.home.run(claim.name)):
            run.ledger.advice = [f"runner diagnose {claim.name}"]
            raise Halt(Outcome.LOCK_TIMEOUT, f"run {claim.name} holds a newer login, which is not reconciled")
    if not login.outlives(run.agent_time_left):
        run.ledger.advice = ["runner auth refresh"]
        raise Halt(Outcome.RUNNER_FAILED, "the login's token no longer outlives the deadline, so it was not leased")
    return login.leased()


def _wait_for_login(run: Run) -> Login:
    """The login as it is once the turn is ours: the owner before us may have had it refreshed."""
    began, asked_at, held = time.monotonic(), time.time(), None
    while (login := read_host_login(run.plan.login_file)).lineage != held:
        if held:  # the user logged in as somebody else meanwhile
            AccountLock(run.paths.home, held).leave(run.id)
        run.record.auth.lineage = login.lineage
        if not login.can_rotate:
            break
        run.ledger.login = LoginCopy(lineage=login.lineage)
        run.note("login.queued")
        lineage = AccountLock(run.paths.home, held := login.lineage)
        waited = run.record.auth.waited_s
        try:
            take_turn(run, lineage, SUBJECT, "this login", "; --auth lease would not wait")
        finally:
            run.record.auth.waited_s = round(waited + time.monotonic() - began, 3)
        if message := lineage.usage_limit_since(asked_at):
            raise Halt(Outcome.USAGE_LIMIT, f"held, since the run before it met the usage limit: {message}")
    return login


def guest_copy(run: Run, *, guest_runs: bool = False) -> bytes | None:
    return GuestTree(run.paths.codex_home, unlock=not guest_runs).read("auth.json", LOGIN_LIMIT)


class LoginWatch:
    """Follows the guest's copy, which a refresh can replace several times in one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen = guest_copy(run, guest_runs=True)

    def look(self) -> None:
        run = self._run
        if run.ledger.login and (content := guest_copy(run, guest_runs=True)) != self._seen:
            self._seen = content
            with contextlib.suppress(OSError):  # the audit tries again
                if run.secrets.learn(content or b""):
                    run.secrets.save(run.paths.secrets)
                # Codex does not sync the file, and its new token may be the only one that works.
                sync_disks(run.paths.codex_home)


def has_changed(run: Run) -> bool:
    copy = run.ledger.login
    if not copy or not copy.fingerprint or not copy.used or _released_mark(run).exists():
        return False
    try:
        return Login.parse(guest_copy(run, guest_runs=True) or b"").fingerprint != copy.fingerprint
    except ValueError:
        return True  # a copy that is missing or broken may have been refreshed first


def _released_mark(run: Run) -> Path:
    """Says that this very copy was found unchanged, where a full disk keeps the journal from saying so."""
    assert run.ledger.login
    return run.paths.private / f"login-released-{run.ledger.login.crossed_at}"


def awaits_decision(run: Run) -> bool:
    """Whether the guest's copy has changed and is not reconciled, also before any audit has said so."""
    copy = run.ledger.login
    return run.login_unreconciled if not copy or copy.audited else has_changed(run)


def is_unreconciled(paths: RunPaths) -> bool:
    try:
        return awaits_decision(load(paths))
    except RunnerError:
        return False  # `diagnose` reports it


def audit(run: Run) -> None:
    """The guests must have stopped."""
    copy = run.ledger.login
    if not copy or copy.audited:
        return
    run.enter("audit")
    learned = run.secrets.learn(guest_copy(run) or b"")
    run.record.auth.changed = has_changed(run)
    if run.record.auth.changed:
        sync_disks(run.paths.codex_home)
    if learned or run.record.auth.changed:
        run.secrets.save(run.paths.secrets)
    if run.record.auth.token_endpoint_connections and not run.record.auth.changed:
        run.warn("the guest reached the token endpoint but kept no new token; check with: runner auth refresh")
    copy.audited = True
    run.note("login.audited")


def release(run: Run) -> None:
    """Destroy the guest's copy, and only then let the next run have one. Neither needs free disk space."""
    copy = run.ledger.login
    if not copy or not copy.audited or run.login_unreconciled:
        return
    lineage = AccountLock(run.paths.home, copy.lineage)
    if copy.released:
        lineage.leave(run.id)  # a power cut can bring the claim back
        return
    home = GuestTree(private_folder(run.paths.codex_home), unlock=True)
    if not run.record.auth.changed and home.is_file("auth.json"):
        mark = _released_mark(run)
        home.move("auth.json", GuestTree(mark.parent), mark.name)
    if _released_mark(run).exists():
        _released_mark(run).chmod(0o600)
        _released_mark(run).write_bytes(b"")
    home.empty()
    cause = run.ledger.cause
    if cause and cause.outcome is Outcome.USAGE_LIMIT and copy.used and lineage.folder.is_dir():
        with contextlib.suppress(OSError):  # the next run then meets the limit itself
            lineage.report_usage_limit(run.secrets.redact_text(cause.reason))
    lineage.leave(run.id)
    copy.released = True
    run.note("login.released")
