"""Making the workspace: a worktree of the user's repository, an empty one, or a snapshot of a folder."""

import hashlib
import os
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder, sync_folder
from runner.store.locks import exclusively
from runner.text import counted, some_of
from runner.workspace.git import Git, GitError, nul_joined
from runner.workspace.guest.given_refs import note_users_refs
from runner.workspace.index import GITLINK
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.snapshot import take_snapshot
from runner.workspace.user_repo.filters import describe_filters
from runner.workspace.user_repo.repository import Repository, with_filters_required
from runner.workspace.worktree import included
from runner.workspace.worktree.checkout import check_out
from runner.workspace.worktree.spare_checkout import SpareCheckout
from runner.workspace.worktree.submodules import fill_submodules

SNAPSHOT_SUBJECT = "Snapshot of uncommitted work"
"""`runner pr` knows a snapshot by it, also once the record of its run is gone."""


@dataclass
class Created:
    base_commit: str
    submodules: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """What the guest lacks, as sentences for both the user and the agent."""


def repository_lock(workspace: Workspace) -> AbstractContextManager[None]:
    """Git's own worktree commands trip over each other's half-made entries."""
    name = hashlib.sha256(bytes(workspace.source.git_dir or Path())).hexdigest()[:16]
    return exclusively(workspace.paths.home.locks / "repositories" / f"{name}.lock")


def create_git_dirs(workspace: Workspace) -> None:
    """The staging repository, and a repository for a run that has none of the user's."""
    source = workspace.source
    if source.kind != "worktree":
        private_folder(workspace.git_dir.parent)
        if source.copied_from:
            shutil.copytree(source.copied_from / "objects", workspace.git_dir / "objects")
        write_git_dir(workspace.git_dir, source, bare=True)
    write_git_dir(workspace.staging_dir, workspace.source, borrows=[workspace.git_dir / "objects"])
    note_users_refs(workspace)
    included.copy_from_checkout(workspace)


def submodules_of(workspace: Workspace, commit: str) -> list[str]:
    entries = workspace.git.fields("ls-tree", "--full-tree", "-r", "-d", "-z", commit)
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(GITLINK)]


def create(workspace: Workspace, spare: SpareCheckout | None = None) -> Created:
    source = workspace.source
    create_git_dirs(workspace)
    if workspace.in_place:
        return _snapshot_folder(workspace)
    base = base_commit(workspace)
    private_folder(workspace.tree.parent)
    with repository_lock(workspace):
        workspace.git.run("worktree", "add", "--quiet", "--no-checkout", "--detach", "--lock", workspace.tree, base)
        _sync_registration(workspace.registration)
    if spare:
        spare.move_to(workspace, workspace.tree, workspace.base_index, base)
    check_out(workspace, base, workspace.tree, workspace.base_index)
    git = workspace.staging.on(workspace.tree, workspace.base_index)
    submodules = fill_submodules(git, source.root) if submodules_of(workspace, base) else {}
    return Created(base, list(submodules), _what_is_absent(workspace, submodules))


def _sync_registration(registration: Path) -> None:
    """Git syncs none of these, and an empty one would stop its commands in the user's own checkout."""
    for path in registration.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    sync_folder(registration)


def base_commit(workspace: Workspace) -> str:
    """With a snapshot of the uncommitted work, where that is wanted."""
    source = workspace.source
    if source.base_commit is None:
        return _keep_as_base(workspace, workspace.git.text("mktree"), "Start from nothing")
    if source.snapshot:
        return source.snapshot
    if not (source.include_dirty and source.uncommitted and source.root):
        return source.base_commit
    try:
        tree = _uncommitted_tree(workspace, source.root)
    except GitError as error:
        fix = "make `git add` work here, such as by installing a missing filter program, or leave out --include-dirty"
        raise RunnerError("git_failed", f"your uncommitted work could not be read: {error.message}", fix) from None
    return workspace.commit(workspace.git, tree, [source.base_commit], f"{SNAPSHOT_SUBJECT}\n")


def _uncommitted_tree(workspace: Workspace, root: Path) -> str:
    """The user's own files, so their own filters apply. A copy of the index takes the changes, never the real one."""
    repository = Repository.find(root)
    index = workspace.staging_dir / "dirty.index"
    git = with_filters_required(repository.git.on(root, index))
    if (repository.git_dir / "index").exists():
        shutil.copy2(repository.git_dir / "index", index)
    git.run("add", "--update")
    untracked = [
        path
        for path in git.fields("ls-files", "--others", "--exclude-standard", "-z")
        if not path.endswith("/") and path not in workspace.source.included
    ]
    git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_joined(untracked))
    return git.text("write-tree")


def _snapshot_folder(workspace: Workspace) -> Created:
    git = Git.at(workspace.git_dir).on(workspace.tree, workspace.base_index)
    # What the folder's own repository tracks counts even where an ignore rule covers it.
    tracked = Git(workspace.tree).with_user_config().fields("ls-files", "-z") if workspace.source.git_dir else []
    snapshot = take_snapshot(git, base_index=None, also=tracked, owned=False)
    git.run("read-tree", "--reset", "-i", snapshot.tree)  # an empty folder has left no index so far
    return Created(_keep_as_base(workspace, snapshot.tree, "The folder before the run"))


def _keep_as_base(workspace: Workspace, tree: str, message: str) -> str:
    commit = workspace.commit(workspace.git, tree, [], f"{message}\n")
    workspace.git.run("update-ref", "refs/heads/main", commit)
    return commit


def _what_is_absent(workspace: Workspace, submodules: dict[str, bool]) -> list[str]:
    source = workspace.source
    notes = []
    left_out = [path for path in source.uncommitted if not source.include_dirty or _is_nested(source.root, path)]
    if left_out:
        remedy = "" if source.include_dirty else " (--include-dirty takes them)"
        notes.append(f"{counted(len(left_out), 'uncommitted path')} left out{remedy}: {some_of(left_out)}")
    if empty := [path for path, present in submodules.items() if not present]:
        notes.append(f"these submodules are empty, since the checkout has not fetched them: {some_of(empty)}")
    notes += describe_filters(workspace)
    if (workspace.staging_dir / "shallow").exists():
        notes.append("the clone is shallow, so older history is absent")
    if source.sparse_patterns:
        notes.append(
            "the checkout is sparse, so files outside its patterns are absent, and deleting one takes a commit"
        )
    if source.partial:
        notes.append("the clone is partial, so objects that were never fetched are absent")
    return notes


def _is_nested(root: Path | None, path: str) -> bool:
    return bool(root and path.endswith("/") and (root / path / ".git").exists())
