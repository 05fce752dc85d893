"""Phase: removing exactly what the journal names, and handing the worktree back."""

import contextlib

from runner.files import remove_tree
from runner.pipeline.context import Run
from runner.pipeline.phases import sandbox, save
from runner.pipeline.phases.workspace import folder_queue
from runner.text import storable
from runner.workspace import held_commits
from runner.workspace.hand_back import hand_back, is_ours, is_registered_to_us, remove_worktree


def tear_down(run: Run) -> None:
    run.enter("teardown")
    for owned in run.ledger.sandboxes:
        sandbox.remove(run, owned)
    if not run.ledger.doubt and run.ledger.workspace_begun and not run.ledger.workspace_settled:
        _settle_workspace(run)
        if run.ledger.doubt:
            return
        if run.paths.kept.exists():
            run.record.kept_dir = storable(str(run.paths.kept))
        run.ledger.workspace_settled = True
        run.note("workspace.settled")
    if not run.ledger.doubt:
        held_commits.let_go(run.workspace)


def discard_checkouts(run: Run) -> None:
    """Make room after a failure: what a set-up or a check wrote is no work of the agent's."""
    for owned in run.ledger.sandboxes:
        if owned.role != "agent":
            with contextlib.suppress(Exception):  # teardown reports it
                sandbox.remove(run, owned)


def _settle_workspace(run: Run) -> None:
    workspace, ledger, record = run.workspace, run.ledger, run.record
    if not record.result_commit:
        _give_up_workspace(run)
    elif not workspace.in_place:
        if not is_ours(workspace):
            ledger.doubt = f"{workspace.tree} is no longer this run's worktree"
            return
        save.keep_guest_git(run)
        submodules, edited = ledger.submodules, ledger.edited_submodules
        hand_back(workspace, record.result_commit, unsaved=ledger.unsaved, submodules=submodules, edited=edited)
        record.worktree = storable(str(workspace.tree))
        if not is_registered_to_us(workspace):
            run.warn("git no longer lists the worktree, so its folder holds plain files; the branch has the result")
    if workspace.in_place:
        folder_queue(run).leave(run.id)


def _give_up_workspace(run: Run) -> None:
    """The agent never started, so there is nothing to hand back."""
    if not run.workspace.in_place:
        run.record.worktree = None
        remove_worktree(run.workspace)
    remove_tree(run.paths.repository)
