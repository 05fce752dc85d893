"""Control groups, where the host lets this user make them."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from runner.process import wait_until
from runner.sandbox.protocol import Limits

_CONTROLLERS = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
_PERIOD_US = 100_000


@dataclass(frozen=True)
class Group:
    folder: Path
    version: int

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
        members = self.folder / "cgroup.procs"
        if str(pid) not in members.read_text().split():
            members.write_text(str(pid))

    def times_hit(self, name: str) -> int:
        memory_file = "memory.events" if self.version == 2 else "memory.oom_control"
        file, counter = (memory_file, "oom_kill") if name == "memory" else ("pids.events", "max")
        with contextlib.suppress(OSError):
            if match := re.search(rf"^{counter} (\d+)", (self.folder / file).read_text(), re.MULTILINE):
                return int(match[1])
        return 0


def plan_groups(
    name: str, limits: Limits, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> dict[str, Group]:
    """For each limit that a cgroup could hold, the group to make. Nothing is made yet."""
    try:
        rows = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except OSError:
        return {}
    own = {controller: path.lstrip("/") for _, names, path in rows for controller in names.split(",")}
    groups = {}
    for limit, controller in _CONTROLLERS.items():
        if getattr(limits, limit) is None:
            continue
        if controller in own:
            if os.access(root / controller / own[controller], os.W_OK):
                groups[limit] = Group(root / controller / own[controller] / name, 1)
        elif (parent := _delegated_parent(root, own.get("", ""))) and controller in _delegated(parent):
            groups[limit] = Group(parent / name, 2)
    return groups


def _delegated_parent(root: Path, own: str) -> Path | None:
    # Version 2 gives no controllers to children of a group that holds processes, so ours is usually a sibling.
    for folder in (root / own, (root / own).parent):
        with contextlib.suppress(OSError):
            usable = folder.is_relative_to(root) and os.access(folder / "cgroup.procs", os.W_OK)
            if usable and _delegated(folder):
                return folder
    return None


def _delegated(folder: Path) -> list[str]:
    return (folder / "cgroup.subtree_control").read_text().split()


def remove_group(folder: Path) -> bool:
    """The kernel refuses while a process is inside, so success also proves that none is."""

    def removed() -> bool:
        with contextlib.suppress(OSError):
            folder.rmdir()
        return not folder.exists()

    return wait_until(removed, 5)
