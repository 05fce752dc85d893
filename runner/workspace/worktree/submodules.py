"""Writing out the submodules that the user has fetched, from their objects and with none of their config."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import Entry, GuestTree
from runner.units import MIB
from runner.workspace.git import Git, GitError, nul_joined
from runner.workspace.index import gitlinks
from runner.workspace.lfs import LfsStore
from runner.workspace.private_git import write_git_dir
from runner.workspace.source import Source
from runner.workspace.worktree.checkout import read_tree

_LISTING = "filled.json"
_COMPARED_CONTENT = 16 * MIB


@dataclass(frozen=True)
class Submodule:
    path: str
    """From the outermost work tree, as is ``parent``."""
    parent: str
    """The submodule that holds it, or nothing."""
    name: str | None
    """As `.gitmodules` has it."""
    commit: str
    users_git_dir: str
    scratch_git_dir: str
    """The runner's own, with the index."""

    @property
    def source(self) -> Source:
        object_format = "sha256" if len(self.commit) == 64 else "sha1"
        return Source(kind="worktree", git_dir=Path(self.users_git_dir), object_format=object_format, excludes="")

    @property
    def objects(self) -> Path:
        return Path(self.users_git_dir, "objects").resolve()


def fill_submodules(git: Git, own_checkout: Path | None) -> dict[str, bool]:
    """Return which of the work tree's own are present."""
    assert git.index
    paths = gitlinks(git)
    if not (paths and own_checkout):
        return dict.fromkeys(paths, False)
    scratch = private_folder(_scratch(git.index))
    filled = list(_fill_all(git, own_checkout, "", scratch))
    (scratch / _LISTING).write_text(json.dumps(list(map(asdict, filled))))
    present = {submodule.path for submodule in filled}
    return {path: path in present for path in paths}


def filled_submodules(index: Path) -> list[Submodule]:
    """What was written for the checkout with this index, nested ones too, parents first."""
    listing = _scratch(index) / _LISTING
    return [Submodule(**fields) for fields in json.loads(listing.read_text())] if listing.exists() else []


def _scratch(index: Path) -> Path:
    return index.with_name("submodules")


def _fill_all(git: Git, own_checkout: Path, parent: str, scratch: Path) -> Iterator[Submodule]:
    assert git.work_tree
    commits = gitlinks(git)
    names = _names(git) if commits else {}
    for path, commit in commits.items():
        is_wanted = GuestTree(own_checkout).is_folder(path) and GuestTree(git.work_tree).is_folder(path)
        if not is_wanted or not (users_git_dir := _git_dir_of(own_checkout / path)):
            continue
        whole_path = os.path.join(parent, path)
        git_dir = scratch / hashlib.sha256(os.fsencode(whole_path)).hexdigest()[:16]
        submodule = Submodule(whole_path, parent, names.get(path), commit, users_git_dir, str(git_dir))
        write_git_dir(git_dir, submodule.source, borrows=[submodule.objects])
        inner = Git.at(git_dir).on(git.work_tree / path, git_dir / "index")
        try:
            read_tree(inner, commit)
        except GitError:
            continue
        if lfs := LfsStore.of(submodule.source):
            lfs.fill(inner)
        yield submodule
        yield from _fill_all(inner, own_checkout / path, whole_path, scratch)


def _git_dir_of(own: Path) -> str | None:
    if not (own / ".git").exists():
        return None
    return Git(own, own / ".git").with_user_config().attempt("rev-parse", "--path-format=absolute", "--git-common-dir")


def _names(git: Git) -> dict[str, str]:
    """By path."""
    options = ("--blob", ":.gitmodules", "--no-includes", "-z", "--get-regexp", r"^submodule\..+\.path$")
    entries = (entry.partition("\n") for entry in (git.attempt("config", *options) or "").split("\0") if entry)
    return {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in entries}


def submodule_state(tree: Path, path: str) -> str:
    """Changes when any file in the folder does. Change times will not do: containers change owners."""
    files = GuestTree(tree)
    if files.exists(path) and not files.is_folder(path):
        return "replaced"
    entries = files.walk(path, enter=lambda folder: folder.name != "__pycache__")
    states = [_file_state(files, entry) for entry in entries if not entry.is_folder]
    return hashlib.sha256(nul_joined(sorted(states))).hexdigest()


def _file_state(files: GuestTree, entry: Entry) -> str:
    """With its content, since a guest can set a file's time."""
    status = entry.stat
    content = hashlib.sha256(files.read(entry.path, _COMPARED_CONTENT) or b"").hexdigest()
    return f"{entry.path} {status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns} {content}"
