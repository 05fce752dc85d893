"""Disk space that a run sets aside, so that it can still be saved and closed after a guest has filled the disk."""

import contextlib
import os
import sys
from pathlib import Path

from runner.units import MIB

RESERVE_SIZE = 32 * MIB


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def take(self) -> None:
        """A disk that cannot set space aside runs without."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError), self._path.open("ab") as stream:
                os.posix_fallocate(stream.fileno(), 0, RESERVE_SIZE)

    def release(self) -> bool:
        """Whether there was any left."""
        try:
            self._path.unlink()
        except FileNotFoundError:
            return False
        return True
