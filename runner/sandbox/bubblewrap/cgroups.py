"""Control groups, where the host lets this user make them."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from runner.process import wait_until
from runner.sandbox import this_process
from runner.sandbox.protocol import Limits
from runner.sandbox.systemd import CGROUPS, MEMBERSHIP, UNITS, Place, Scope, is_capped, own_scope

_CONTROLLERS = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
_PERIOD_US = 100_000


@dataclass(frozen=True)
class Group:
    folder: Path
    version: int
    scope: Scope | None = None
    """The runner's own, if the group is right below it."""

    def set(self, name: str, limits: Limits) -> None:
        """Make the group hold one of the limits."""
        self.folder.mkdir(exist_ok=True)
        quota = round((limits.cpus or 0) * _PERIOD_US)
        files: dict[str, object] = {
            ("memory", 1): {"memory.limit_in_bytes": limits.memory, "memory.memsw.limit_in_bytes": limits.memory},
            ("memory", 2): {"memory.max": limits.memory, "memory.swap.max": 0},
            ("cpus", 1): {"cpu.cfs_period_us": _PERIOD_US, "cpu.cfs_quota_us": quota},
            ("cpus", 2): {"cpu.max": f"{quota} {_PERIOD_US}"},
        }.get((name, self.version), {"pids.max": limits.processes})  # type: ignore[assignment]
        for file, value in files.items():
            # Kernels without swap accounting lack those files.
            if "sw" not in file or (self.folder / file).exists():
                (self.folder / file).write_text(str(value))

    def admit(self, pid: int) -> None:
        """Raises `OSError` unless the process is in the group afterwards."""
        if self._holds(pid):
            return
        try:
            (self.folder / "cgroup.procs").write_text(str(pid))
        except PermissionError:
            if not self.scope:
                raise
            self.scope.attach(pid, self.folder.name)
            if not self._holds(pid):  # the record will say that this group held the guest
                raise

    def _holds(self, pid: int) -> bool:
        return str(pid) in (self.folder / "cgroup.procs").read_text().split()

    def times_hit(self, name: str) -> int:
        memory_file = "memory.events" if self.version == 2 else "memory.oom_control"
        file, counter = (memory_file, "oom_kill") if name == "memory" else ("pids.events", "max")
        with contextlib.suppress(OSError):
            if match := re.search(rf"^{counter} (\d+)", (self.folder / file).read_text(), re.MULTILINE):
                return int(match[1])
        return 0


def plan_groups(name: str, limits: Limits, root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> dict[str, Group]:
    """For each limit that a cgroup could hold, the group to make. None of these is made yet."""
    place = Place.find(root, membership)
    wanted = {limit: controller for limit, controller in _CONTROLLERS.items() if getattr(limits, limit) is not None}
    groups = {}
    for limit, controller in wanted.items():
        if controller in place.groups and os.access(own := root / controller / place.groups[controller], os.W_OK):
            groups[limit] = Group(own / name, 1)
    if _words(root / "cgroup.controllers") and (group := _in_delegated_group(name, place)):
        enabled = _words(group.folder.parent / "cgroup.subtree_control")
        groups |= {limit: group for limit, controller in wanted.items() if controller in enabled}
    return groups


def _in_delegated_group(name: str, place: Place) -> Group | None:
    """A group anywhere else would be outside the limits of the runner's own unit, and systemd's to remove."""
    own = place.folder
    # Version 2 gives no controllers to the children of a group that holds processes, so ours is usually a sibling.
    may_use_parent = own != place.root and own.suffix not in UNITS and not is_capped(own)
    for folder in (own, own.parent) if may_use_parent else (own,):
        if _is_delegated(folder, place) and _enable_controllers(folder):
            return Group(folder / name, 2)
    if scope := own_scope(place):
        return Group(scope.folder / name, 2, scope) if _vacate(scope.folder) else None
    is_alone = _words(own / "cgroup.procs") == [str(os.getpid())]
    if is_alone and this_process.is_the_runners and _is_delegated(own, place) and _vacate(own):
        return Group(own / name, 2)
    return None


def _is_delegated(folder: Path, place: Place) -> bool:
    if folder.suffix == ".slice" or folder.name.startswith("user@") or not os.access(folder / "cgroup.procs", os.W_OK):
        return False
    if folder.suffix not in UNITS:
        return True
    # Root may write to any unit, and a user to any of their own. systemd marks those that it has given away.
    is_handed_over = os.geteuid() != 0 and place.user is None
    return is_handed_over or not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(folder))


def _enable_controllers(folder: Path) -> bool:
    """Whether the children of this group have any."""
    control = folder / "cgroup.subtree_control"
    available = set(_words(folder / "cgroup.controllers")) & set(_CONTROLLERS.values())
    if (missing := available - set(_words(control))) and not _words(folder / "cgroup.procs"):
        with contextlib.suppress(OSError):
            control.write_text(" ".join(f"+{controller}" for controller in missing))
    return bool(_words(control))


def _vacate(folder: Path) -> bool:
    """Move a group's processes to a child, so that its other children can have controllers."""
    leaf = Group(folder / "runner", 2)
    with contextlib.suppress(OSError):
        leaf.folder.mkdir(exist_ok=True)
        for pid in _words(folder / "cgroup.procs"):
            with contextlib.suppress(ProcessLookupError):
                leaf.admit(int(pid))
    return _enable_controllers(folder)


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def remove_group(folder: Path) -> bool:
    """The kernel refuses while a process is inside, so success also proves that none is."""

    def removed() -> bool:
        with contextlib.suppress(OSError):
            folder.rmdir()
        return not folder.exists()

    return wait_until(removed, 5)
