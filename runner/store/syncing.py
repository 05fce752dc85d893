"""Getting a run's files onto the disk, and sparing the large copies that it will soon throw away.

Syncing a whole file system writes those too, and removing files that have been written costs many times more.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from runner.files import sync_disks, sync_folder
from runner.guest_tree import Entry, GuestTree

# Beyond this, one call for the whole file system is quicker.
_MOST_FILES = 300
# File times come from a coarser clock than the one that we read.
_CLOCK_SLACK_S = 0.05
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR


class Syncer:
    def __init__(self, disks: Iterable[Path]) -> None:
        """``disks`` are folders, one on each file system that the run writes to."""
        self._disks = list(disks)
        self._synced_at: float | None = None
        self._clock_offset = 0.0

    def sync_all(self) -> None:
        began = time.time()
        sync_disks(*self._disks)
        self._synced_at = began
        self._clock_offset = _clock_offset()

    def sync_changes(self, folders: Iterable[Path], *, enter: Callable[[Entry], bool]) -> None:
        """What has changed in these folders since `sync_all`. Where that cannot be told, everything."""
        was_clock_set = abs(_clock_offset() - self._clock_offset) > _CLOCK_SLACK_S / 2
        if self._synced_at is None or was_clock_set:
            return self.sync_all()
        since = self._synced_at - _CLOCK_SLACK_S
        try:
            for folder in filter(os.path.isdir, folders):
                if not _sync_changed(GuestTree(folder.resolve()), since, enter):
                    return self.sync_all()
        except OSError:  # such as a file that a guest has closed to us
            return self.sync_all()
        return None


def _sync_changed(tree: GuestTree, since: float, enter: Callable[[Entry], bool]) -> bool:
    """Whether it could be done. No guest can set a file's change time."""
    changed = []
    for entry in tree.walk(enter=enter):
        if entry.is_folder and entry.stat.st_mode & _LISTABLE != _LISTABLE and enter(entry):
            return False
        if entry.stat.st_ctime >= since and (entry.is_file or entry.is_folder):
            changed.append(entry.path)
        if len(changed) > _MOST_FILES:
            return False
    for path in changed:
        tree.sync(path)
    sync_folder(tree.root)
    return True


def _clock_offset() -> float:
    return time.time() - time.monotonic()
