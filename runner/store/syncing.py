"""Getting a run's files onto the disk, and sparing the large copies that it will soon throw away.

Syncing a whole file system writes those too, and removing files that have been written costs many times more.
"""

import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from runner.files import sync_disks, sync_folder
from runner.guest_tree import Entry, GuestTree, changed_since

# Beyond this, one call for the whole file system is quicker.
_MOST_FILES = 300
_CLOCK_DRIFT_S = 0.005
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR


@dataclass(frozen=True)
class _Moment:
    """A time as one file system stamps it. Its clock may be coarser than ours, or another machine's."""

    device: int
    stamp_ns: int
    clock_offset: float

    @classmethod
    def now_in(cls, folder: Path) -> "_Moment":
        offset = _clock_offset()
        with tempfile.TemporaryFile(dir=folder) as probe:
            details = os.fstat(probe.fileno())
        return cls(details.st_dev, details.st_ctime_ns, offset)

    def holds_for(self, folder: Path) -> bool:
        was_clock_set = abs(_clock_offset() - self.clock_offset) > _CLOCK_DRIFT_S
        return folder.stat().st_dev == self.device and not was_clock_set


class Syncer:
    def __init__(self, own_folder: Path, others: Iterable[Path] = ()) -> None:
        """Together, the folders cover each file system that the run writes to."""
        self.are_copies_synced = False
        self._own_folder = own_folder
        self._disks = [own_folder, *others]
        self._synced_at: _Moment | None = None
        self._folders_synced_at: dict[Path, _Moment] = {}

    def sync_all(self) -> None:
        try:
            began = _Moment.now_in(self._own_folder)
        except OSError:  # the disk is full, or the run's folder is gone
            began = None
        sync_disks(*self._disks)
        self._synced_at = began
        self._folders_synced_at = {}

    def sync_copies(self) -> None:
        """From the thread that has made them, so that the run's last steps need not wait for the disk."""
        sync_disks(self._own_folder)
        self.are_copies_synced = True

    def sync_changes(self, folders: Iterable[Path], *, enter: Callable[[Entry], bool]) -> None:
        """What has changed in these folders since they were last synced. Where that cannot be told, everything.

        A folder must come with the same ``enter`` each time.
        """
        try:
            is_done = all(self._sync_changed(folder, enter) for folder in filter(os.path.isdir, folders))
        except OSError:  # such as a file that a guest has closed to us
            is_done = False
        if not is_done:
            self.sync_all()

    def _sync_changed(self, folder: Path, enter: Callable[[Entry], bool]) -> bool:
        """Whether it could be done."""
        since = self._folders_synced_at.get(folder, self._synced_at)
        if not since or not since.holds_for(folder):
            return False
        began = _Moment.now_in(self._own_folder)
        tree = GuestTree(folder.resolve())
        changed = []
        for entry in tree.walk(enter=enter, only=changed_since(since.stamp_ns)):
            if entry.is_folder and entry.stat.st_mode & _LISTABLE != _LISTABLE and enter(entry):
                return False
            if entry.stat.st_ctime_ns >= since.stamp_ns and (entry.is_file or entry.is_folder):
                changed.append(entry.path)
            if len(changed) > _MOST_FILES:
                return False
        for path in changed:
            tree.sync(path)
        sync_folder(tree.root)
        self._folders_synced_at[folder] = began
        return True


def _clock_offset() -> float:
    return time.time() - time.monotonic()
