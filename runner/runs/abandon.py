"""The last resort: closing a dead run that cannot be finished, and keeping its files.

It needs neither the repository, nor the back end, nor more disk space than the run itself can free.
"""

import contextlib
import os
from collections.abc import Iterator

from runner.agents import registry
from runner.agents.protocol import Credentials
from runner.errors import Refusal, describe
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.models import AuthRecord, RunRecord, now
from runner.outcomes import Outcome, State
from runner.pipeline import closing
from runner.pipeline.context import Context
from runner.pipeline.open_run import OpenRun
from runner.pipeline.phases import audit, evidence, notify
from runner.pipeline.phases.save.other_work import move_to_kept
from runner.pipeline.phases.workspace import folder_lock
from runner.pipeline.state import Cause
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.locks import LockQueue
from runner.store.records import write_record
from runner.text import storable
from runner.workspace import guest_git, held_commits, overlays
from runner.workspace.hand_back import is_ours, unregister
from runner.workspace.loose_files import scrub


def abandon(run: OpenRun, last_reason: str | None) -> RunRecord:
    context = run.context
    state = run.state
    guests_stopped = _stop_guests(run)
    if audit.awaits_decision(context.paths, run.record, state.login):
        fix = f"first: runner auth reconcile {context.id} --adopt, or --discard"
        raise Refusal("login_unreconciled", f"run {context.id} holds what may be your only working login", fix)
    context.enter("teardown")
    _free_space(context)
    audit.audit(context, state.login, run.record.auth)
    audit.release(context, state.login, run.record.auth)
    if not state.abandoned:
        _decide(run, last_reason)
    state.unconfirmed = None
    if state.workspace_begun and not state.workspace_settled:
        _settle_workspace(run, guests_stopped)
    _remove_sandboxes(run)
    with _or_warn(context, "the run's refs stay in the repository"):
        held_commits.let_go(context.workspace)
    with _or_warn(context, "some logs are lost"):
        evidence.publish(context, run.record.handoff)
    closing.conclude(run)
    record = closing.close(run)
    notify.announce(context, record)
    return record


def abandon_damaged(paths: RunPaths) -> RunRecord:
    """For a run whose plan or journal cannot be read. Only what its id names can be known as its own."""
    journal = Journal.read(paths.journal)
    try:
        record = RunRecord(**journal.written["record"])
    except ValueError:
        record = RunRecord(id=paths.id, task="(lost)", auth=AuthRecord(mode="none"), run_dir=str(paths.evidence))
    credentials = registry.load(record.agent).credentials
    if _may_hold_a_newer_login(paths, credentials):
        copy = paths.agent_home / credentials.file_name
        message = f"run {paths.id} is damaged, and {copy} may be your only working login"
        raise Refusal("login_unreconciled", message, "put it in place of yours if it is newer, and then delete it")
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


def _may_hold_a_newer_login(paths: RunPaths, credentials: Credentials) -> bool:
    if not (copy := audit.guest_copy(paths, credentials, unlock=True)):
        return False
    try:
        theirs = credentials.parse(copy)
        return theirs.can_refresh and theirs.fingerprint != credentials.read(credentials.host_file()).fingerprint
    except (ValueError, Refusal):
        return True


@contextlib.contextmanager
def _or_warn(context: Context, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        context.warn(f"{consequence}: {describe(error)}")


def _stop_guests(run: OpenRun) -> bool:
    with _or_warn(run.context, "the guests could not be stopped"):
        problem = run.sandboxes.stop_all()
        run.state.unconfirmed = problem or run.state.unconfirmed
        return problem is None
    return False


def _free_space(context: Context) -> None:
    """Nothing will be built or checked any more. The quarantined commits go with the git directory that has them."""
    context.reserve.release()
    for pattern in ("transfer*", "guest-git-*", "spare*"):
        for leftover in context.paths.private.glob(pattern):
            remove_tree(leftover)
    remove_tree(context.workspace.staging_dir)


def _decide(run: OpenRun, last_reason: str | None) -> None:
    state = run.state
    workspace = run.context.workspace
    if state.leak:
        cause = Cause(outcome=Outcome.CREDENTIAL_LEAK, reason="abandoned: the work held your login")
    elif state.unconfirmed:
        cause = Cause(outcome=Outcome.OWNERSHIP_AMBIGUOUS, reason=f"abandoned: {state.unconfirmed}")
    elif last_reason:
        cause = Cause(outcome=Outcome.RUNNER_FAILED, reason=f"abandoned: {last_reason}")
    else:
        cause = Cause(outcome=Outcome.CANCELLED, reason="abandoned: the runner was killed before it finished")
    if state.leak and workspace.in_place:
        run.context.warn(f"{workspace.tree} is as the agent left it, and may hold your login")
    state.attempt.cause = cause
    state.abandoned = True
    state.leak = None
    run.context.checkpoint("abandoned")


def _settle_workspace(run: OpenRun, guests_stopped: bool) -> None:
    context = run.context
    workspace = context.workspace
    attempt = run.state.attempt
    is_quarantine = attempt.cause and attempt.cause.outcome is Outcome.CREDENTIAL_LEAK
    if workspace.in_place:
        folder_lock(context).leave(context.id)
    elif os.path.lexists(workspace.tree) and attempt.agent_started and not is_ours(workspace):
        context.warn(f"{workspace.tree} was left alone")
    else:
        if attempt.agent_started and not is_quarantine:
            _keep_files(run, guests_stopped)
        remove_tree(workspace.tree)
        with _or_warn(context, "`git worktree list` still names the worktree"):
            unregister(workspace)
    if not run.record.result_commit:
        remove_tree(context.paths.repository)
    closing.mark_workspace_settled(run, is_handed_back=False)


def _keep_files(run: OpenRun, guests_stopped: bool) -> None:
    """Those of a guest that may still run are moved, but not read."""
    context = run.context
    state = run.state
    tree = context.workspace.tree
    if tree.exists() and guests_stopped:
        with _or_warn(context, "what the agent wrote in set-up's folders is lost"):
            overlays.surface(tree, state.overlays)
        if state.exposed_since:
            with _or_warn(context, "the kept files may hold your login"):
                scrub(tree, state.exposed_since, context.secrets.login_only())
    if tree.exists():
        _keep_tree(context.paths, disarm=guests_stopped)
    if guests_stopped:
        move_to_kept(context, keep_guest_git=state.keep_guest_git if state.attempt.saved else _is_clean_git(context))


def _is_clean_git(context: Context) -> bool:
    with _or_warn(context, "the guest's own commits are kept unsearched, and may hold your login"):
        if guest_git.holds_secret(context.workspace, context.secrets):
            context.warn("the guest's own commits held your login, and are dropped")
            return False
    return True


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


def _remove_sandboxes(run: OpenRun) -> None:
    for sandbox in run.sandboxes.unsettled():
        with _or_warn(run.context, f"the sandbox {sandbox.name} could not be removed"):
            run.sandboxes.remove(sandbox)
        if not sandbox.settled:
            sandbox.settled = True
            run.context.warn(f"the sandbox {sandbox.name} was left alone, and may still exist")
