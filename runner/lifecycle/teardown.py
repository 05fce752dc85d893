"""Phase: removing exactly what the journal names, and handing the worktree back."""

import os

from runner.files import private_folder, remove_tree
from runner.lifecycle import guests, result
from runner.lifecycle.context import Run
from runner.lifecycle.workspace import folder_queue
from runner.outcomes import Outcome
from runner.text import storable
from runner.workspace.hand_back import hand_back, is_ours, is_registered_to_us, remove_worktree, unregister


def tear_down(run: Run) -> None:
    run.enter("teardown")
    for owned in run.ledger.sandboxes:
        guests.remove(run, owned)
    if not run.ledger.doubt and run.ledger.workspace_begun and not run.ledger.workspace_settled:
        _settle_workspace(run)
        if run.ledger.doubt:
            return
        if run.paths.kept.exists():
            run.record.kept_dir = storable(str(run.paths.kept))
        run.ledger.workspace_settled = True
        run.note("workspace.settled")


def _settle_workspace(run: Run) -> None:
    workspace, ledger, record = run.workspace, run.ledger, run.record
    if ledger.abandoned or not record.result_commit:
        _give_up_workspace(run)
    elif not workspace.in_place:
        if not is_ours(workspace):
            ledger.doubt = f"{workspace.tree} is no longer this run's worktree"
            return
        result.keep_guest_git(run)
        submodules, edited = ledger.submodules, ledger.edited_submodules
        hand_back(workspace, record.result_commit, unsaved=ledger.unsaved, submodules=submodules, edited=edited)
        record.worktree = storable(str(workspace.tree))
        if not is_registered_to_us(workspace):
            run.warn("git no longer lists the worktree, so its folder holds plain files; the branch has the result")
    if workspace.in_place:
        folder_queue(run).leave(run.id)


def _give_up_workspace(run: Run) -> None:
    """The agent never started, or the user abandoned the run, so there is nothing to hand back."""
    workspace, cause = run.workspace, run.ledger.cause
    if not workspace.in_place:
        run.record.worktree = None
        if os.path.lexists(workspace.tree) and run.ledger.agent_started and not is_ours(workspace):
            run.warn(f"{workspace.tree} was left alone")
            return
        if workspace.tree.exists() and cause and cause.outcome is Outcome.OWNERSHIP_AMBIGUOUS:
            # A guest that may still run makes the files unsafe to read, but they may hold work.
            workspace.tree.rename(private_folder(run.paths.kept) / "abandoned")
            unregister(workspace)
        else:
            remove_worktree(workspace)
    if not run.record.result_commit:
        remove_tree(run.paths.repository)
