"""Asking git which of a guest's files and commits it would refuse, so that the rest can be saved without them."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from runner.files import private_folder, remove_tree
from runner.workspace.git import Git, GitError, lines, nul_joined
from runner.workspace.saving.path_rules import folded, is_too_long, may_be_gits_own

Item = TypeVar("Item")

TOO_LONG = "the path is too long for git to open"
_MOST_TRIES = 64
# With no value, this attribute stops every git command that reads a file under its pattern. fsck lets it pass.
_FATAL_ATTRIBUTE = re.compile(rb"^(?![ \t\r]*#).*(?<![-!\w])working-tree-encoding(?![^ \t\r\n\0])", re.MULTILINE)


class TreeEntry(NamedTuple):
    mode: str
    id: str


def index_info(entries: Mapping[str, TreeEntry]) -> bytes:
    """For `update-index -z --index-info`, where the mode 0 removes a path."""
    return nul_joined(f"{entry.mode} {entry.id}\t{path}" for path, entry in entries.items())


def refused_among(items: Sequence[Item], accepts: Callable[[Sequence[Item]], bool]) -> list[Item]:
    """Try all at once, and then by halves. The tries are bounded, and what is still in doubt counts as refused."""
    refused: list[Item] = []
    pending = [items] if items else []
    for _ in range(_MOST_TRIES):
        if not pending:
            break
        group = pending.pop()
        if accepts(group):
            continue
        if len(group) == 1:
            refused += group
        else:
            pending += [group[len(group) // 2 :], group[: len(group) // 2]]
    return refused + [item for group in reversed(pending) for item in group]


def refused_entries(git: Git, entries: Mapping[str, TreeEntry]) -> dict[str, str]:
    """The paths that would make a tree unsafe or impossible to check out, each with the reason."""
    refused = {path: TOO_LONG for path in entries if is_too_long(path)}
    suspects = [path for path in entries if may_be_gits_own(path) and path not in refused]
    for path in refused_among(suspects, lambda group: _passes_fsck(git, {path: entries[path] for path in group})):
        refused[path] = "git fsck refuses it, or others like it, as malformed or unsafe"
    for path in suspects:
        is_attributes = folded(path).rpartition("/")[2] == ".gitattributes" and path not in refused
        if is_attributes and _FATAL_ATTRIBUTE.search(git.run("cat-file", "blob", entries[path].id)):
            refused[path] = "it gives working-tree-encoding no value, which stops git"
    return refused


def write_pack(git: Git, revisions: Sequence[str], folder: Path, *options: str) -> Path:
    """Into a folder that is emptied first."""
    remove_tree(folder)
    pack = private_folder(folder) / "objects.pack"
    with pack.open("wb") as stream:
        git.run("pack-objects", "-q", "--revs", "--stdout", *options, stdin=lines(revisions), sink=stream.write)
    return pack


def _passes_fsck(git: Git, entries: Mapping[str, TreeEntry]) -> bool:
    """Whether a tree of these entries alone does."""
    assert git.git_dir
    folder = git.git_dir / "trial"
    remove_tree(folder)
    trial = git.on(private_folder(folder), folder / "index")
    trial.run("update-index", "-z", "--index-info", stdin=index_info(entries))
    tree = trial.text("write-tree", "--missing-ok")
    pack = write_pack(git, [tree], folder, "--missing=allow-any")
    try:
        git.run("index-pack", "--fsck-objects", pack)
    except GitError:
        return False
    finally:
        remove_tree(folder)
    return True
