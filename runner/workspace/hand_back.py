"""Giving the worktree to the user, or removing it. Every step can be repeated."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.workspace import included
from runner.workspace.create import repository_lock
from runner.workspace.git import Git
from runner.workspace.guest_view import POINTER
from runner.workspace.places import Workspace

ONLY_COPIES = ("unsaved", "submodules", "guest-git", "abandoned")
"""The folders under `kept_dir` that hold work which is in no commit."""


def is_registered_to_us(workspace: Workspace) -> bool:
    """Whether git's entry under this run's id leads to this run's folder."""
    named = GuestTree(workspace.registration).read("gitdir", 8192)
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
    return _has_our_pointer(workspace) or not workspace.files.exists(".git")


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
        else:
            workspace.files.remove(path)
    for entry in list(workspace.files.walk(enter=lambda folder: folder.name != ".git")):
        if entry.name == ".git" and not (entry.path == ".git" and _has_our_pointer(workspace)):
            # Under another name, so that no shell prompt or editor takes the kept folder for a repository.
            _keep(workspace, entry.path, "nested-git", rename_to="dot-git")

    git = workspace.vault.on(tree, workspace.final_index)
    Path(f"{workspace.final_index}.lock").unlink(missing_ok=True)
    if submodules:
        present = [path for path in git.fields("ls-files", "-z") if path in submodules]
        git.run("update-index", "--no-assume-unchanged", "--", *present)
    git.run("read-tree", "--reset", "-u", commit)
    others = [path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")]
    included.take_out(workspace, others)
    for path in others:
        if workspace.files.is_folder(path) and not any(workspace.files.entries(path)):
            workspace.files.remove(path)  # such as an overlay's mount point
        else:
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


def _has_our_pointer(workspace: Workspace) -> bool:
    pointer = workspace.files.read(".git", 8192)
    if pointer in (None, POINTER):
        return pointer == POINTER
    # Git itself writes a relative path where `worktree.useRelativePaths` is set.
    named = os.fsdecode(pointer or b"").removeprefix("gitdir: ").removesuffix("\n")
    return os.path.normpath(workspace.tree / named) == str(workspace.registration)


def _keep_sparse(workspace: Workspace) -> None:
    (workspace.registration / "info").mkdir(exist_ok=True)
    (workspace.registration / "info/sparse-checkout").write_text(workspace.source.sparse_patterns or "")


def _keep(workspace: Workspace, relative: str, category: str, rename_to: str | None = None) -> None:
    if not workspace.files.exists(relative):
        return
    private_folder(workspace.paths.kept.parent)
    kept = GuestTree(private_folder(workspace.paths.kept / category), unlock=True)
    target = os.path.join(os.path.dirname(relative), rename_to) if rename_to else relative
    while kept.exists(target):  # an earlier try got this far
        target += "~"
    workspace.files.move(relative, kept, target)
