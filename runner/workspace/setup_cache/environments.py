"""What set-up made, kept for later runs: the guest's home, and its changes to the workspace and to git's files."""

import json
import os
import re
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.files import private_folder, write_atomically
from runner.guest_tree import GuestTree
from runner.models import Model
from runner.sandbox.protocol import Mount
from runner.workspace.git import Git
from runner.workspace.index import trust_file_times
from runner.workspace.saving.snapshot import ignored_among
from runner.workspace.setup_cache.setup_inputs import CommitFiles, parents_of

_MANIFEST = "environment.json"
# A mount costs every command about as much as copying some dozens of files costs once.
_WORTH_AN_OVERLAY = 200
_MOST_OVERLAYS = 8
# Of a git directory. They belong to one commit and one run, so no other can take them over.
_HISTORY = re.compile(r"HEAD|packed-refs|shallow|(refs|worktrees)(/.*)?", re.DOTALL)
# These only follow from the rest, or from a look at the repository.
_TRACES = re.compile(r"index|\w+_HEAD|COMMIT_EDITMSG|objects|logs|lfs/tmp")


class Manifest(Model):
    added: list[str]
    """The outermost untracked files and folders."""
    large_folders: list[str]
    """Those of ``added`` that are worth an overlay. Nothing in them can belong to a result."""
    changed: list[str]
    """Whatever git sees as changed, ignored files apart."""
    written: dict[str, str]
    """The tracked files that set-up wrote, also where it wrote what they held already, with their modes and ids."""
    inputs: list[str]
    checked_out_at: float
    is_whole: bool
    """False if set-up also made something that is not stored: a FIFO, a socket, or a change to git's refs."""
    git_files: list[str] = []
    """What set-up wrote or removed in the git directory, such as config, hooks and submodules."""


@dataclass(frozen=True)
class Environment:
    folder: Path
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> "Environment | None":
        try:
            return cls(folder, Manifest(**json.loads((folder / _MANIFEST).read_bytes())))
        except (OSError, ValueError, TypeError):
            return None

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def files(self) -> GuestTree:
        return GuestTree(self.folder / "files")

    @property
    def rewritten(self) -> list[str]:
        return [path for path in self.manifest.changed if path in self.manifest.written]

    def fits(self, files: CommitFiles) -> bool:
        """Whether what set-up wrote can be laid over this commit, and neither hide nor undo a change of its."""
        if any(files.entries.get(path) != details for path, details in self.manifest.written.items()):
            return False
        return all(
            path not in files.entries and path not in files.folders and path.rpartition("/")[0] in files.folders
            for path in self.manifest.added
        )

    def backdate_inputs(self, git: Git) -> None:
        """In a new checkout, make set-up's inputs older than its output again, or `make` would repeat the set-up."""
        assert git.work_tree and git.index
        tree = GuestTree(git.work_tree)
        moment = self.manifest.checked_out_at
        if present := [path for path in self.manifest.inputs if tree.is_file(path)]:
            for path in present:
                os.utime(tree.root / path, (moment, moment), follow_symlinks=False)
            trust_file_times(git.index)
            git.run("update-index", "-q", "--ignore-submodules", "--refresh")

    def restore_files(self, tree: Path, *, spare: GuestTree | None = None, apart_from: Collection[str] = ()) -> None:
        """Make ``tree`` look as set-up left it. A ``spare`` copy of the stored files is used up."""
        target = GuestTree(tree, unlock=True)
        for path in [*self._tracked_to_restore(), *self.manifest.added]:
            target.remove(path)
            if path in apart_from or not self.files.exists(path):
                continue
            if spare:
                spare.move(path, target, path)
            else:
                self.files.copy(path, target, path)

    def restore_git_files(self, git_dir: Path) -> None:
        stored = GuestTree(self.folder / "git")
        target = GuestTree(git_dir)
        for path in self.manifest.git_files:
            target.remove(path)
            if stored.exists(path):
                stored.copy(path, target, path)

    def _tracked_to_restore(self) -> list[str]:
        """Also those of which set-up changed only the permissions or the time, which git does not see."""
        rewritten = set(self.rewritten)
        return [path for path in self.manifest.written if path in rewritten or self.files.exists(path)]

    def restore_with_overlays(self, tree: Path, at: str, scratch: Path) -> list[Mount]:
        """As `restore_files`, but the large folders are mounts, which a guest can empty but not remove."""
        self.restore_files(tree, apart_from=self.manifest.large_folders)
        target = GuestTree(tree)
        mounts = []
        for number, path in enumerate(self.manifest.large_folders):
            target.make_folder(path)
            if _ignores_itself(self.files, path):  # for the host's git, which does not see the overlay
                target.write(f"{path}/.gitignore", b"*\n")
            changes = private_folder(scratch / str(number))
            mounts.append(Mount(source=self.files.root / path, target=f"{at}/{path}", writable=True, scratch=changes))
        return mounts


