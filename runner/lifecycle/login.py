"""Phases: handing the login in under its lock, and accounting for it afterwards."""

import contextlib
import os
import time

from runner.auth.lineage import SUBJECT, Lineage
from runner.auth.login import LOGIN_LIMIT, Login, read_host_login
from runner.errors import RunnerError
from runner.files import grant_owner, private_folder, read_regular, remove_tree
from runner.lifecycle.context import Halt, Run
from runner.lifecycle.guests import GUEST_CODEX_HOME, Guest
from runner.lifecycle.ledger import LoginCopy
from runner.lifecycle.ownership import load
from runner.lifecycle.turns import take_turn
from runner.outcomes import Outcome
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
    grant_owner(private_folder(run.paths.codex_home), 0o700)
    for name in os.listdir(run.paths.codex_home):
        remove_tree(run.paths.codex_home / name)


def lease(run: Run) -> Login:
    login = read_host_login(run.plan.login_file)
    run.record.auth.lineage = login.lineage
    for claim in Lineage(run.paths.home, login.lineage).claims():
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
            Lineage(run.paths.home, held).leave(run.id)
        run.record.auth.lineage = login.lineage
        if not login.can_rotate:
            break
        run.ledger.login = LoginCopy(lineage=login.lineage)
        run.note("login.queued")
        lineage = Lineage(run.paths.home, held := login.lineage)
        waited = run.record.auth.waited_s
        try:
            take_turn(run, lineage, SUBJECT, "this login", "; --auth lease would not wait")
        finally:
            run.record.auth.waited_s = round(waited + time.monotonic() - began, 3)
        if message := lineage.usage_limit_since(asked_at):
            raise Halt(Outcome.USAGE_LIMIT, f"held, since the run before it met the usage limit: {message}")
    return login


def guest_copy(run: Run) -> bytes | None:
    return read_regular(run.paths.codex_home / "auth.json", LOGIN_LIMIT)


def watch(run: Run) -> None:
    """Learn the tokens that the guest holds now. A refresh can replace them several times in one run."""
    if run.ledger.login and run.secrets.learn(guest_copy(run) or b""):
        with contextlib.suppress(OSError):  # the audit writes them again
            run.secrets.save(run.paths.secrets)


def has_changed(run: Run) -> bool:
    copy = run.ledger.login
    if not copy or not copy.fingerprint or not copy.used:
        return False
    try:
        return Login.parse(guest_copy(run) or b"").fingerprint != copy.fingerprint
    except ValueError:
        return True  # a copy that is missing or broken may have been refreshed first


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
    copy = run.ledger.login
    if not copy or copy.audited:
        return
    run.enter("audit")
    if copy.fingerprint:
        for path, bits in ((run.paths.codex_home, 0o700), (run.paths.codex_home / "auth.json", 0o600)):
            with contextlib.suppress(FileNotFoundError):
                grant_owner(path, bits)
        watch(run)
        run.secrets.save(run.paths.secrets)
    run.record.auth.changed = has_changed(run)
    if run.record.auth.token_endpoint_connections and not run.record.auth.changed:
        run.warn("the guest reached the token endpoint but kept no new token; check with: runner auth refresh")
    copy.audited = True
    run.note("login.audited")


def release(run: Run) -> None:
    """Destroy the guest's copy, and only then let the next run have one."""
    copy = run.ledger.login
    if not copy or copy.released or run.login_unreconciled:
        return
    _empty_codex_home(run)
    lineage, cause = Lineage(run.paths.home, copy.lineage), run.ledger.cause
    if cause and cause.outcome is Outcome.USAGE_LIMIT and copy.used and lineage.folder.is_dir():
        lineage.report_usage_limit(run.secrets.redact_text(cause.reason))
    lineage.leave(run.id)
    copy.released = True
    run.note("login.released")
