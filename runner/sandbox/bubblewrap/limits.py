"""Holding a guest to its limits: by cgroups where the host allows, and otherwise by the best that is left."""

import contextlib
import math
import os
import re
import resource
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from runner.sandbox.bubblewrap.cgroups import Group
from runner.sandbox.protocol import AppliedLimit, Limits

if TYPE_CHECKING:
    import psutil

_POLL_S = 0.2
_IN_MEMORY = ("tmp", "var/tmp", "dev")


class Limiter:
    def __init__(self, limits: Limits, groups: dict[str, Group]) -> None:
        self._limits = limits
        self._groups: dict[str, Group] = {}
        for name, group in groups.items():
            with contextlib.suppress(OSError):
                group.set(name, limits)
                self._groups[name] = group
        self._init = 0
        self._next_poll = 0.0
        self._hits_before: dict[str, int] = {}
        self._polled_hit: str | None = None

    def join_prefix(self) -> list[str]:
        """Words to put before a command, with which it joins the groups of version 1 by itself.

        Moving another process makes the kernel wait about 10 ms, and a thread that moves itself does not.
        """
        files = sorted({str(group.folder / "tasks") for group in self._groups.values() if group.version == 1})
        join = 'while [ "$1" != -- ]; do echo 0 2>/dev/null >>"$1"; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", join, "sh", *files, "--"] if files else []

    def admit(self, init: int) -> None:
        """Put a guest's first process under the limits, before it starts any other."""
        self._init = init
        self._polled_hit = None
        self._next_poll = time.monotonic() + _POLL_S
        for group in set(self._groups.values()):
            try:
                group.admit(init)
            except OSError:
                self._groups = {name: other for name, other in self._groups.items() if other != group}
        self._hits_before = {name: group.times_hit(name) for name, group in self._groups.items() if name != "cpus"}
        if self._mechanism("processes") == "rlimit":
            ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            most = self._limits.processes if ceiling < 0 else min(ceiling, self._limits.processes)
            resource.prlimit(init, resource.RLIMIT_NPROC, (most, most))
        if self._mechanism("cpus") == "polled affinity":
            os.sched_setaffinity(init, self._cpu_set())

    def exceeded(self) -> bool:
        """Whether a polled limit is passed, so that the command must end."""
        polled = {name for name in ("memory", "processes", "cpus") if self._mechanism(name).startswith("polled")}
        if polled and time.monotonic() >= self._next_poll:
            began = time.monotonic()
            self._polled_hit = self._poll(polled)
            # Polling takes at most a tenth of one CPU, however many processes the host has.
            self._next_poll = time.monotonic() + max(_POLL_S, 10 * (time.monotonic() - began))
        return self._polled_hit is not None

    def hit(self) -> str | None:
        counted = (name for name, before in self._hits_before.items() if self._groups[name].times_hit(name) > before)
        return self._polled_hit or next(counted, None)

    def in_force(self) -> dict[str, AppliedLimit]:
        values = {name: getattr(self._limits, name) for name in ("memory", "processes", "cpus")}
        if self._mechanism("cpus") == "polled affinity":
            values["cpus"] = len(self._cpu_set())
        return {name: AppliedLimit(value, value is not None, self._mechanism(name)) for name, value in values.items()}

    def unlinked_bytes(self, devices: Collection[int]) -> int:
        """What the guest has deleted from these disks and keeps open, which no listing shows."""
        sizes = {}
        for process in self._descendants():
            with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
                for descriptor in descriptors:
                    with contextlib.suppress(OSError):
                        if (file := descriptor.stat()).st_nlink == 0 and file.st_dev in devices:
                            sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
        return sum(sizes.values())

    def _mechanism(self, name: str) -> str:
        if name in self._groups:
            return f"cgroup v{self._groups[name].version}"
        if name == "cpus":
            return "polled affinity" if self._limits.cpus else "none"
        # Since Linux 5.14 this limit counts each user namespace apart. It never binds root.
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        return "rlimit" if name == "processes" and os.getuid() and kernel >= (5, 14) else "polled"

    def _cpu_set(self) -> set[int]:
        return set(sorted(os.sched_getaffinity(0))[: math.ceil(self._limits.cpus or 1)])

    def _descendants(self) -> "list[psutil.Process]":
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._init).children(recursive=True)
        return []

    def _poll(self, polled: set[str]) -> str | None:
        import psutil

        resident = 0
        descendants = self._descendants()
        for folder in _IN_MEMORY:  # files there take memory that belongs to no process
            with contextlib.suppress(OSError):
                found = os.statvfs(f"/proc/{self._init}/root/{folder}")
                resident += (found.f_blocks - found.f_bfree) * found.f_frsize
        for process in descendants:
            with contextlib.suppress(psutil.Error, OSError):
                resident += process.memory_info().rss
                for thread in process.threads() if "cpus" in polled else ():
                    os.sched_setaffinity(thread.id, self._cpu_set())
        if "processes" in polled and len(descendants) > self._limits.processes:
            return "processes"
        if "memory" not in polled or resident <= self._limits.memory:
            return None
        # Resident sizes count shared pages once for each process. The exact figure is slow, so it comes second.
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                usage = process.memory_full_info()
                resident -= usage.rss - usage.pss
        return "memory" if resident > self._limits.memory else None
