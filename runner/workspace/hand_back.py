"""Giving the worktree to the user, or removing it. Every step can be repeated."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder, read_regular, remove_tree, unlinked_path, walk
from runner.workspace import included
from runner.workspace.create import repository_lock
from runner.workspace.git import Git
from runner.workspace.guest_view import POINTER
from runner.workspace.places import Workspace

ONLY_COPIES = ("unsaved", "submodules", "guest-git", "abandoned")
"""The folders under `kept_dir` that hold work which is in no commit."""


def is_registered_to_us(workspace: Workspace) -> bool:
    """Whether git's entry under this run's id leads to this run's folder."""
    named = read_regular(workspace.registration / "gitdir", 8192)
    if named is None:
        return False
    pointer = workspace.registration / os.fsdecode(named).removesuffix("\n")
    return os.path.normpath(pointer) == str(workspace.tree / ".git")


def is_ours(workspace: Workspace) -> bool:
    """False once somebody has moved the worktree, or put a link, a clone or a worktree of theirs in its place."""
    tree = workspace.tree
    if tree.is_symlink() or not tree.is_dir():
        return False
    if workspace.in_place:
        return True
    if workspace.registration.exists() and not is_registered_to_us(workspace):
        return False
    return _is_our_pointer(workspace, tree / ".git") or not os.path.lexists(tree / ".git")


def hand_back(
    workspace: Workspace, commit: str, *, unsaved: Iterable[str], submodules: Collection[str], edited: Collection[str]
) -> None:
    """Reduce the tree to ``commit`` and nothing else, and only then let the host's git work in it again."""
    tree = workspace.tree
    for path in unsaved:
        _keep(workspace, path, "unsaved")
    for path in submodules:
        if path in edited:
            _keep(workspace, path, "submodules")
        elif folder := unlinked_path(tree, path):
            remove_tree(folder)
    for entry in list(walk(tree, unlock=True, not_into=".git")):
        if entry.name == ".git" and not _is_our_pointer(workspace, Path(entry.path)):
            # Under another name, so that no shell prompt or editor takes the kept folder for a repository.
            _keep(workspace, os.path.relpath(entry.path, tree), "nested-git", rename_to="dot-git")

    git = workspace.vault.on(tree, workspace.final_index)
    Path(f"{workspace.final_index}.lock").unlink(missing_ok=True)
    if submodules:
        present = [path for path in git.fields("ls-files", "-z") if path in submodules]
        git.run("update-index", "--no-assume-unchanged", "--", *present)
    git.run("read-tree", "--reset", "-u", commit)
    others = [path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")]
    included.take_out(workspace, others)
    for path in others:
        try:
            os.rmdir(tree / path)  # such as an overlay's mount point
        except OSError:
            _keep(workspace, path, "ignored")

    if is_registered_to_us(workspace):
        shutil.copy2(workspace.final_index, workspace.registration / "index")
        if workspace.source.sparse_patterns:
            _keep_sparse(workspace)
        Git.at(workspace.registration).run("update-ref", "--no-deref", "HEAD", commit)
        # Drafted outside the tree, where a kill would leave it among the guest's files.
        draft = workspace.paths.private / "host-pointer"
        draft.write_bytes(_host_pointer(workspace))
        draft.replace(tree / ".git")
        (workspace.registration / "locked").unlink(missing_ok=True)


def remove_worktree(workspace: Workspace) -> None:
    """This run's folder and its entry, and never a repository-wide prune, which would take other people's."""
    remove_tree(workspace.paths.worktree)
    unregister(workspace)


def unregister(workspace: Workspace) -> None:
    half_made = workspace.registration.is_dir() and not (workspace.registration / "gitdir").exists()
    if half_made or is_registered_to_us(workspace):
        with repository_lock(workspace):
            remove_tree(workspace.registration)
            if not any(workspace.registration.parent.iterdir()):
                workspace.registration.parent.rmdir()


def _host_pointer(workspace: Workspace) -> bytes:
    return b"gitdir: " + bytes(workspace.registration) + b"\n"


def _is_our_pointer(workspace: Workspace, path: Path) -> bool:
    pointer = read_regular(path, 8192) if path.parent == workspace.tree else None
    if pointer in (None, POINTER):
        return pointer == POINTER
    # Git itself writes a relative path where `worktree.useRelativePaths` is set.
    named = os.fsdecode(pointer or b"").removeprefix("gitdir: ").removesuffix("\n")
    return os.path.normpath(workspace.tree / named) == str(workspace.registration)


def _keep_sparse(workspace: Workspace) -> None:
    (workspace.registration / "info").mkdir(exist_ok=True)
    (workspace.registration / "info/sparse-checkout").write_text(workspace.source.sparse_patterns or "")


def _keep(workspace: Workspace, relative: str, category: str, rename_to: str | None = None) -> None:
    path = unlinked_path(workspace.tree, relative)
    if not path or not os.path.lexists(path):
        return
    private_folder(workspace.paths.kept.parent)
    target = unlinked_path(private_folder(workspace.paths.kept / category), relative)
    if target is None:
        raise RunnerError("cannot_keep", f"a link in {workspace.paths.kept} is in the way of {relative}")
    target = target.with_name(rename_to or target.name)
    while os.path.lexists(target):  # an earlier try got this far
        target = target.with_name(f"{target.name}~")
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
