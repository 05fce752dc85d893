"""Holding a guest to its limits: by cgroups where the host allows, and otherwise by the best that is left."""

import contextlib
import math
import os
import re
import resource
import time
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from runner.sandbox.bubblewrap.cgroups import Group, plan_groups
from runner.sandbox.bubblewrap.memory import unlinked_files, uses_more_than
from runner.sandbox.bubblewrap.pinning import least_used_cpus
from runner.sandbox.protocol import AppliedLimit, Limits
from runner.sandbox.systemd import Place

if TYPE_CHECKING:
    import psutil

_POLL_S = 0.2
_NAMES = ("memory", "processes", "cpus")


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
        self._cpus: set[int] = set()
        self._claims = contextlib.ExitStack()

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
            self._cpus = self._claims.enter_context(least_used_cpus(self._cpu_count()))
            os.sched_setaffinity(init, self._cpus)

    def release(self) -> None:
        """Once the command has ended, so that other guests may have its CPUs."""
        self._claims.close()

    def exceeded(self) -> bool:
        """Whether a polled limit is passed, so that the command must end."""
        polled = {name for name in _NAMES if self._mechanism(name).startswith("polled")}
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
        values = {name: getattr(self._limits, name) for name in _NAMES}
        if self._mechanism("cpus") == "polled affinity":
            values["cpus"] = self._cpu_count()
        return {name: AppliedLimit(value, value is not None, self._mechanism(name)) for name, value in values.items()}

    @property
    def not_enforced(self) -> list[str]:
        return ["memory_of_unseen_files"] if self._mechanism("memory") == "polled" else []

    def unlinked_bytes(self, devices: Collection[int]) -> int:
        """What the guest has deleted from these disks and keeps open, which no listing shows."""
        return sum(unlinked_files(self._descendants(), devices).values())

    def _mechanism(self, name: str) -> str:
        return "none" if name == "cpus" and not self._limits.cpus else _mechanism(name, self._groups)

    def _cpu_count(self) -> int:
        return min(math.ceil(self._limits.cpus or 1), len(os.sched_getaffinity(0)))

    def _descendants(self) -> "list[psutil.Process]":
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._init).children(recursive=True)
        return []

    def _poll(self, polled: set[str]) -> str | None:
        import psutil

        descendants = self._descendants()
        for process in descendants if "cpus" in polled else ():
            with contextlib.suppress(psutil.Error, OSError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, self._cpus)
        if "processes" in polled and len(descendants) > self._limits.processes:
            return "processes"
        if "memory" in polled and uses_more_than(self._limits.memory, self._init, descendants):
            return "memory"
        return None


def describe_mechanisms(limits: Limits) -> str:
    """What would hold each limit of a guest that started now."""
    every_limit = replace(limits, cpus=limits.cpus or 1)
    groups = plan_groups("guest", every_limit)
    mechanisms = {name: _mechanism(name, groups) for name in _NAMES}
    if len(set(mechanisms.values())) == 1:
        text = f"limits by {mechanisms['memory']}"
    else:
        text = ", ".join(f"{name}: {mechanism}" for name, mechanism in mechanisms.items())
    if any(group.scope for group in groups.values()):
        return f"{text}, in a systemd scope"
    return text if "memory" in groups else f"{text}; {_why_no_groups(Place.find())}"


def _why_no_groups(place: Place) -> str:
    if place.may_leave:
        return "cgroups need cgroup v2 and a systemd user manager with its bus (dbus-user-session)"
    if place.folder.suffix == ".service":
        return f"for cgroups, give {place.folder.name} Delegate=yes and DelegateSubgroup=main"
    return "no cgroup is delegated to the runner"


def _mechanism(name: str, groups: dict[str, Group]) -> str:
    if name in groups:
        return f"cgroup v{groups[name].version}"
    if name == "cpus":
        return "polled affinity"
    # Since Linux 5.14 this limit counts each user namespace apart. It never binds root.
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return "rlimit" if name == "processes" and os.getuid() and kernel >= (5, 14) else "polled"
