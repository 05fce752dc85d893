"""The git directories of a guest's submodules: making them, and finding what the guest has committed there."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.units import MIB
from runner.workspace.git import Git, GitError, lines
from runner.workspace.private_git import GUEST_GIT, copy_index, history_mounts, write_git_dir, write_refs
from runner.workspace.saving.path_rules import PATH_MAX
from runner.workspace.worktree.submodules import Submodule, filled_submodules

_LONGEST_NAME = 200
# In a reflog, all but the moves that make no commit.
_NEW_COMMIT = re.compile(rb"\t(?!clone:|checkout:|reset:|.*: Fast-forward$).", re.MULTILINE)


def give_submodule_gits(tree: Path, index: Path, git_dir: Path, *, trusted: bool) -> list[Mount]:
    """Make each submodule that was written out look initialised and up to date, and return the mounts for that."""
    mounts = []
    for number, (submodule, parent, place) in enumerate(_places(index)):
        folder = git_dir / place
        history = history_mounts(submodule.objects, f"{GUEST_SUPPORT}/submodules/{number}/objects") if trusted else []
        write_git_dir(folder, submodule.source, borrows=[mount.target for mount in history], head=submodule.commit)
        if trusted:
            write_refs(folder, _tags(submodule))
        else:
            _copy_one_commit(submodule, folder)
        copy_index(Path(submodule.scratch_git_dir, "index"), folder)
        quoted = re.sub(r'["\\]', r"\\\g<0>", str(submodule.name))
        with (git_dir / parent / "config").open("ab") as config:
            config.write(os.fsencode(f'[submodule "{quoted}"]\n\tactive = true\n'))
        # As with the workspace's own `.git`, the path exists only in the guest.
        GuestTree(tree).write(f"{submodule.path}/.git", os.fsencode(f"gitdir: {GUEST_GIT}/{place}\n"))
        mounts += history
    return mounts


def given_places(index: Path) -> dict[str, Submodule]:
    """By the path of each one's git directory in the guest's."""
    return {place: submodule for submodule, _, place in _places(index)}


def git_dirs_in(guest_git: GuestTree) -> list[str]:
    """Of the submodules, also of those that the guest has cloned."""

    def is_git_dir(path: str) -> bool:
        return guest_git.is_file(f"{path}/HEAD") and guest_git.is_folder(f"{path}/objects")

    entries = guest_git.walk("modules", enter=lambda folder: len(folder.path) < PATH_MAX)
    parents = (os.path.dirname(entry.path) for entry in entries if entry.name == "HEAD")
    return list(filter(is_git_dir, parents))


def git_dirs_with_commits(guest_git: GuestTree) -> list[str]:
    """Those of `git_dirs_in` in which the guest has committed or stashed."""

    def has_commits(place: str) -> bool:
        reflog = guest_git.read(f"{place}/logs/HEAD", MIB) or b""
        return bool(_NEW_COMMIT.search(reflog)) or guest_git.exists(f"{place}/logs/refs/stash")

    return list(filter(has_commits, git_dirs_in(guest_git)))


def _places(index: Path) -> Iterator[tuple[Submodule, str, str]]:
    """Each with its parent's git directory and its own. One whose name git would refuse stays plain files."""
    places = {"": ""}
    siblings: dict[str, list[str]] = {}
    for submodule in filled_submodules(index):
        name = submodule.name
        parent = places.get(submodule.parent)
        if parent is None or not name or not _is_safe(name):
            continue
        taken = siblings.setdefault(parent, [])
        folded = f"{name.casefold()}/"
        if not any(folded.startswith(other) or other.startswith(folded) for other in taken):
            taken.append(folded)
            places[submodule.path] = os.path.join(parent, "modules", name)
            yield submodule, parent, places[submodule.path]


def _is_safe(name: str) -> bool:
    """A commit chooses the name, and it becomes a path on the host."""
    return len(os.fsencode(name)) <= _LONGEST_NAME and not {"", ".", ".."} & set(re.split(r"[/\\]", name))


def _tags(submodule: Submodule) -> dict[str, str]:
    git = Git.at(Path(submodule.users_git_dir)).with_user_config()
    try:
        return git.refs("refs/tags")
    except GitError:
        return {}


def _copy_one_commit(submodule: Submodule, git_dir: Path) -> None:
    """With no history, which the superproject's commit does not reach."""
    scratch = Path(submodule.scratch_git_dir)
    (scratch / "shallow").write_bytes(lines([submodule.commit]))
    prefix = private_folder(git_dir / "objects/pack") / "pack"
    Git.at(scratch).run("pack-objects", "--quiet", "--revs", prefix, stdin=lines([submodule.commit]))
    shutil.copyfile(scratch / "shallow", git_dir / "shallow")
