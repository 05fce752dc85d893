"""Phase: the workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.models import Conflict
from runner.pipeline.context import Context
from runner.pipeline.guests import between_runs
from runner.pipeline.phases import onto
from runner.proof import hidden_files
from runner.store.locks import LockQueue
from runner.text import some_of
from runner.workspace.git import GitError
from runner.workspace.partial_clone import fetch_changes, fetch_checkout
from runner.workspace.user_repo import held_commits
from runner.workspace.worktree import included
from runner.workspace.worktree.create import base_commit, create, create_git_dirs, submodules_of


@dataclass(frozen=True)
class Checkout:
    """What a run works on."""

    base: str
    """From here to the result is the whole work, with that of the runs that this one continues."""
    start: str
    branch: str
    """The name that the result is to get."""
    submodules: Mapping[str, str]
    """Each one's state before the agent."""
    base_is_snapshot: bool = False
    absent: Sequence[str] = ()
    """What the guest lacks, as sentences for both the user and the agent."""
    path_in_guest: str = ""
    overlays: Mapping[str, Path] = field(default_factory=dict)
    after_setup: str | None = None
    """The tree that set-up left for the agent, where that is not the start's."""
    hidden_tests: str | None = None
    """Their tree, in the staging repository."""
    conflicts: Sequence[Conflict] = ()
    conflict_messages: Sequence[str] = ()
    """What git said of those that this run's own merge has met."""


def folder_lock(context: Context) -> LockQueue:
    return LockQueue(context.paths.home.folder_locks)


def make(context: Context) -> Checkout:
    context.enter("workspace")
    if context.secrets.add(context.plan.setup_secrets.searched):
        context.secrets.save(context.paths.secrets)
    source = context.plan.source
    parent = context.plan.parent
    branch = source.branch_for(parent.title if parent and parent.title else context.plan.task, context.id)
    hold_commits(context, source.base_commit)
    checkout = _for_agent(context, branch) if context.plan.kind == "task" else _without_files(context, branch)
    if source.included:
        context.secrets.hide_variables(included.variables(context.workspace))
        context.secrets.save(context.paths.secrets)
    for note in checkout.absent:
        context.warn(note)
    if folder := context.settings.hidden_tests:
        index = context.workspace.staging_dir / "hidden.index"
        checkout = replace(checkout, hidden_tests=hidden_files.store(context.workspace.staging, Path(folder), index))
    return checkout


def _without_files(context: Context, branch: str) -> Checkout:
    """Each sandbox gets a checkout of its own."""
    workspace = context.workspace
    plan = context.plan
    create_git_dirs(workspace)
    commit = plan.parent.result_commit if plan.parent else base_commit(workspace)
    is_snapshot = plan.source.include_dirty and commit != plan.source.base_commit
    if is_snapshot:
        hold_commits(context, commit)
    if plan.merge_base and plan.source.partial:
        fetch_checkout(workspace, plan.merge_base)
        fetch_changes(workspace, plan.merge_base, commit)
    submodules = dict.fromkeys(submodules_of(workspace, commit), "")
    return Checkout(plan.merge_base or commit, commit, branch, submodules, base_is_snapshot=is_snapshot)


def _for_agent(context: Context, branch: str) -> Checkout:
    workspace = context.workspace
    parent = context.plan.parent
    if workspace.in_place:
        context.take_lock(folder_lock(context), str(workspace.tree), "this workspace")
    if merge := onto.merge(context):
        context.enter("workspace")
        hold_commits(context, merge.commit)
        workspace = replace(workspace, source=workspace.source.model_copy(update={"base_commit": merge.commit}))
    created = create(workspace, between_runs.take_checkout(context))
    is_snapshot = workspace.source.kind == "worktree" and created.base_commit != workspace.source.base_commit
    if is_snapshot:
        hold_commits(context, created.base_commit)
    absent = list(created.absent)
    if parent and parent.left_behind and not workspace.in_place:
        absent.append(f"edits that run {parent.id} could not save are absent: {some_of(parent.left_behind)}")
    unresolved = parent.conflicts if parent else []
    return Checkout(
        base=parent.base_commit if parent else created.base_commit,
        start=created.base_commit,
        branch=branch,
        submodules=dict.fromkeys(created.submodules, ""),
        base_is_snapshot=parent.base_is_snapshot if parent else is_snapshot,
        absent=absent,
        conflicts=merge.conflicts if merge else unresolved,
        conflict_messages=merge.messages if merge else [],
    )


def hold_commits(context: Context, start: str | None) -> None:
    """A repository that cannot be written, as for `runner check`, is no reason to stop."""
    parent = context.plan.parent
    if start and context.plan.source.kind == "worktree":
        try:
            held_commits.hold(context.workspace, base=parent.base_commit if parent else start, start=start)
        except GitError as error:
            context.warn(f"the base is not kept from `git gc` while the run is open: {error.message}")


def release_commits(context: Context) -> None:
    try:
        held_commits.release(context.workspace)
    except GitError as error:
        context.warn(f"the refs under {held_commits.PREFIX}{context.id} stay until `runner clean`: {error.message}")
