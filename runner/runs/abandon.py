"""The last resort: closing a dead run that cannot be finished, and keeping its files.

It needs neither the repository, nor the back end, nor more disk space than the run itself can free.
"""

import contextlib
import os
from collections.abc import Iterator

from runner.agents.codex.host import codex_home
from runner.agents.codex.login import LOGIN_LIMIT, Login, read_host_login
from runner.errors import Refusal, describe
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.models import AuthRecord, RunRecord, now
from runner.outcomes import Outcome, State
from runner.pipeline import evidence
from runner.pipeline.context import Run
from runner.pipeline.phases import login, notify, sandbox, save, verdict
from runner.pipeline.phases.workspace import folder_queue
from runner.pipeline.state import Cause
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.locks import LockQueue
from runner.store.records import write_record
from runner.text import storable
from runner.workspace import held_commits, overlays
from runner.workspace.hand_back import is_ours, unregister
from runner.workspace.loose_files import scrub


def abandon(run: Run, last_reason: str | None) -> RunRecord:
    guests_stopped = _stop_guests(run)
    if login.awaits_decision(run):
        fix = f"first: runner auth reconcile {run.id} --adopt, or --discard"
        raise Refusal("login_unreconciled", f"run {run.id} holds what may be your only working login", fix)
    run.enter("teardown")
    _free_space(run)
    login.audit(run)
    login.release(run)
    if not run.ledger.abandoned:
        _decide(run, last_reason)
    run.ledger.doubt = None
    if run.ledger.workspace_begun and not run.ledger.workspace_settled:
        _settle_workspace(run, guests_stopped)
    _remove_sandboxes(run)
    with _or_warn(run, "the run's refs stay in the repository"):
        held_commits.let_go(run.workspace)
    with _or_warn(run, "some logs are lost"):
        evidence.publish(run)
    verdict.conclude(run)
    record = verdict.close(run)
    notify.announce(run, record)
    return record


def abandon_damaged(paths: RunPaths) -> RunRecord:
    """For a run whose plan or journal cannot be read. Only what its id names can be known as its own."""
    if _may_hold_a_newer_login(paths):
        copy = paths.codex_home / "auth.json"
        message = f"run {paths.id} is damaged, and {copy} may be your only working login"
        raise Refusal("login_unreconciled", message, "put it in place of yours if it is newer, and then delete it")
    journal = Journal.read(paths.journal)
    try:
        record = RunRecord(**journal.written["record"])
    except ValueError:
        record = RunRecord(id=paths.id, task="(lost)", auth=AuthRecord(mode="none"), run_dir=str(paths.evidence))
    is_quarantine = bool(journal.written["ledger"].get("leak"))
    if is_quarantine:
        remove_tree(paths.worktree)
    elif GuestTree(paths.worktree).is_folder("."):
        _keep_tree(paths, disarm=True)
    for folder in (*paths.home.locks.glob("logins/*"), paths.home.locks / "folders"):
        LockQueue(folder).leave(paths.id)
    record.state = State.FINISHED
    record.outcome = Outcome.CREDENTIAL_LEAK if is_quarantine else Outcome.RUNNER_FAILED
    record.exit_code = record.outcome.exit_code()
    record.reason = "abandoned: its journal or plan was damaged"
    record.warnings.append("its sandboxes, and its entry in `git worktree list`, were left alone and may still exist")
    record.finished_at = now()
    record.phase = record.worktree = None
    record.kept_dir = storable(str(paths.kept)) if paths.kept.exists() else None
    record.next = [f"runner show {paths.id}"]
    private_folder(paths.evidence)
    journal.append("closed", {"record": record.model_dump(mode="json")})
    write_record(paths, record.model_dump(mode="json"))
    remove_tree(paths.private)
    return record


def _may_hold_a_newer_login(paths: RunPaths) -> bool:
    if not (copy := GuestTree(paths.codex_home, unlock=True).read("auth.json", LOGIN_LIMIT)):
        return False
    try:
        theirs = Login.parse(copy)
        return theirs.can_rotate and theirs.fingerprint != read_host_login(codex_home() / "auth.json").fingerprint
    except (ValueError, Refusal):
        return True


