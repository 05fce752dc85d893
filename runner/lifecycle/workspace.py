"""Phase: the workspace."""

from runner.lifecycle.context import Run
from runner.lifecycle.turns import take_turn
from runner.store.claims import Queue
from runner.text import storable
from runner.workspace.create import create


def folder_queue(run: Run) -> Queue:
    return Queue(run.paths.home.locks / "folders")


def make(run: Run) -> None:
    run.enter("workspace")
    workspace, ledger = run.workspace, run.ledger
    ledger.workspace_begun = True
    ledger.branch = run.plan.source.branch_for(run.plan.task, run.id)
    run.record.git_dir, run.record.worktree = storable(str(workspace.git_dir)), storable(str(workspace.tree))
    run.note("workspace.planned")
    if workspace.in_place:
        take_turn(run, folder_queue(run), str(workspace.tree), "this workspace")
    created = create(workspace)
    run.record.base_commit = created.base_commit
    ledger.submodules = dict.fromkeys(created.submodules, "")
    ledger.absent = created.absent
    for note in created.absent:
        run.warn(note)
    run.halt_if_cancelled()
