"""Phase: saving the guest's work. Nothing reaches the user's repository before it has been searched for the login."""

import os

from runner.pipeline import evidence, other_work
from runner.pipeline.context import Run
from runner.pipeline.other_work import keep_guest_git
from runner.pipeline.result_record import describe
from runner.text import one_line
from runner.workspace import overlays, result
from runner.workspace.branch import adopt_branch, deliver, point_branch
from runner.workspace.guest_history import History, take_history
from runner.workspace.hand_back import is_ours
from runner.workspace.loose_files import files_with_secrets
from runner.workspace.private_git import remove_torn_objects
from runner.workspace.snapshot import Change, changes

__all__ = ["keep_guest_git", "save"]


def save(run: Run) -> None:
    ledger, workspace, record = run.ledger, run.workspace, run.record
    if ledger.saved or not ledger.agent_started or ledger.leak or ledger.abandoned:
        return
    run.enter("save")
    if not is_ours(workspace):
        ledger.doubt = f"{workspace.tree} is no longer this run's worktree"
        return
    wanted = record.branch or ledger.branch
    branch = ledger.built and adopt_branch(workspace, wanted, ledger.built, run.start, trusted=run.plan.trusted)
    if not branch:
        commit = _build(run)
        if not commit:
            return
        deliver(workspace, commit, run.start)
        branch = point_branch(workspace, wanted, commit, record.result_commit, trusted=run.plan.trusted)
    if branch != wanted:
        run.warn(f"the branch {ledger.branch} was taken meanwhile, so the result is on {branch}")
    record.branch = None if workspace.in_place else branch  # there it exists only in the runner's own git directory
    record.result_commit = record.attempts[-1].result_commit = ledger.built
    ledger.leak = ledger.leak or ledger.bundle_leak or _leak_elsewhere(run)
    ledger.saved = True
    run.note("result.saved")


def _build(run: Run) -> str | None:
    """The result commit, in the vault. Work that holds the login is quarantined instead."""
    ledger, workspace = run.ledger, run.workspace
    remove_torn_objects(workspace.staging_dir)
    overlays.surface(workspace.tree, ledger.overlays)
    files_only = workspace.in_place or ledger.squash
    history = History(run.start) if files_only else take_history(workspace, run.start, ledger.branch)
    subject = one_line(run.plan.task.partition("\n")[0], 72)
    built = result.build_result(
        workspace,
        base=run.start,
        head=history.head,
        after_setup=ledger.after_setup,
        submodules=ledger.submodules,
        overlaid=ledger.overlays,
        message=f"{subject}\n\nSandboxed-Run: {run.id}\n",
    )
    changed = changes(workspace.staging, run.base, built.commit)
    if leak := _leak_in_work(run, built, changed):
        ledger.leak = f"{leak}, which stays in quarantine"
        run.record.worktree = None
        run.note("result.quarantined")
        return None
    describe(run, built, changed, other_work.keep(run, history, built.commit))
    ledger.built = built.commit
    run.note("result.built")
    return built.commit


def _leak_in_work(run: Run, built: result.Built, changed: dict[str, Change]) -> str | None:
    """Names come first. Those that are to be set aside enter the journal, so they cannot wait for a later search."""
    written = [path for path, change in changed.items() if change.status != "D"]
    for path in (*written, *built.snapshot.unsaved, *built.snapshot.dot_gits):
        if run.secrets.found_in(os.fsencode(path)):
            return f"the path {run.secrets.safe_name(path)} of the agent's work"
    return "the agent's work" if result.holds_secret(run.workspace, [built.commit], run.start, run.secrets) else None


def _leak_elsewhere(run: Run) -> str | None:
    copy = run.ledger.login
    if not copy or copy.crossed_at is None or run.ledger.redacted:
        return None
    if found := next(files_with_secrets(run.workspace.files, copy.crossed_at, run.secrets), None):
        return f"{run.secrets.safe_name(found.path)}, a file that is in no commit"
    return evidence.log_with_secret(run)
