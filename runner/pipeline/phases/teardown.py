"""Phase: removing exactly what the journal names, and handing the worktree back."""

import contextlib
from collections.abc import Collection

from runner.files import remove_tree
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases.save.other_work import move_to_kept
from runner.pipeline.phases.workspace import folder_lock
from runner.pipeline.state import AttemptState
from runner.workspace.worktree.hand_back import hand_back, is_registered_to_us, remove_worktree


def remove_sandboxes(sandboxes: Sandboxes) -> str | None:
    """What could not be confirmed, if anything."""
    problems = [sandboxes.remove(state, uses_trash=True) for state in sandboxes.unsettled()]
    return next(filter(None, problems), None)


def discard_checkouts(sandboxes: Sandboxes) -> None:
    """Make room after a failure: what a set-up or a check wrote is no work of the agent's."""
    for state in sandboxes.unsettled():
        if state.role != "agent":
            with contextlib.suppress(Exception):  # teardown reports it
                sandboxes.remove(state)


def hand_back_workspace(
    context: Context, commit: str, attempt: AttemptState, submodules: Collection[str], *, keep_guest_git: bool
) -> None:
    workspace = context.workspace
    if workspace.in_place:
        folder_lock(context).leave(context.id)
        return
    move_to_kept(workspace, keep_guest_git=keep_guest_git)
    hand_back(workspace, commit, unsaved=attempt.unsaved, submodules=submodules, edited=attempt.edited_submodules)
    if not is_registered_to_us(workspace):
        context.warn("git no longer lists the worktree, so its folder holds plain files; the branch has the result")


def remove_workspace(context: Context) -> None:
    """For a run whose agent never started, so that there is nothing to hand back."""
    if context.workspace.in_place:
        folder_lock(context).leave(context.id)
    else:
        remove_worktree(context.workspace)
    remove_tree(context.paths.repository)
