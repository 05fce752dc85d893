"""When root starts a guest: making it the owner of root's files while a command runs.

Docker cannot map one container's user to root, and a guest is never root. So its files change owner, and change back.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.models import Model
from runner.sandbox.container.options import GUEST_ID_UNDER_ROOT
from runner.sandbox.protocol import Spec

_UNCHANGED = -1


class ChownPlan(Model):
    roots: list[Path] = []
    apart: list[Path] = []
    """Places below the roots that the guest sees read-only, such as the user's own `.git`."""

    @classmethod
    def of(cls, spec: Spec) -> "ChownPlan":
        mounts = [spec.workspace, *spec.mounts]
        own = [mount for mount in mounts if spec.own_files and mount.source.is_relative_to(spec.own_files)]
        writable = [mount for mount in mounts if mount.writable]
        apart = [
            outer.source / os.path.relpath(inner.target, outer.target)
            for outer in writable
            for inner in mounts
            if inner.target.startswith(f"{outer.target}/")
        ]
        return cls(roots=list(dict.fromkeys(mount.source for mount in (*writable, *own))), apart=apart)

    def give_to_guest(self) -> None:
        for name, folder, status in self._entries():
            if status.st_uid == 0:
                with contextlib.suppress(OSError):  # the probe reports a workspace that stays closed to the guest
                    os.chown(name, GUEST_ID_UNDER_ROOT, _UNCHANGED, dir_fd=folder, follow_symlinks=False)

    def restore(self) -> None:
        """Only once the guest has stopped. The kernel clears the setuid bit of a file that changes owner."""
        for name, folder, status in self._entries():
            uid = 0 if status.st_uid == GUEST_ID_UNDER_ROOT else _UNCHANGED
            gid = 0 if status.st_gid == GUEST_ID_UNDER_ROOT else _UNCHANGED
            if 0 in (uid, gid):
                with contextlib.suppress(OSError):  # root can use the file either way
                    os.chown(name, uid, gid, dir_fd=folder, follow_symlinks=False)

    def _entries(self) -> Iterator[tuple[str, int | None, os.stat_result]]:
        """By descriptors, so that a folder which is swapped for a link on the way leads nowhere else."""
        for root in self.roots:
            with contextlib.suppress(OSError):
                if os.path.realpath(root) == str(root):
                    yield str(root), None, os.lstat(root)
                    yield from self._below(root)

    def _below(self, root: Path) -> Iterator[tuple[str, int, os.stat_result]]:
        apart = {str(place.relative_to(root)) for place in self.apart if place.is_relative_to(root)}
        for folder, entry in GuestTree(root).located(enter=lambda entry: entry.path not in apart):
            if entry.path not in apart:
                yield entry.name, folder, entry.stat
