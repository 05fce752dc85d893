"""Entries of the cache, `cache/KIND/NAME`.

Each appears whole. Unless it is trash, it never changes, and is locked while a run uses it.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from runner.files import private_folder, remove_tree, sync_disks, sync_folder
from runner.store.liveness import HeldLock


def key_of(git_dir: Path | None) -> str:
    """How the names of a repository's entries begin."""
    return hashlib.sha256(os.fsencode(str(git_dir))).hexdigest()[:12]


class CacheEntries:
    """One repository's entries of one kind. What it holds is let go with ``held``."""

    def __init__(self, folder: Path, repository: str, held: contextlib.ExitStack) -> None:
        self._folder = folder
        self._repository = repository
        self._held = held

    def named(self, prefix: str = "") -> list[Path]:
        return sorted(self._folder.glob(f"{self._repository}-{prefix}*"))

    def hold(self, entry: Path) -> bool:
        """Keep `clean` away from it, and mark it as lately used. False if it is gone, or on its way."""
        with contextlib.suppress(FileNotFoundError):
            if lock := HeldLock.take(entry, 0, shared=True):
                self._held.callback(lock.release)
                os.utime(entry)  # by its name, which it loses before it is emptied
                return True
        return False

    def publish(self, draft: Path, name: str) -> Path:
        """``draft`` becomes an entry, which is held. No later entry may have the same name."""
        self.hold(draft)
        sync_disks(draft)
        entry = self.put(draft, name)
        sync_folder(self._folder)
        return entry

    def put(self, folder: Path, name: str) -> Path:
        """For what need not be whole after a power cut."""
        return folder.rename(private_folder(self._folder) / f"{self._repository}-{name}")

    def least_lately_used(self, *, apart_from: int) -> list[Path]:
        used = {}
        for entry in self.named():
            with contextlib.suppress(FileNotFoundError):
                used[entry] = entry.stat().st_mtime_ns
        return sorted(used, key=used.__getitem__, reverse=True)[apart_from:]

    def take(self, entry: Path, to: Path) -> bool:
        """Move it out of the cache, unless it is in use or gone. ``to`` is free, and is swept up after a kill."""
        with contextlib.suppress(FileNotFoundError):
            if lock := HeldLock.take(entry, 0):
                with contextlib.ExitStack() as stack:
                    stack.callback(lock.release)
                    entry.rename(to)
                sync_folder(self._folder)  # or a power cut could bring the name back, over other files
                return True
        return False

    def remove_if_unused(self, entry: Path, trash: Path) -> None:
        if self.take(entry, trash):
            remove_tree(trash)