def write_marks(tree: Path, files: CommitFiles) -> dict[str, object]:
    """For each tracked file, a value that a write changes. Change times will not do: containers change owners."""
    entries = GuestTree(tree).walk(enter=lambda folder: folder.path in files.folders)
    return {
        entry.path: (entry.stat.st_ino, entry.stat.st_mtime_ns, entry.stat.st_mode)
        for entry in entries
        if entry.path in files.entries and not entry.is_folder
    }


def git_marks(git_dir: Path) -> dict[str, object]:
    """The same for git's own files and folders."""
    entries = GuestTree(git_dir, unlock=True).walk(enter=lambda folder: not _TRACES.fullmatch(folder.path))
    return {
        entry.path: "folder" if entry.is_folder else (entry.stat.st_ino, entry.stat.st_mtime_ns, entry.stat.st_mode)
        for entry in entries
        if not _TRACES.fullmatch(entry.path)
    }


def changed_git_files(git_dir: Path, before: Mapping[str, object]) -> list[str]:
    """The outermost paths that differ from their `git_marks`."""
    after = git_marks(git_dir)
    return _outermost(sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path)))


def store(
    draft: Path,
    git: Git,
    home: Path,
    *,
    changed: Collection[str],
    written: Mapping[str, str],
    inputs: Collection[str],
    checked_out_at: float,
    is_whole: bool,
    git_dir: Path | None = None,
    git_files: Collection[str] = (),
) -> Manifest:
    """Move a stopped set-up's work into the empty folder ``draft``. The index of ``git`` is from before it ran.

    ``git_files`` are those that it changed in its own ``git_dir``.
    """
    assert git.work_tree
    tree = GuestTree(git.work_tree, unlock=True)
    stored = GuestTree(draft, unlock=True)
    added = _outermost([path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")])
    ignored = ignored_among(git, [path for path in added if tree.is_folder(path)])
    stored.make_folder("files")
    for path in [*added, *written]:
        if tree.exists(path):
            tree.move(path, stored, f"files/{path}")
    GuestTree(home.parent, unlock=True).move(home.name, stored, "home")
    lasting = [path for path in git_files if not _HISTORY.fullmatch(path)]
    if git_dir:
        guest_git = GuestTree(git_dir, unlock=True)
        for path in filter(guest_git.exists, lasting):
            guest_git.move(path, stored, f"git/{path}")
    had_special_files = _make_copyable(stored)
    files = GuestTree(draft / "files")
    sizes = {
        path: sum(1 for _ in files.walk(path)) for path in added if path in ignored or _ignores_itself(files, path)
    }
    large = sorted((path for path in sizes if sizes[path] >= _WORTH_AN_OVERLAY), key=lambda path: -sizes[path])
    manifest = Manifest(
        added=added,
        large_folders=large[:_MOST_OVERLAYS],
        changed=list(changed),
        written=dict(written),
        inputs=list(inputs),
        checked_out_at=checked_out_at,
        is_whole=is_whole and not had_special_files and len(lasting) == len(git_files),
        git_files=lasting,
    )
    write_atomically(draft / _MANIFEST, json.dumps(manifest.model_dump()).encode(), sync=False)
    return manifest


def _make_copyable(stored: GuestTree) -> bool:
    """Open up all that later runs must read, since they may not change it. Return whether anything was dropped."""
    dropped = False
    for entry in stored.walk():
        if entry.is_special:
            stored.remove(entry.path)
            dropped = True
        elif entry.is_file and not entry.stat.st_mode & stat.S_IRUSR:
            stored.grant(entry.path, stat.S_IRUSR)
    return dropped


def _outermost(paths: list[str]) -> list[str]:
    listed = set(paths)
    return [path for path in paths if listed.isdisjoint(parents_of(path))]


def _ignores_itself(files: GuestTree, folder: str) -> bool:
    """A virtual environment brings its own rule."""
    return (files.read(f"{folder}/.gitignore", 4096) or b"").split()[-1:] == [b"*"]
