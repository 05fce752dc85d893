"""The steps that close a run, and what is written down when they fail."""

import contextlib
import errno
import shutil

from runner.errors import describe
from runner.files import remove_tree
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.after_agent import confirm_worktree
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases import evidence, teardown, verdict
from runner.pipeline.phases.workspace import release_commits
from runner.pipeline.state import Cause, Obstacle
from runner.store.reserve import RESERVE_SIZE
from runner.text import storable


def tear_down(run: CurrentRun) -> None:
    state = run.state
    run.context.enter("teardown")
    state.unconfirmed = teardown.remove_sandboxes(run.sandboxes)
    if not state.unconfirmed and state.workspace_begun and not state.workspace_settled:
        _finish_workspace(run)
    if not state.unconfirmed:
        release_commits(run.context)


def mark_workspace_settled(run: CurrentRun, *, is_handed_back: bool) -> None:
    context = run.context
    if not context.workspace.in_place:
        run.record.worktree = storable(str(context.workspace.tree)) if is_handed_back else None
    if context.paths.kept.exists():
        run.record.kept_dir = storable(str(context.paths.kept))
    run.state.workspace_settled = True
    context.checkpoint("workspace.settled")


def close(run: CurrentRun) -> RunRecord:
    context = run.context
    if not run.is_closed:
        evidence.publish(context, run.record.handoff)
        conclude(run)
    elif context.paths.private.exists():  # it was interrupted between its last step and the sweep
        context.publish_record()
    if not run.needs_decision:
        with contextlib.suppress(OSError):  # `recover` finds what stays
            remove_tree(context.paths.private)
    return context.redacted_record()


def conclude(run: CurrentRun) -> None:
    run.state.obstacle = None
    run.end_as(State.PRESERVED if run.needs_decision else State.FINISHED, verdict.decide(run.record, run.state))
    run.context.checkpoint("preserved" if run.needs_decision else "closed")


def make_room(run: CurrentRun) -> bool:
    """Whether another try is worth it. Git does not say so when the disk is full, so any failure gets one."""
    teardown.discard_checkouts(run.sandboxes)
    with contextlib.suppress(OSError):
        remove_tree(run.context.paths.private / "transfer")
    return run.context.reserve.release()


def leave_open(run: CurrentRun, error: Exception) -> RunRecord:
    """The runner itself could not finish. Everything stays as it is, for `recover` to go on from."""
    run.state.obstacle = _obstacle(run, error)
    reason = f"during {run.record.phase or 'closing'}: {describe(error)}; nothing more was removed"
    if run.state.obstacle == "repository_gone":
        reason = f"the repository {run.record.repo} is gone; if it has moved, `runner recover` finds it from there"
    if preserving := verdict.needs_decision(run.record, run.state):
        run.end_as(State.PRESERVED, preserving)
        run.context.warn(reason)
    else:
        run.end_as(State.INTERRUPTED, Cause(outcome=Outcome.RUNNER_FAILED, reason=storable(reason)))
    with contextlib.suppress(OSError):
        run.context.checkpoint("interrupted")
    return run.context.redacted_record()


def _finish_workspace(run: CurrentRun) -> None:
    state = run.state
    commit = run.record.result_commit
    if not commit:
        teardown.remove_workspace(run.context)
    elif run.context.workspace.in_place or confirm_worktree(run):
        keep = state.keep_guest_git
        teardown.hand_back_workspace(run.context, commit, state.attempt, state.submodules, keep_guest_git=keep)
    else:
        return
    mark_workspace_settled(run, is_handed_back=bool(commit))


def _obstacle(run: CurrentRun, error: Exception) -> Obstacle:
    workspace = run.context.workspace
    if workspace.source.kind == "worktree" and not workspace.git_dir.is_dir():
        return "repository_gone"
    places = [place for place in (workspace.paths.home.root, workspace.git_dir) if place.is_dir()]
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full or any(shutil.disk_usage(place).free < 2 * RESERVE_SIZE for place in places):
        return "disk_full"
    return "repeated_failure" if run.is_recovering else "failure"
