"""Git LFS content that the user has fetched: put in a guest's files, and known again when they are saved.

Neither git-lfs nor any filter of the user's runs for it, and nothing is downloaded.
"""

import hashlib
import io
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from runner.files import private_folder, remove_tree
from runner.guest_tree import Entry, GuestTree
from runner.workspace.git import Git
from runner.workspace.saving.fsck import TreeEntry, index_info
from runner.workspace.source import Source

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\r?\n"
)
_LONGEST_POINTER = 200
_RACY_NS = 2 * 10**9


class Pointer(NamedTuple):
    oid: str
    size: int

    @property
    def path(self) -> str:
        """Of the content, in a store."""
        return f"{self.oid[:2]}/{self.oid[2:4]}/{self.oid}"

    def is_blob(self, blob_id: str) -> bool:
        text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {self.size}\n"
        algorithm = "sha256" if len(blob_id) == 64 else "sha1"
        return hashlib.new(algorithm, f"blob {len(text)}\0{text}".encode()).hexdigest() == blob_id


@dataclass(frozen=True)
class LfsStore:
    folder: Path

    @classmethod
    def of(cls, source: Source) -> "LfsStore | None":
        if source.kind != "worktree" or not source.git_dir:
            return None
        folder = source.git_dir / source.lfs_storage / "objects"
        return cls(folder.resolve()) if folder.is_dir() else None

    def has(self, pointer: Pointer) -> bool:
        entry = GuestTree(self.folder).entry(pointer.path)
        return entry is not None and entry.is_file and entry.stat.st_size == pointer.size

    def copy(self, pointer: Pointer, destination: GuestTree, path: str) -> None:
        GuestTree(self.folder).copy(pointer.path, destination, path)

    def fillable(self, git: Git) -> dict[str, Pointer]:
        """The pointers in a new checkout whose content is here."""
        assert git.work_tree
        files = GuestTree(git.work_tree)
        found = {}
        for path, entry in _lfs_entries(git).items():
            if match := _POINTER.fullmatch(files.read(path, _LONGEST_POINTER) or b""):
                pointer = _pointer(match)
                if pointer.is_blob(entry.id) and self.has(pointer):
                    found[path] = pointer
        return found

    def fill(self, git: Git) -> set[Pointer]:
        """In a new checkout, put content in the place of pointers, with an index that calls those files unchanged."""
        assert git.work_tree and git.index
        pointers = self.fillable(git)
        if not pointers:
            return set()
        files = GuestTree(git.work_tree)
        aside = GuestTree(private_folder(git.index.with_name("lfs-pointers")))
        for path, pointer in pointers.items():
            before = (files.root / path).stat()
            files.move(path, aside, path)
            self.copy(pointer, files, path)
            (files.root / path).chmod(stat.S_IMODE(before.st_mode))
            # Git reads a file again and again if it is as young as the index.
            os.utime(files.root / path, ns=(before.st_mtime_ns - _RACY_NS,) * 2)
        forget_file_times(git)
        # Git notes a file's size and time only once a filter has turned the file into what the index holds.
        cleaning = git.with_config({"filter.lfs.clean": 'cat "$RUNNER_LFS_POINTERS"/%f'})
        refresh = ("update-index", "-q", "--ignore-submodules", "--refresh")
        cleaning.with_env({"RUNNER_LFS_POINTERS": str(aside.root)}).run(*refresh)
        remove_tree(aside.root)
        return set(pointers.values())

    def unchanged(self, git: Git, candidates: Mapping[str, Entry]) -> dict[str, TreeEntry]:
        """The files that hold just what their pointers in the index name, with the entries that they need there."""
        assert git.work_tree
        found = {}
        for path, indexed in _lfs_entries(git).items():
            file = candidates.get(path)
            pointer = _pointer_to(GuestTree(git.work_tree), file) if file else None
            if file and pointer and pointer.is_blob(indexed.id) and self.has(pointer):
                found[path] = TreeEntry("100755" if file.stat.st_mode & stat.S_IXUSR else "100644", indexed.id)
        return found

    def missing_from(self, git: Git, commit: str) -> list[str]:
        """The ids of what the commit points to and this store lacks."""
        small = ("--objects", "--no-object-names", "--missing=allow-any", f"--filter=blob:limit={_LONGEST_POINTER}")
        blobs = git.run("cat-file", "--batch", "--buffer", stdin=git.run("rev-list", *small, f"{commit}^{{tree}}"))
        return sorted(pointer.oid for pointer in map(_pointer, _POINTER.finditer(blobs)) if not self.has(pointer))


def is_pointer(files: GuestTree, path: str) -> bool:
    return bool(_POINTER.fullmatch(files.read(path, _LONGEST_POINTER) or b""))


def forget_file_times(git: Git) -> None:
    """Have git take no LFS file for unchanged, so that a checkout writes their pointers again."""
    assert git.work_tree
    files = GuestTree(git.work_tree)
    if present := {path: entry for path, entry in _lfs_entries(git).items() if files.is_file(path)}:
        git.run("update-index", "-z", "--index-info", stdin=index_info(present))


def _lfs_entries(git: Git) -> dict[str, TreeEntry]:
    rows = (row.partition("\t") for row in git.fields("ls-files", "--stage", "-z", "--", ":(attr:filter=lfs)"))
    return {path: TreeEntry(*details.split()[:2]) for details, _, path in rows if details.startswith("100")}


def _pointer(match: re.Match[bytes]) -> Pointer:
    return Pointer(match[1].decode(), int(match[2]))


def _pointer_to(files: GuestTree, file: Entry) -> Pointer | None:
    try:
        with files.open(file.path) as stream:
            digest = hashlib.file_digest(cast(io.BufferedReader, stream), "sha256")
            return Pointer(digest.hexdigest(), file.stat.st_size)
    except OSError:
        return None
