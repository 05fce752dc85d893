"""A run is alive while its owner holds a lock. The kernel frees it on any death, and sleep or a new clock cannot.

These locks use flock directly, since they must be testable without a write and inheritable by a child.
"""

import fcntl
import os
from pathlib import Path

from runner.files import private_folder
from runner.process import wait_until


class HeldLock:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def take(cls, path: Path, timeout: float, *, shared: bool = False) -> "HeldLock | None":
        """Lock an existing file or folder. ``None`` if somebody else keeps it for ``timeout`` seconds."""
        descriptor = os.open(path, os.O_RDONLY)
        if wait_until(lambda: _try_lock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX), timeout):
            return cls(descriptor)
        os.close(descriptor)
        return None

    @classmethod
    def take_file(cls, path: Path, timeout: float) -> "HeldLock | None":
        """As `take`, for a file that exists only to be locked, and is made if need be."""
        private_folder(path.parent)
        path.touch()
        return cls.take(path, timeout)

    def release(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


def is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two onlookers do not mistake each other for the owner.
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
