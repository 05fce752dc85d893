"""Taking in the guest's commits, branches and stashes, as data."""

import bisect
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.files import remove_tree
from runner.units import format_size
from runner.workspace.git import Git, GitError, lines
from runner.workspace.guest.guest_git import AUTOSTASHES, copy_objects_and_refs, read_refs
from runner.workspace.guest.guest_submodules import git_dirs_with_commits
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.fsck import refused_among, refused_entries, write_pack
from runner.workspace.saving.snapshot import FILE_LIMIT, changes
from runner.workspace.worktree import included

_DAMAGED = "they are damaged or unsafe"
_MOST_NEW_PATHS = 1_000_000
_SMALLEST_INDEX_ENTRY = 62


@dataclass
class History:
    head: str
    """The guest's HEAD, or where that is refused, an ancestor that is not."""
    others: dict[str, str] = field(default_factory=dict)
    """Branches, tags and stashes that the guest made or moved."""
    refused: dict[str, str] = field(default_factory=dict)
    """Refs whose commits are only in the guest's git directory, each with the reason."""
    names: list[str] = field(default_factory=list)
    """Of all the guest's refs."""
    in_submodules: list[str] = field(default_factory=list)
    """The submodules' git directories in which the guest has committed. No result can hold that."""


class _TooManyPaths(Exception):
    pass


def take_history(workspace: Workspace, base: str, branch: str) -> History:
    """Copy to the staging repository all of the guest's commits that can be saved, checking each object."""
    git = copy_objects_and_refs(workspace)
    in_submodules = git_dirs_with_commits(workspace.guest_git_files)
    try:
        refs = read_refs(workspace, git, base, branch)
    except GitError:
        return History(base, refused={"HEAD": _DAMAGED}, in_submodules=in_submodules)
    history = History(base, names=refs.names, in_submodules=in_submodules)

    def why_head_is_refused(commit: str) -> str | None:
        return _why_refused(workspace, git, [commit], base) or _why_tree_is_refused(workspace, base, commit)

    head = refs.head
    if head != base and (reason := why_head_is_refused(head)):
        history.refused["HEAD"] = reason
        newest_last = (git.attempt("rev-list", "--first-parent", "--reverse", head, f"^{base}") or "").split()[:-1]
        accepted = bisect.bisect(newest_last, False, key=lambda commit: bool(why_head_is_refused(commit)))
        head = newest_last[accepted - 1] if accepted else base
    if head != base:
        history.head = workspace.staging.text("rev-parse", "--verify", f"{head}^{{commit}}")

    reasons: dict[str, str] = {}

    def accepts(names: Sequence[str]) -> bool:
        reason = _why_refused(workspace, git, [refs.others[name] for name in names], base)
        for stash in (refs.others[name] for name in names if name.startswith(AUTOSTASHES)):
            for commit in (f"{stash}^", stash):  # these trees are read, to tell which edits it holds
                reason = reason or _why_tree_is_refused(workspace, base, commit)
        reasons.update(dict.fromkeys(names, reason or ""))
        return not reason

    history.refused |= {name: reasons[name] for name in refused_among(list(refs.others), accepts)}
    history.others = {name: tip for name, tip in refs.others.items() if name not in history.refused}
    return history


def transfer(workspace: Workspace, source: Git, destination: Git, tips: list[str], base: str) -> None:
    """Copy everything that ``tips`` add to ``base``, with git's own checks for malformed and dangerous objects.

    ``destination`` is a git directory of the runner's own. Raises `GitError`, and then it has gained nothing.
    """
    assert destination.git_dir
    folder = workspace.paths.private / "transfer"
    partial = workspace.source.partial
    pack = write_pack(source, [*tips, f"^{base}"], folder, *workspace.pack_options)
    try:
        name = destination.text("index-pack", "--fsck-objects" if partial else "--strict", pack)
    except GitError:
        if partial:  # git takes no list of exceptions with that option
            raise
        # Git judges each `.gitmodules` that a new tree lists, though the guest may never have touched it.
        (folder / "inherited").write_bytes(lines(_gits_own_files(destination, base)))
        pack.with_suffix(".idx").unlink(missing_ok=True)
        beside_list = destination.on(folder, folder / "index")  # the option cannot hold every path
        name = beside_list.text("index-pack", "--strict=skiplist=inherited", pack)
    for suffix in (".pack", ".idx"):
        pack.with_suffix(suffix).replace(destination.git_dir / f"objects/pack/pack-{name}{suffix}")
    remove_tree(folder)


def _gits_own_files(git: Git, commit: str) -> list[str]:
    rows = (row.partition("\t") for row in git.fields("ls-tree", "-r", "-z", commit))
    names = (".gitmodules", ".gitattributes")
    return [details.split()[2] for details, _, path in rows if os.path.basename(path) in names]


def _why_refused(workspace: Workspace, guest: Git, tips: list[str], base: str) -> str | None:
    """Commits that are not refused are in the staging repository afterwards."""
    try:
        options = ("--objects", "--quiet", "--missing=allow-any", "--stdin", "--filter-print-omitted")
        limit = f"--filter=blob:limit={FILE_LIMIT + 1}"
        if guest.run("rev-list", *options, limit, stdin=lines([*tips, f"^{base}"])):
            return f"they hold a file over the limit of {format_size(FILE_LIMIT)}"
        transfer(workspace, guest, workspace.staging, tips, base)
        if any(included.were_committed(workspace, tip, base) for tip in tips):
            return "they hold a file from .worktreeinclude"
    except GitError:
        return _DAMAGED
    return None


def _why_tree_is_refused(workspace: Workspace, base: str, commit: str) -> str | None:
    """Whether it can be checked out, which fsck does not ask."""
    staging = workspace.staging
    try:
        _count_paths(workspace, commit)
        changed = changes(staging, base, f"{commit}^{{commit}}")
        refused = refused_entries(
            staging, {path: change.new for path, change in changed.items() if change.status != "D"}
        )
    except GitError:
        return _DAMAGED
    except _TooManyPaths:
        return f"they add more than {_MOST_NEW_PATHS:,} paths"
    return "they hold a file that git cannot check out" if refused else None


def _count_paths(workspace: Workspace, commit: str) -> None:
    """A few trees that list each other many times can hold more paths than fit in memory."""
    room = _MOST_NEW_PATHS + workspace.base_index.stat().st_size // _SMALLEST_INDEX_ENTRY

    def count(chunk: bytes) -> None:
        nonlocal room
        room -= chunk.count(b"\0")
        if room < 0:
            raise _TooManyPaths

    workspace.staging.run("ls-tree", "-r", "-t", "-z", "--name-only", commit, sink=count)
