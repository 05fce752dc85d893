"""Turning a guest's files into a git tree, on the host, while running none of the guest's code.

Git runs code from a tree by four routes: a nested repository's config, a hook, a folder shaped like a repository,
and a filter named in `.gitattributes`. Here the git directory is always given, its config is the runner's own and
defines no filter, and git is never let into a nested repository. The guest must have stopped.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.units import MIB, format_size
from runner.workspace.checkout import gitlinks, is_large, trust_file_times
from runner.workspace.git import Git, GitError, nul_joined

FILE_LIMIT = 100 * MIB
_MOST_FORGOTTEN = 500
_READ_BY_GIT = (".gitignore", ".gitattributes", ".gitmodules")


@dataclass
class Snapshot:
    tree: str = ""
    unsaved: dict[str, str] = field(default_factory=dict)
    """Paths that git cannot or should not hold, each with the reason."""
    nested: list[str] = field(default_factory=list)
    """Folders that hold a `.git` of their own."""


def take_snapshot(
    git: Git,
    *,
    base_index: Path | None,
    head: str | None = None,
    submodules: Collection[str] = (),
    also: Iterable[str] = (),
    never: Collection[str] = (),
    overlaid: Collection[str] = (),
    owned: bool = True,
) -> Snapshot:
    """The work tree as it stands: what ``head`` or the base tracks, ``also``, and all else that is not ignored.

    In an ``overlaid`` folder, a tracked file that is absent here is the overlay's, and stays.
    Untracked files in ``never`` stay out, whatever the ignore rules say.
    A tree that is not ``owned`` is the user's own folder, whose permissions and special files are left alone.
    """
    assert git.work_tree and git.index and git.git_dir
    checked_out = base_index.stat().st_mtime_ns if base_index and is_large(base_index) else None
    files = GuestTree(git.work_tree, unlock=owned)
    snapshot, same_second = _survey(files, checked_out)
    for stale in (git.index, Path(f"{git.index}.lock")):
        stale.unlink(missing_ok=True)
    if base_index:
        shutil.copy2(base_index, git.index)  # with its time, by which git knows which entries to distrust
    if checked_out and owned and len(same_second) <= _MOST_FORGOTTEN:
        trust_file_times(git.index)
        _forget_times(git, same_second)
    if head:
        git.run("read-tree", "--reset", "-i", head)
    if head or submodules:
        _set_gitlinks_aside(git, submodules)
    _open_nested_repositories(git, snapshot.nested, submodules)

    changes = git.fields("diff-files", "--name-status", "--no-renames", "--ignore-submodules=all", "-z")
    statuses = dict(zip(changes[1::2], changes[::2], strict=True))
    gone = {path for path, status in statuses.items() if status == "D"} - set(_placeholders(snapshot.nested))
    gone = {path for path in gone if not path.startswith(tuple(f"{folder}/" for folder in overlaid))}
    if gone:
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(gone))
    untracked = git.fields("ls-files", "--others", "--exclude-standard", "-z")
    candidates = dict.fromkeys([*(path for path, status in statuses.items() if status != "D"), *untracked, *also])
    for path in set(never).intersection(untracked):
        del candidates[path]
    _add(git, [path for path in candidates if _can_save(files, path, snapshot)], snapshot.nested)
    snapshot.tree = git.text("write-tree", "--missing-ok")
    return snapshot


def _survey(files: GuestTree, checked_out_ns: int | None) -> tuple[Snapshot, list[str]]:
    """Also the files that changed so soon after the checkout that git, which counts whole seconds, could miss it."""
    snapshot, same_second = Snapshot(), []
    for entry in files.walk(enter=lambda folder: folder.name != ".git"):
        if checked_out_ns and not entry.is_folder:
            changed = entry.stat.st_ctime_ns  # which no guest can set
            if changed >= checked_out_ns and changed // 10**9 == checked_out_ns // 10**9:
                same_second.append(entry.path)
        if entry.name == ".git":
            if folder := os.path.dirname(entry.path):
                snapshot.nested.append(folder)
        elif entry.is_special and (files.unlock or entry.name in _READ_BY_GIT):
            # It holds no data, and git would wait for ever on a FIFO that is named like one of its files.
            files.remove(entry.path)
            snapshot.unsaved[entry.path] = "a FIFO or a socket, which was removed"
    return snapshot, same_second


def _forget_times(git: Git, paths: list[str]) -> None:
    """Have git read these files, whatever their times say."""
    if paths and (entries := git.run("--literal-pathspecs", "ls-files", "--stage", "-z", "--", *paths)):
        git.run("update-index", "-z", "--index-info", stdin=entries)


def _set_gitlinks_aside(git: Git, submodules: Collection[str]) -> None:
    """Keep git out of real submodules, and drop the links that `git add` made of nested repositories."""
    linked = gitlinks(git)
    for option, paths in (
        ("--assume-unchanged", [path for path in linked if path in submodules]),
        ("--force-remove", [path for path in linked if path not in submodules]),
    ):
        if paths:
            git.run("update-index", option, "-z", "--stdin", stdin=nul_joined(paths))


def _placeholders(nested: Iterable[str]) -> list[str]:
    return [f"{folder}/.runner-placeholder" for folder in nested]


def _open_nested_repositories(git: Git, nested: list[str], submodules: Collection[str]) -> None:
    """Git treats a folder with an index entry below it as plain files, and never looks at its `.git`."""
    folders = [name for name in nested if not any(f"{name}/".startswith(f"{module}/") for module in submodules)]
    if folders:
        empty = git.text("hash-object", "-w", "--stdin")
        entries = (f"100644 {empty}\t{path}" for path in _placeholders(folders))
        git.run("update-index", "--replace", "-z", "--index-info", stdin=nul_joined(entries))


def _can_save(files: GuestTree, path: str, snapshot: Snapshot) -> bool:
    entry = files.entry(path)
    if entry is None:
        return False
    details = entry.stat
    if stat.S_ISLNK(details.st_mode):
        if os.path.basename(path).lower() in _READ_BY_GIT:
            snapshot.unsaved[path] = "git refuses a link by this name"
    elif not stat.S_ISREG(details.st_mode):
        return False
    elif details.st_size > FILE_LIMIT:
        snapshot.unsaved[path] = f"at {format_size(details.st_size)}, it is over the limit of {format_size(FILE_LIMIT)}"
    elif files.unlock:
        files.grant(path, stat.S_IRUSR)
    elif not os.access(files.root / path, os.R_OK):
        snapshot.unsaved[path] = "it cannot be read"
    return path not in snapshot.unsaved


def _add(git: Git, paths: list[str], nested: list[str]) -> None:
    assert git.git_dir
    if nested:
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(_placeholders(nested)))
    if not paths:
        return
    # Names that mean .git on another system would make the whole result unsafe to check out there.
    arguments = ("-c", "core.protectHFS=true", "update-index", "--add", "--replace", "-z", "--stdin")
    try:
        git.run(*arguments, stdin=nul_joined(paths))
    except GitError:
        # The guest's attributes can ask for a conversion that fails. The bytes as they are lose nothing.
        (git.git_dir / "info/attributes").write_text("* -text -ident -working-tree-encoding\n")
        git.run(*arguments, stdin=nul_joined(paths))


def changes(git: Git, before: str, after: str) -> dict[str, "Change"]:
    parts = git.fields(
        "diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none", before, after
    )
    return {path: Change(*raw[1:].split()) for raw, path in zip(parts[::2], parts[1::2], strict=True)}


@dataclass(frozen=True)
class Change:
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str
    status: str
