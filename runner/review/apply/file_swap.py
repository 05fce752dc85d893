"""Changing the checkout's files by renames alone, so that each is whole and going back needs no disk space.

Nothing is ever written over. An old file is moved aside and compared afterwards, and a new one takes only a free name.
So an edit that the user saves at any moment is either still in its place, or aside with a fingerprint that shows it.
"""

import contextlib
import errno
import hashlib
import io
import itertools
import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import cast

from runner.errors import Refusal
from runner.guest_tree import GuestTree
from runner.review.apply.journal import ApplyJournal
from runner.text import one_line

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def fingerprint(tree: GuestTree, path: str) -> str | None:
    """``None`` where there is neither a file nor a link."""
    entry = tree.entry(path)
    if entry and entry.is_link:
        return f"link {tree.read_link(path)}"
    if not (entry and entry.is_file):
        return None
    with tree.open(path) as stream:
        digest = hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()
    return f"{entry.stat.st_mode & stat.S_IXUSR:o} {digest}"


def fingerprints(tree: GuestTree, paths: Iterable[str]) -> dict[str, str]:
    return {path: found for path in paths if (found := fingerprint(tree, path))}


def folders_above(paths: Iterable[str]) -> list[str]:
    """Each comes before its parent."""
    return sorted({str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}, reverse=True)


def rename_to_free_name(source: Path, target: Path) -> None:
    """Raise `FileExistsError` rather than replace anything."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        source.rename(target)
    else:
        source.unlink()


class FileSwap:
    def __init__(self, journal: ApplyJournal) -> None:
        self._state = journal.state
        self._staging = journal.staging
        self.checkout = GuestTree(journal.repository.root)
        self.new = GuestTree(self._staging / "new")
        self._old = GuestTree(self._staging / "old")

    def make_folders(self) -> None:
        self.new.root.mkdir(parents=True)
        self._old.root.mkdir()
        (self._staging / ".gitignore").write_text("*\n")

    def swap_in(self) -> None:
        for path, expected in self._state.old_files.items():
            try:
                self.checkout.move(path, self._old, _aside(path))
            except FileNotFoundError:
                raise _edited_meanwhile(path) from None
            if fingerprint(self._old, _aside(path)) != expected:
                raise _edited_meanwhile(path)
        for path in self._state.new_files:
            if not self._put(self.new.root / path, path):
                raise _edited_meanwhile(path)

    def undo(self, committed: Collection[str]) -> list[str]:
        """Return the paths that stay, since the user has changed or ``committed`` them. It can be repeated."""
        if not self._staging.exists():  # `git clean` has taken it
            self.make_folders()
        placed = {path for path in self._state.new_files if self._was_placed(path)}
        left = {path for path in placed if path in committed or not self._withdraw(path)}
        self.remove_empty(self._state.new_folders)
        for path in self._state.old_files:
            if self._old.exists(_aside(path)):
                if path in left or path in committed or not self._put(self._old.root / _aside(path), path):
                    left.add(path)
            elif not self.checkout.exists(path):
                left.add(path)
        for folder in set(self._state.old_folders) - left:
            with contextlib.suppress(NotADirectoryError):
                self.checkout.make_folder(folder)
        return sorted(path for path in left if fingerprint(self.checkout, path) != self._state.old_files.get(path))

    def rescue_edits(self) -> list[str]:
        """Bring back what the user wrote to a file as it was being moved. Return where each such file now is."""
        waiting = [(self._old, _aside(path), path, expected) for path, expected in self._state.old_files.items()]
        waiting += [(self.new, path, path, expected) for path, expected in self._state.new_files.items()]
        rescued = []
        for tree, name, path, expected in waiting:
            if tree.exists(name) and fingerprint(tree, name) != expected:
                spare = (f"{PurePosixPath(path).name[:50]}.yours-{number}" for number in itertools.count(1))
                places = itertools.chain([path, f"{path}.yours"], spare)
                rescued.append(next(place for place in places if self._put(tree.root / name, place)))
        return rescued

    def remove_empty(self, folders: Iterable[str]) -> None:
        for folder in folders:
            if self.checkout.is_folder(folder):
                with contextlib.suppress(OSError):  # it holds something
                    (self.checkout.root / folder).rmdir()

    def _was_placed(self, path: str) -> bool:
        if is_one_file(self.new.root / path, self.checkout.root / path):
            self.new.remove(path)
        return not self.new.exists(path)

    def _withdraw(self, path: str) -> bool:
        if fingerprint(self.checkout, path) != self._state.new_files[path]:
            return False
        self.checkout.move(path, self.new, path)
        if fingerprint(self.new, path) == self._state.new_files[path]:
            return True
        self._put(self.new.root / path, path)
        return False

    def _put(self, source: Path, path: str) -> bool:
        """False where something is in the way. Empty folders give way, as they do for git."""
        target = self.checkout.root / path
        try:
            self.checkout.make_folder(os.path.dirname(path))
            if self.checkout.is_folder(path):
                self.remove_empty([*reversed([entry.path for entry in self.checkout.walk(path)]), path])
            rename_to_free_name(source, target)
        except (FileExistsError, NotADirectoryError):
            if not is_one_file(source, target):
                return False
            source.unlink()
        return True


def is_one_file(one: Path, other: Path) -> bool:
    """As after a rename that was cut short between its two halves."""
    try:
        return os.path.samestat(one.lstat(), other.lstat())
    except OSError:
        return False


def _aside(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _edited_meanwhile(path: str) -> Refusal:
    message = f"{one_line(path)} was changed while the result was being applied"
    return Refusal("uncommitted_changes", message, "commit it, or stash it, and apply again")
