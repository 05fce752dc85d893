"""The last resort: closing a dead run that cannot be finished, and keeping its files.

It needs neither the repository, nor the back end, nor more disk space than the run itself can free.
"""

import contextlib
import os
from collections.abc import Iterator

from runner.errors import Refusal, describe
from runner.files import remove_tree
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.pipeline import close_run
from runner.pipeline.context import Context
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases import audit, evidence, notify
from runner.pipeline.phases.workspace import folder_lock, release_commits
from runner.pipeline.state import Cause
from runner.runs.unsaved_files import keep_unsaved
from runner.workspace.worktree.hand_back import is_ours, unregister


def abandon(run: CurrentRun, last_reason: str | None) -> RunRecord:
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
        _finish_workspace(run, guests_stopped)
    _remove_sandboxes(run)
    with _or_warn(context, "the run's refs stay in the repository"):
        release_commits(context)
    with _or_warn(context, "some logs are lost"):
        evidence.publish(context, run.record.handoff)
    close_run.conclude(run)
    record = close_run.close(run)
    notify.announce(context, record)
    return record


@contextlib.contextmanager
def _or_warn(context: Context, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        context.warn(f"{consequence}: {describe(error)}")


def _stop_guests(run: CurrentRun) -> bool:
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


def _decide(run: CurrentRun, last_reason: str | None) -> None:
    state = run.state
    workspace = run.context.workspace
    if state.leak:
        cause = Cause(outcome=Outcome.CREDENTIAL_LEAK, reason="abandoned: the work held your login")
    elif state.unconfirmed:
        cause = Cause(outcome=Outcome.OWNERSHIP_AMBIGUOUS, reason=f"abandoned: {state.unconfirmed}")
    elif last_reason:
        cause = Cause(outcome=Outcome.RUNNER_FAILED, reason=f"abandoned: {last_reason}")
    else:
        cause = Cause(outcome=Outcome.CANCELLED, reason="abandoned before it had finished")
    if state.leak and workspace.in_place:
        run.context.warn(f"{workspace.tree} is as the agent left it, and may hold your login")
    state.attempt.cause = cause
    state.abandoned = True
    state.leak = None
    run.context.checkpoint("abandoned")


def _finish_workspace(run: CurrentRun, guests_stopped: bool) -> None:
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
    if workspace.in_place and attempt.agent_started:
        context.warn(f"the folder as it was before the run is on the branch main of {context.paths.repository}")
    elif not run.record.result_commit:
        remove_tree(context.paths.repository)
    close_run.mark_workspace_settled(run, is_handed_back=False)


def _keep_files(run: CurrentRun, guests_stopped: bool) -> None:
    context = run.context
    state = run.state
    has_unsaved_commits = state.keep_guest_git or not state.attempt.saved
    secrets = context.secrets.login_only() if guests_stopped else None
    for warning in keep_unsaved(context.workspace, secrets, with_git=has_unsaved_commits):
        context.warn(warning)


def _remove_sandboxes(run: CurrentRun) -> None:
    for sandbox in run.sandboxes.unsettled():
        with _or_warn(run.context, f"the sandbox {sandbox.name} could not be removed"):
            run.sandboxes.remove(sandbox)
        if not sandbox.settled:
            sandbox.settled = True
            run.context.warn(f"the sandbox {sandbox.name} was left alone, and may still exist")
