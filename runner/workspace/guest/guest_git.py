"""Reading the git directory that a guest has written. The host's git only ever works in a copy of its data."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from runner.credentials.secrets import Scan, Secrets
from runner.files import remove_tree
from runner.guest_tree import GuestTree
from runner.units import KIB, MIB
from runner.workspace.git import Git, GitError
from runner.workspace.guest.given_refs import users_refs
from runner.workspace.guest.guest_submodules import git_dirs_in
from runner.workspace.guest.secret_scan import files_with_secrets
from runner.workspace.index import skipped_files
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import PATH_MAX

AUTOSTASHES = "refs/autostashes/"
# Objects and refs, and nothing that tells git what to run or where else to look.
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")
_REF_FILE = re.compile(r"packed-refs|refs/(?!replace/).+(?<!\.lock)", re.DOTALL)
_INDEX_FILE = re.compile(r"index|sharedindex\.[0-9a-f]+")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
# A rebase, a merge or a pull that has stopped holds work in these files, where no ref leads to it.
_HELD_IN = {
    AUTOSTASHES: ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"),
    "refs/before-rebase/": ("rebase-merge/orig-head", "rebase-apply/orig-head"),
}


@dataclass(frozen=True)
class GuestRefs:
    head: str
    others: dict[str, str]
    names: list[str]


@dataclass(frozen=True)
class GuestIndex:
    is_read: bool = False
    """Not if it is missing or damaged."""
    added: list[str] = field(default_factory=list)
    """What the guest has staged and the saved commits lack, such as by `git add -f`."""
    skipped: set[str] = field(default_factory=set)
    """What its sparse checkout leaves out."""
    changed_and_skipped: list[str] = field(default_factory=list)
    """Those of them that it has in another version than the saved commits."""


def copy_objects_and_refs(workspace: Workspace) -> Git:
    return _copy(workspace, "guest-git-copy", _OBJECT_FILE, _REF_FILE, borrows=[workspace.git_dir / "objects"])


def read_refs(workspace: Workspace, copy: Git, base: str, branch: str) -> GuestRefs:
    """Nothing here has been checked yet. Raises `GitError`."""
    guest = workspace.guest_git_files
    refs = copy.refs()
    head_text = _text(guest, "HEAD")
    head_ref = head_text.removeprefix("ref: ")
    head = head_text if _OBJECT_ID.fullmatch(head_text) else refs.get(head_ref, refs.get(f"refs/heads/{branch}", base))

    no_work = {head, base, *users_refs(workspace).tips.values()}
    others = {name: tip for name, tip in refs.items() if name != "refs/stash" and tip not in no_work}
    unnamed = {"refs/stashes/": _stashes(guest, refs)}
    folders = ["", *(f"{linked.path}/" for linked in guest.entries("worktrees"))]
    for prefix, names in _HELD_IN.items():
        texts = (_text(guest, folder + name) for folder in folders for name in names)
        unnamed[prefix] = [text for text in texts if _OBJECT_ID.fullmatch(text) and text not in refs.values()]
    for prefix, commits in unnamed.items():
        free = (name for number in range(len(refs) + len(commits)) if (name := f"{prefix}{number}") not in refs)
        others |= dict(zip(free, commits, strict=False))
    return GuestRefs(head, others, [*refs, head_ref])


def read_index(workspace: Workspace, head: str) -> GuestIndex:
    """Only names are taken."""
    is_sparse = workspace.guest_git_files.exists("info/sparse-checkout")
    # A sparse index can hold a whole folder as one tree, which only the guest has.
    wanted = (_INDEX_FILE, _OBJECT_FILE) if is_sparse else (_INDEX_FILE,)
    copy = _copy(workspace, "guest-index-copy", *wanted, borrows=[workspace.staging_dir / "objects"])
    if not (copy.cwd / "index").exists():
        return GuestIndex()
    try:
        fields = copy.fields("diff-index", "--cached", "--name-status", "--no-renames", "-z", head)
        skipped = skipped_files(copy) if is_sparse else set()
    except GitError:
        return GuestIndex()
    changed = dict(zip(fields[1::2], fields[::2], strict=True))
    added = [path for path, status in changed.items() if status in ("A", "U")]
    changed_and_skipped = [path for path in changed if path in skipped]
    return GuestIndex(is_read=True, added=added, skipped=skipped, changed_and_skipped=changed_and_skipped)


def holds_secret(workspace: Workspace, secrets: Secrets) -> bool:
    """Whether the whole directory does, with the objects that no ref leads to, as far as git can read them."""
    if not secrets:
        return False
    scan = Scan(secrets)
    for place in (".", *git_dirs_in(workspace.guest_git_files)):
        with contextlib.suppress(GitError):
            copy = _copy(workspace, "guest-git-copy", _OBJECT_FILE, borrows=[], place=place)
            copy.run("cat-file", "--batch-all-objects", "--unordered", "--batch", "--buffer", sink=scan.feed)
    return scan.found or any(files_with_secrets(workspace.guest_git_files, 0, secrets))


def _copy(workspace: Workspace, name: str, *wanted: re.Pattern[str], borrows: list[Path], place: str = ".") -> Git:
    """``place`` is that of a submodule's git directory in the guest's."""
    copy = GuestTree(workspace.paths.private / name)
    remove_tree(copy.root)
    write_git_dir(copy.root, workspace.source, borrows=borrows)
    guest = workspace.guest_git_files
    for entry in guest.walk(place, enter=lambda folder: len(folder.path) < PATH_MAX):
        path = entry.path.removeprefix(f"{place}/")
        if entry.is_file and not copy.exists(path) and any(kind.fullmatch(path) for kind in wanted):
            try:
                guest.hard_link(entry.path, copy, path)
            except OSError:
                guest.copy(entry.path, copy, path)
    return Git.at(copy.root)


def _text(guest: GuestTree, path: str) -> str:
    return os.fsdecode(guest.read(path, 4 * KIB) or b"").strip()


def _stashes(guest: GuestTree, refs: dict[str, str]) -> list[str]:
    """Newest first. All but that one are only in the reflog."""
    log = guest.read("logs/refs/stash", MIB) or b""
    logged = [commit.decode() for commit in reversed(re.findall(rb"^[0-9a-f]+ ([0-9a-f]{40,64}) ", log, re.MULTILINE))]
    return list(dict.fromkeys([refs["refs/stash"], *logged] if "refs/stash" in refs else logged))
