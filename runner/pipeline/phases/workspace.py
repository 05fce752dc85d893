"""Phase: the workspace."""

from runner.pipeline.context import Run
from runner.pipeline.wait import take_turn
from runner.store.locks import LockQueue
from runner.text import some_of, storable
from runner.workspace import held_commits, included
from runner.workspace.create import create, create_staging, submodules_of


def folder_queue(run: Run) -> LockQueue:
    return LockQueue(run.paths.home.locks / "folders")


def make(run: Run) -> None:
    run.enter("workspace")
    run.ledger.branch = run.plan.source.branch_for(run.plan.task, run.id)
    run.record.git_dir = storable(str(run.workspace.git_dir))
    _hold_commits(run, run.plan.source.base_commit)
    if run.plan.kind == "task":
        _make_for_agent(run)
    else:  # each sandbox gets a checkout of its own
        create_staging(run.workspace)
        run.record.base_commit = run.record.start_commit = run.plan.source.base_commit
        run.ledger.submodules = dict.fromkeys(submodules_of(run.workspace, run.start), "")
        if run.plan.kind == "check":
            run.record.result_commit = run.start
    if run.plan.source.included:
        run.secrets.hide_variables(included.variables(run.workspace))
        run.secrets.save(run.paths.secrets)
    run.note("workspace.made")
    run.halt_if_cancelled()


def _hold_commits(run: Run, start: str | None) -> None:
    if start and run.plan.source.kind == "worktree":
        earlier = run.plan.earlier
        held_commits.hold(run.workspace, base=earlier.base_commit if earlier else start, start=start)


def _make_for_agent(run: Run) -> None:
    workspace, ledger, record, earlier = run.workspace, run.ledger, run.record, run.plan.earlier
    ledger.workspace_begun = True
    record.worktree = storable(str(workspace.tree))
    run.note("workspace.planned")
    if workspace.in_place:
        take_turn(run, folder_queue(run), str(workspace.tree), "this workspace")
    created = create(workspace)
    record.base_commit = record.start_commit = created.base_commit
    record.base_is_snapshot = (
        workspace.source.kind == "worktree" and created.base_commit != workspace.source.base_commit
    )
    if record.base_is_snapshot:
        _hold_commits(run, created.base_commit)
    if earlier:
        record.base_commit, record.base_is_snapshot = earlier.base_commit, earlier.base_is_snapshot
    ledger.submodules = dict.fromkeys(created.submodules, "")
    ledger.absent = created.absent
    if earlier and earlier.left_behind and not workspace.in_place:
        ledger.absent.append(f"edits that run {earlier.id} could not save are absent: {some_of(earlier.left_behind)}")
    for note in ledger.absent:
        run.warn(note)
