"""Turning a guest's files into a git tree, on the host, while running none of the guest's code.

Git runs code from a tree by four routes: a nested repository's config, a hook, a folder shaped like a repository,
and a filter named in `.gitattributes`. Here the git directory is always given, its config is the runner's own and
defines no filter, and git is never let into a nested repository. The guest must have stopped.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from runner.guest_tree import Entry, GuestTree
from runner.meanwhile import meanwhile
from runner.units import MIB, format_size
from runner.workspace.git import Git, GitError, nul_joined
from runner.workspace.index import LINK, gitlinks, is_large, trust_file_times
from runner.workspace.lfs import LfsStore
from runner.workspace.saving.file_scan import FileScan, scan_files
from runner.workspace.saving.fsck import TOO_LONG, TreeEntry, index_info, refused_entries
from runner.workspace.saving.path_rules import folded, is_at_or_below
from runner.workspace.worktree.checkout import retry_unconverted

FILE_LIMIT = 100 * MIB
_MOST_FORGOTTEN = 500
_BAD_NAME = "git refuses this name, which can stand for one of its own files"


@dataclass
class Snapshot:
    tree: str = ""
    unsaved: dict[str, str] = field(default_factory=dict)
    """Paths that git cannot or should not hold, each with the reason. The tree has them as they were before."""
    nested: list[str] = field(default_factory=list)
    """Folders that hold a `.git` of their own."""
    dot_gits: list[str] = field(default_factory=list)
    """The paths of those, as they are spelled."""
    all_entries: list[Entry] | None = None
    """As in `FileScan`."""


@dataclass(frozen=True)
class Change:
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str
    status: str

    @property
    def old(self) -> TreeEntry:
        return TreeEntry(self.old_mode, self.old_id)

    @property
    def new(self) -> TreeEntry:
        return TreeEntry(self.new_mode, self.new_id)


def changes(git: Git, before: str, after: str) -> dict[str, Change]:
    options = ("-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    return _parse_changes(git.fields("diff-tree", *options, before, after))


def with_entries(git: Git, index: Path, tree: str, entries: Mapping[str, TreeEntry]) -> str:
    """That tree with these in place of its own. ``index`` is a scratch file."""
    for stale in (index, Path(f"{index}.lock")):
        stale.unlink(missing_ok=True)
    git = git.on(git.work_tree or git.cwd, index)
    git.run("read-tree", "--no-sparse-checkout", tree)
    git.run("update-index", "--replace", "-z", "--index-info", stdin=index_info(entries))
    return git.text("write-tree", "--missing-ok")


def take_snapshot(
    git: Git,
    *,
    base_index: Path | None,
    head: str | None = None,
    submodules: Collection[str] = (),
    also: Iterable[str] = (),
    never: Collection[str] = (),
    overlaid: Collection[str] = (),
    skipped: Collection[str] = (),
    owned: bool = True,
    lfs: LfsStore | None = None,
) -> Snapshot:
    """The work tree as it stands: what ``head`` or the base tracks, ``also``, and all else that is not ignored.

    In an ``overlaid`` folder, a tracked file that is absent here is the overlay's, and stays.
    A file that a sparse checkout has ``skipped`` stays too.
    Untracked files in ``never`` stay out, whatever the ignore rules say.
    A tree that is not ``owned`` is the user's own folder, whose permissions and special files are left alone.
    A file that still has its content from ``lfs`` stays a pointer.
    """
    assert git.work_tree
    files = GuestTree(git.work_tree, unlock=owned)
    found = scan_files(files)
    staged = list(also)

    def write_tree() -> Snapshot:
        snapshot = _without_tree(git, files, found)
        _start_index(git, base_index, found, owned)
        if head:
            git.run("read-tree", "--reset", "-i", head)
        if head or submodules:
            _set_gitlinks_aside(git, submodules)
        modified, untracked = _find_changes(git, snapshot.nested, submodules, overlaid, skipped)
        new = [path for path in (*untracked, *staged) if path not in never and not is_at_or_below(path, submodules)]
        candidates = {path: found.files[path] for path in (*modified, *new) if path in found.files}
        if lfs and candidates and (pointers := lfs.unchanged(git, candidates)):
            git.run("update-index", "-z", "--index-info", stdin=index_info(pointers))
            candidates = {path: entry for path, entry in candidates.items() if path not in pointers}
        for path, entry in list(candidates.items()):
            if reason := _why_not_saved(git, files, entry, modified.get(path)):
                snapshot.unsaved[path] = reason
                del candidates[path]
        if candidates:
            # With no base, these are the user's own files as they came, which are not ours to judge.
            snapshot.unsaved |= _add(git, candidates, modified, found, check=base_index is not None)
        snapshot.tree = git.text("write-tree", "--missing-ok")
        return snapshot

    return retry_unconverted(git, write_tree)


def _find_changes(
    git: Git, nested: list[str], submodules: Collection[str], overlaid: Collection[str], skipped: Collection[str]
) -> tuple[dict[str, TreeEntry], list[str]]:
    """The files that may have changed, with their entries, and the untracked ones. Deleted ones leave the index."""
    placeholders = _open_nested_repositories(git, nested, submodules)
    options = ("--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=all", "-z")
    with meanwhile(partial(_untracked, git)) as others:
        tracked = _parse_changes(git.fields("diff-files", *options))
        untracked = others()
    deleted = {path for path, change in tracked.items() if change.status == "D"}
    if ignore_files := [path for path in deleted.intersection(skipped) if os.path.basename(path) == ".gitignore"]:
        # With this mark, git reads their rules from the index.
        git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_joined(ignore_files))
        untracked = _untracked(git)
        git.run("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=nul_joined(ignore_files))
    gone = deleted.difference(placeholders, skipped)
    _remove(git, [path for path in gone if not is_at_or_below(os.path.dirname(path), overlaid)])
    _remove(git, placeholders)
    return {path: change.old for path, change in tracked.items() if path not in deleted}, untracked


def _untracked(git: Git) -> list[str]:
    return git.fields("ls-files", "--others", "--exclude-standard", "-z")


def _without_tree(git: Git, files: GuestTree, found: FileScan) -> Snapshot:
    """All that is known before git looks at the files."""
    left_out = dict.fromkeys(found.too_long, TOO_LONG)
    if files.unlock:
        left_out |= {entry.path: _BAD_NAME for entry in found.dot_gits if not _is_repository(files, entry)}
    for path in ignored_among(git, left_out):
        left_out.pop(path, None)
    dot_gits = [entry.path for entry in found.dot_gits]
    return Snapshot(
        unsaved=dict.fromkeys(found.removed, "a FIFO or a socket, which was removed") | left_out,
        nested=[folder for folder in dict.fromkeys(map(os.path.dirname, dot_gits)) if folder],
        dot_gits=dot_gits,
        all_entries=found.all_entries,
    )


def _is_repository(files: GuestTree, entry: Entry) -> bool:
    """Whether git made this `.git`. Otherwise it holds somebody's files, such as a test's fixtures."""
    if entry.name != ".git":
        return False
    if entry.is_folder:
        return files.exists(f"{entry.path}/HEAD") and files.is_folder(f"{entry.path}/objects")
    return entry.is_link or files.read(entry.path, 8) == b"gitdir: "


def ignored_among(git: Git, paths: Collection[str]) -> list[str]:
    if paths:
        with contextlib.suppress(GitError):  # which is also its way to say that none is
            asked = nul_joined(f"./{path}" for path in paths)  # so that a colon starts no pathspec magic
            answer = git.fields("check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
            return [path.removeprefix("./") for path in answer]
    return []


def _start_index(git: Git, base_index: Path | None, found: FileScan, owned: bool) -> None:
    assert git.index
    for stale in (git.index, Path(f"{git.index}.lock")):
        stale.unlink(missing_ok=True)
    if not base_index:
        return
    shutil.copy2(base_index, git.index)  # with its time, by which git knows which entries to distrust
    if not (owned and is_large(base_index)):
        return
    # Git counts whole seconds, so it could miss a change soon after the checkout. No guest can set a change time.
    checked_out = base_index.stat().st_mtime_ns
    next_second = (checked_out // 10**9 + 1) * 10**9
    soon = {path for path, entry in found.files.items() if checked_out <= entry.stat.st_ctime_ns < next_second}
    if len(soon) <= _MOST_FORGOTTEN:
        trust_file_times(git.index)
        _forget_times(git, soon)


def _forget_times(git: Git, paths: Collection[str]) -> None:
    """Have git read these files, whatever their times say."""
    if paths and (entries := _entries_at(_index_rows(git), paths)):
        git.run("update-index", "-z", "--index-info", stdin=index_info(entries))


def _set_gitlinks_aside(git: Git, submodules: Collection[str]) -> None:
    """Keep git out of real submodules, and drop the links that `git add` made of nested repositories."""
    linked = gitlinks(git)
    if real := [path for path in linked if path in submodules]:
        git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=nul_joined(real))
    _remove(git, [path for path in linked if path not in submodules])


def _open_nested_repositories(git: Git, nested: list[str], submodules: Collection[str]) -> set[str]:
    """Git treats a folder with an index entry below it as plain files, and never looks at its `.git`."""
    name = f".runner-placeholder-{os.urandom(4).hex()}"
    placeholders = {f"{folder}/{name}" for folder in nested if not is_at_or_below(folder, submodules)}
    if placeholders:
        entries = dict.fromkeys(placeholders, TreeEntry("100644", git.text("hash-object", "-w", "--stdin")))
        git.run("update-index", "--replace", "-z", "--index-info", stdin=index_info(entries))
    return placeholders


def _why_not_saved(git: Git, files: GuestTree, entry: Entry, before: TreeEntry | None) -> str | None:
    if entry.is_link:
        return None
    try:
        files.open(entry.path).close()
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
    if entry.stat.st_size <= FILE_LIMIT or (before and _is_stored(git, entry, before)):
        return None
    return f"at {format_size(entry.stat.st_size)}, it is over the limit of {format_size(FILE_LIMIT)}"


def _is_stored(git: Git, entry: Entry, stored: TreeEntry) -> bool:
    """Whether git has this very content already, as with a large file of the base that was only touched."""
    if git.attempt("cat-file", "-s", stored.id) != str(entry.stat.st_size):
        return False
    return git.attempt("hash-object", "--no-filters", "--", entry.path) == stored.id


def _add(
    git: Git, candidates: Mapping[str, Entry], before: Mapping[str, TreeEntry], found: FileScan, *, check: bool
) -> dict[str, str]:
    """Return the paths that git would not take, each with the reason."""
    # Names that mean .git on another system would make the whole result unsafe to check out there.
    arguments = ("-c", "core.protectHFS=true", "update-index", "--add", "--replace", "-z", "--stdin")
    git.run(*arguments, stdin=nul_joined(candidates))
    index = _index_rows(git)
    # Git passes over a name that it refuses, and still reports success.
    taken = _entries_at(index, candidates)
    added = {path: entry for path, entry in taken.items() if (entry.mode == LINK) == candidates[path].is_link}
    new = {path: entry for path, entry in added.items() if entry != before.get(path)}
    refused = refused_entries(git, new) if check else {}
    if restored := {path: before[path] for path in refused if path in before}:
        git.run("update-index", "--replace", "-z", "--index-info", stdin=index_info(restored))
    _remove(git, [*(path for path in refused if path not in before), *_old_spellings(git, index, added, found)])
    return {path: _BAD_NAME for path in candidates if path not in added} | refused


def _old_spellings(git: Git, index: Iterable[str], added: Collection[str], found: FileScan) -> list[str]:
    """On a disk that ignores case, a renamed file still answers to its old name, so git does not miss that."""
    assert git.work_tree
    files = GuestTree(git.work_tree)
    spellings = set(map(folded, added))
    return [path for path in index if path not in found.files and folded(path) in spellings and files.exists(path)]


def _remove(git: Git, paths: Collection[str]) -> None:
    if paths:
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(paths))


def _index_rows(git: Git) -> dict[str, str]:
    """Each path with its mode, id and stage. They are parsed only where needed, since a tree can have many."""
    rows = (row.partition("\t") for row in git.fields("ls-files", "--stage", "-z"))
    return {path: details for details, _, path in rows}


def _entries_at(rows: Mapping[str, str], paths: Iterable[str]) -> dict[str, TreeEntry]:
    return {path: TreeEntry(*rows[path].split()[:2]) for path in paths if path in rows}


def _parse_changes(fields: list[str]) -> dict[str, Change]:
    return {path: Change(*raw[1:].split()) for raw, path in zip(fields[::2], fields[1::2], strict=True)}
