"""Holding any guest to a disk limit by polling its writable folders, since no back end has quotas for host folders."""

import os
import stat
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from runner.guest_tree import Entry, GuestTree
from runner.sandbox.protocol import AppliedLimit, BackendInfo, Command, InForce, Presence, Result, Sandbox, Spec

LEAST_COST = 4096
"""What each entry counts at least, so that empty files cannot use up the disk's inodes."""
_NAME_COST = 256
_POLL_S = 0.1
_LONGEST_PATH = 16 * 1024
"""Deeper folders count as closed, since a chain without end would hold a poll up, and the host's deadline with it."""

Unlinked = Callable[[Collection[int]], int]
"""Bytes in the files on these devices that a guest has deleted and keeps open."""


def with_common_limits(sandbox: Sandbox, info: BackendInfo, spec: Spec, unlinked: Unlinked | None = None) -> Sandbox:
    """The sandbox, with the limits that are the same for every back end."""
    return _CommonLimits(sandbox, info, spec, unlinked) if spec.limits.disk or info.not_enforced else sandbox


class _CommonLimits:
    def __init__(self, sandbox: Sandbox, info: BackendInfo, spec: Spec, unlinked: Unlinked | None) -> None:
        self._sandbox = sandbox
        self._limit = spec.limits.disk
        self._not_enforced = list(info.not_enforced)
        self._meter = _Meter(spec, self._limit, unlinked) if self._limit else None
        if self._limit and not unlinked:
            self._not_enforced.append("disk_of_deleted_files")

    def run(self, command: Command) -> Result:
        if not (meter := self._meter):
            return self._sandbox.run(command)
        next_poll = time.monotonic() + _POLL_S
        is_over = False

        def should_stop() -> bool:
            nonlocal next_poll, is_over
            if not is_over and (began := time.monotonic()) >= next_poll:
                is_over = meter.is_over(running=True)
                # Polling takes at most a fifth of one CPU, however many files there are.
                next_poll = time.monotonic() + max(_POLL_S, 4 * (time.monotonic() - began))
            return command.should_stop() or is_over

        result = self._sandbox.run(replace(command, should_stop=should_stop))
        if is_over and result.ending == "stopped":
            return Result("exited", 137, result.duration_s, "disk")
        is_over = is_over or meter.is_over(running=False)
        return replace(result, limit_hit=result.limit_hit or "disk") if is_over else result

    def in_force(self) -> InForce:
        inner = self._sandbox.in_force()
        applied_limits = (
            {**inner.applied_limits, "disk": AppliedLimit(self._limit, True, "polled")}
            if self._limit
            else inner.applied_limits
        )
        return replace(
            inner,
            applied_limits=applied_limits,
            not_enforced=list(dict.fromkeys([*inner.not_enforced, *self._not_enforced])),
        )

    def put_secret(self, path: str, data: bytes) -> None:
        self._sandbox.put_secret(path, data)

    def presence(self) -> Presence:
        return self._sandbox.presence()

    def stop(self) -> Presence:
        return self._sandbox.stop()

    def remove(self) -> Presence:
        return self._sandbox.remove()


class _Meter:
    """Counts what has been added since the sandbox was made: a large repository does not use the limit up."""

    def __init__(self, spec: Spec, limit: int, unlinked: Unlinked | None) -> None:
        writable = [mount for mount in (spec.workspace, *spec.mounts) if mount.writable]
        self._folders = [mount.scratch / "upper" if mount.scratch else mount.source for mount in writable]
        self._disks = {root.stat().st_dev: root for root in (mount.scratch or mount.source for mount in writable)}
        self._limit = limit
        self._unlinked = unlinked
        self._free_before = self._free()
        self._before, self._hidden_before = self._measure(None)

    def is_over(self, *, running: bool) -> bool:
        used, hidden = self._measure(self._before + self._limit)
        added = used - self._before + (self._unlinked(self._disks) if running and self._unlinked else 0)
        # What cannot be listed shows only in the disk's free space, which other programs change too.
        if hidden > self._hidden_before:
            added = max(added, self._free_before - self._free())
        return added >= self._limit

    def _free(self) -> int:
        return sum(found.f_bfree * found.f_frsize for found in map(os.statvfs, self._disks.values()))

    def _measure(self, enough: int | None) -> tuple[int, int]:
        """Bytes, and the number of places that could not be looked into."""
        used = 0
        linked = set[tuple[int, int]]()
        hidden = sum(os.path.lexists(root) and not os.access(root, os.R_OK | os.X_OK) for root in self._folders)
        # Nothing is unlocked, since the guest may be running, and its modes are its own.
        for entry in (entry for folder in self._folders for entry in GuestTree(folder).walk(enter=_is_shallow)):
            status = entry.stat
            if entry.is_folder and (_is_closed(entry) or not _is_shallow(entry)):
                hidden += 1
            identity = (status.st_dev, status.st_ino)
            used += _NAME_COST if identity in linked else max(status.st_blocks * 512, LEAST_COST)
            if status.st_nlink > 1:
                linked.add(identity)
            if enough and used >= enough:
                break
        return used, hidden


def _is_shallow(folder: Entry) -> bool:
    return len(folder.path) < _LONGEST_PATH


def _is_closed(folder: Entry) -> bool:
    user = os.geteuid()
    listable = stat.S_IRUSR | stat.S_IXUSR if folder.stat.st_uid == user else stat.S_IROTH | stat.S_IXOTH
    return user != 0 and folder.stat.st_mode & listable != listable
