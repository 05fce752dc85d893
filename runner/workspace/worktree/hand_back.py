"""Giving the worktree to the user, or removing it. Every step can be repeated."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from runner.files import private_folder, remove_tree, write_atomically
from runner.guest_tree import GuestTree
from runner.workspace.git import Git, nul_joined
from runner.workspace.guest.git_mounts import POINTER
from runner.workspace.lfs import LfsStore, forget_file_times
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.file_scan import own_dot_git
from runner.workspace.saving.path_rules import is_at_or_below, is_dot_git
from runner.workspace.worktree import included
from runner.workspace.worktree.checkout import retry_unconverted
from runner.workspace.worktree.create import repository_lock

ONLY_COPIES = ("unsaved", "submodules", "guest-git", "autostash", "abandoned")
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
    files = workspace.files
    for path in submodules:
        if path not in edited:
            files.remove(path)
    kept_whole = dict.fromkeys(unsaved, "unsaved") | dict.fromkeys(edited, "submodules")
    _rename_dot_gits(workspace, kept_whole)
    for path, category in kept_whole.items():
        _keep(workspace, path, category)

    # An index of its own, so that a try that was cut short leaves nothing that the next one relies on.
    index = workspace.staging_dir / "hand-back.index"
    git = workspace.staging.on(workspace.tree, index)

    def check_out_result() -> None:
        for stale in (index, Path(f"{index}.lock")):
            stale.unlink(missing_ok=True)
        shutil.copy2(workspace.final_index, index)
        if submodules:
            present = [path for path in git.fields("ls-files", "-z") if path in submodules]
            git.run("update-index", "--no-assume-unchanged", "-z", "--stdin", stdin=nul_joined(present))
        if LfsStore.of(workspace.source):
            forget_file_times(git)
        git.run("read-tree", "--reset", "-u", commit)

    retry_unconverted(git, check_out_result)
    others = [path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")]
    included.remove_unedited(workspace, others)
    for path in others:
        _keep(workspace, path, "ignored")
    if is_registered_to_us(workspace):
        _register(workspace, commit, index)


def remove_worktree(workspace: Workspace) -> None:
    """This run's folder and its entry, and never a repository-wide prune, which would take other people's."""
    remove_tree(workspace.paths.worktree)
    unregister(workspace)


def unregister(workspace: Workspace) -> None:
    """Safe to call at any time: an entry that leads to another folder stays."""
    registration = workspace.registration
    is_half_made = registration.is_dir() and not GuestTree(registration).read("gitdir", 1)
    if is_half_made or is_registered_to_us(workspace):
        with repository_lock(workspace):
            remove_tree(workspace.registration)
            if not any(workspace.registration.parent.iterdir()):
                workspace.registration.parent.rmdir()


def _host_pointer(workspace: Workspace) -> bytes:
    return b"gitdir: " + bytes(workspace.registration) + b"\n"


def _has_our_pointer(workspace: Workspace) -> bool:
    pointer = workspace.files.read(".git", 8192)
    if pointer is None:
        return False
    if pointer in (POINTER, b""):  # a power cut leaves it empty
        return True
    # Git itself writes a relative path where `worktree.useRelativePaths` is set.
    named = os.fsdecode(pointer).removeprefix("gitdir: ").removesuffix("\n")
    return os.path.normpath(workspace.tree / named) == str(workspace.registration)


def _register(workspace: Workspace, commit: str, index: Path) -> None:
    """Each file arrives whole and synced, since a torn one would stop git in the user's own checkout."""
    registration = workspace.registration
    write_atomically(registration / "index", index.read_bytes(), mode=0o666)
    written = index.stat()  # git knows by the index's time which entries to distrust
    os.utime(registration / "index", ns=(written.st_atime_ns, written.st_mtime_ns))
    if patterns := workspace.source.sparse_patterns:
        (registration / "info").mkdir(exist_ok=True)
        write_atomically(registration / "info/sparse-checkout", patterns.encode(), mode=0o666)
    if (registration / "reftable").is_dir():
        Git.at(registration).with_user_config().run("update-ref", "--no-deref", "HEAD", commit)
    else:
        write_atomically(registration / "HEAD", f"{commit}\n".encode(), mode=0o666)
    # Drafted outside the tree, where a kill would leave it among the guest's files.
    draft = workspace.paths.private / "host-pointer"
    write_atomically(draft, _host_pointer(workspace), mode=0o666)
    GuestTree(draft.parent).move(draft.name, workspace.files, ".git")
    (registration / "locked").unlink(missing_ok=True)


def _rename_dot_gits(workspace: Workspace, kept_whole: dict[str, str]) -> None:
    """Give each another name, so that no shell prompt or editor takes a kept folder for a repository."""
    files = workspace.files
    pointer = own_dot_git(files) if _has_our_pointer(workspace) else None
    entries = files.walk(only=lambda file: is_dot_git(file.name))
    dot_gits = [entry.path for entry in entries if is_dot_git(entry.name) and entry.path != pointer]
    leaving = {*kept_whole, *dot_gits}
    for path in reversed(dot_gits):  # the innermost first
        folder, name = os.path.split(path)
        renamed = os.path.join(folder, f"dot-{name.partition('.')[2]}")
        if is_at_or_below(folder, leaving):
            choices = (f"{renamed}~{number}" if number else renamed for number in itertools.count())
            files.move(path, files, next(choice for choice in choices if not files.exists(choice)))
        else:
            _keep(workspace, path, kept_whole.get(path, "nested-git"), renamed)


def _keep(workspace: Workspace, path: str, category: str, new_path: str | None = None) -> None:
    files = workspace.files
    if category != "unsaved" and files.is_folder(path) and not any(files.entries(path)):
        files.remove(path)  # such as an overlay's mount point
    if not files.exists(path):
        return
    private_folder(workspace.paths.kept.parent)
    kept = GuestTree(private_folder(workspace.paths.kept / category), unlock=True)
    # An earlier try may have put something at that path, or a file or a link on the way to it.
    for number in itertools.count():
        target = os.path.join(f"again-{number}" if number else "", new_path or path)
        if not kept.exists(target):
            with contextlib.suppress(NotADirectoryError):
                files.move(path, kept, target)
                return