@contextlib.contextmanager
def _or_warn(run: Run, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        run.warn(f"{consequence}: {describe(error)}")


def _stop_guests(run: Run) -> bool:
    doubt, stopped = run.ledger.doubt, False
    with _or_warn(run, "the guests could not be stopped"):
        stopped = sandbox.stop_all(run)
    run.ledger.doubt = run.ledger.doubt or doubt
    return stopped


def _free_space(run: Run) -> None:
    """Nothing will be built or checked any more. The quarantined commits go with the git directory that has them."""
    run.reserve.release()
    for name in ("transfer.pack", "guest-git-copy", "spare"):
        remove_tree(run.paths.private / name)
    remove_tree(run.workspace.staging_dir)


def _decide(run: Run, last_reason: str | None) -> None:
    ledger = run.ledger
    if ledger.leak:
        ledger.cause = Cause(outcome=Outcome.CREDENTIAL_LEAK, reason="abandoned: the work held your login")
    elif ledger.doubt:
        ledger.cause = Cause(outcome=Outcome.OWNERSHIP_AMBIGUOUS, reason=f"abandoned: {ledger.doubt}")
    else:
        reason = f"abandoned: {last_reason or 'the runner was killed before it finished'}"
        ledger.cause = Cause(outcome=Outcome.RUNNER_FAILED if last_reason else Outcome.CANCELLED, reason=reason)
    if ledger.leak and run.workspace.in_place:
        run.warn(f"{run.workspace.tree} is as the agent left it, and may hold your login")
    ledger.abandoned = True
    ledger.leak = None
    run.note("abandoned")


def _settle_workspace(run: Run, guests_stopped: bool) -> None:
    workspace, cause = run.workspace, run.ledger.cause
    if workspace.in_place:
        folder_queue(run).leave(run.id)
    elif os.path.lexists(workspace.tree) and run.ledger.agent_started and not is_ours(workspace):
        run.warn(f"{workspace.tree} was left alone")
    else:
        if run.ledger.agent_started and not (cause and cause.outcome is Outcome.CREDENTIAL_LEAK):
            _keep_files(run, guests_stopped)
        remove_tree(workspace.tree)
        with _or_warn(run, "`git worktree list` still names the worktree"):
            unregister(workspace)
    if not workspace.in_place:
        run.record.worktree = None
    if not run.record.result_commit:
        remove_tree(run.paths.repository)
    if run.paths.kept.exists():
        run.record.kept_dir = storable(str(run.paths.kept))
    run.ledger.workspace_settled = True
    run.note("workspace.settled")


def _keep_files(run: Run, guests_stopped: bool) -> None:
    """Those of a guest that may still run are moved, but not read."""
    tree, copy = run.workspace.tree, run.ledger.login
    if tree.exists():
        if guests_stopped:
            with _or_warn(run, "what the agent wrote in set-up's folders is lost"):
                overlays.surface(tree, run.ledger.overlays)
        if guests_stopped and copy and copy.crossed_at is not None:
            with _or_warn(run, "the kept files may hold your login"):
                scrub(tree, copy.crossed_at, run.secrets.login_only())
        _keep_tree(run.paths, disarm=guests_stopped)
    if guests_stopped and not run.ledger.saved:
        run.ledger.keep_guest_git = True
    if guests_stopped:
        save.keep_guest_git(run)


def _keep_tree(paths: RunPaths, *, disarm: bool) -> None:
    if disarm:  # so that no shell prompt or editor takes a kept folder for a repository, and obeys its config
        files = GuestTree(paths.worktree, unlock=True)
        entries = files.walk(enter=lambda entry: entry.name.lower() != ".git")
        for path in [entry.path for entry in entries if entry.name.lower() == ".git"]:
            new_path = f"{path[:-4]}dot-git"
            while files.exists(new_path):
                new_path += "~"
            files.move(path, files, new_path)
    GuestTree(paths.worktree.parent, unlock=True).move(paths.id, GuestTree(private_folder(paths.kept)), "abandoned")


def _remove_sandboxes(run: Run) -> None:
    for owned in run.ledger.sandboxes:
        with _or_warn(run, f"the sandbox {owned.name} could not be removed"):
            sandbox.remove(run, owned)
        if not owned.settled:
            owned.settled = True
            run.warn(f"the sandbox {owned.name} was left alone, and may still exist")
    run.ledger.doubt = None
