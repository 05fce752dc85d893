"""Where systemd has put this process, and a scope of the runner's own beside the user's other programs."""

import contextlib
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import RunnerError
from runner.process import capture

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

UNITS = (".service", ".scope")
"""The kinds of unit that hold processes."""

_ANSWER_S = 10
_CAPS = ("memory.max", "memory.high", "cpu.max")
# systemd removes a scope, with all its groups and their counters, as soon as it is empty. So a process stays in it,
# and reads a pipe that ends when this one does. It is an orphan, so a program that uses the library gains no child.
_KEEPER = "cat /proc/self/cgroup; exec 3<&0; cat <&3 >/dev/null 2>&1 &"


def groups_in(membership: str) -> dict[str, str]:
    """A process's group in each hierarchy, by controller. Version 2 has the empty name."""
    rows = (line.split(":", 2) for line in membership.splitlines())
    return {controller: path.lstrip("/") for _, names, path in rows for controller in names.split(",")}


def is_capped(folder: Path) -> bool:
    """Whether somebody has limited this group's memory or CPU. Every unit has a limit on processes."""
    return any(not (folder / name).read_text().startswith("max") for name in _CAPS if (folder / name).exists())


@dataclass(frozen=True)
class Place:
    """This process's place in the tree of units."""

    groups: dict[str, str]
    root: Path = CGROUPS

    @classmethod
    def find(cls, root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> "Place":
        try:
            return cls(groups_in(membership.read_text()), root)
        except OSError:
            return cls({}, root)

    @property
    def folder(self) -> Path:
        """Its group of version 2."""
        return self.root / self.groups.get("", "")

    @property
    def user(self) -> int | None:
        """Whose login it is part of. A system service is part of none."""
        match = re.match(r"user\.slice/user-(\d+)\.slice/", self._path)
        return int(match[1]) if match else None

    @property
    def unit(self) -> str:
        """The innermost one, if any."""
        return next((part for part in reversed(self._parts) if part.endswith(UNITS)), "")

    @property
    def is_in_session(self) -> bool:
        """As after ssh. A desktop's terminal is under the user's own service manager instead."""
        return self.user is not None and self._parts[2].startswith("session-")

    @property
    def may_leave(self) -> bool:
        """Whether a scope of the runner's would be under all the limits that this process is under."""
        if self.user is None or os.geteuid() not in (0, self.user):
            return False
        # A scope of root's is right below the user's slice, and anybody else's is below their service manager.
        shared = 2 if self.is_in_session or os.geteuid() == 0 else 3
        left = (self._parts[:depth] for depth in range(shared + 1, len(self._parts) + 1))
        return not any(is_capped(self.root.joinpath(*parts)) for parts in left)

    @property
    def _path(self) -> str:
        return self.groups.get("name=systemd") or self.groups.get("", "")

    @property
    def _parts(self) -> tuple[str, ...]:
        return PurePosixPath(self._path).parts


@dataclass(frozen=True)
class Scope:
    """A transient unit whose groups systemd leaves to the runner."""

    unit: str
    folder: Path
    keeper: int
    """The end of the pipe that keeps it."""

    def attach(self, pid: int, subgroup: str = "") -> None:
        """Have systemd move a process here. Nobody else may take one out of a login session, which is root's."""
        method = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
        arguments = ["AttachProcessesToUnit", "ssau", self.unit, f"/{subgroup}", "1", str(pid)]
        busctl(_manager(), "call", *method, *arguments)


def busctl(*arguments: str) -> str:
    """Raises `OSError`."""
    try:
        done = capture(["busctl", *arguments], timeout=_ANSWER_S, env=_environment())
    except RunnerError as error:
        raise TimeoutError(error.message) from None
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace")


class _OwnScope:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scope: Scope | None = None
        self._has_failed = False

    def __call__(self, place: Place) -> Scope | None:
        """One for the life of this process, which is not moved. ``None`` where systemd gives none."""
        with self._lock:
            if self._scope and not self._scope.folder.exists():  # somebody has stopped it
                os.close(self._scope.keeper)
                self._scope = None
            if not (self._scope or self._has_failed) and place.may_leave:
                self._scope = _start_scope(place)
                self._has_failed = self._scope is None
            return self._scope


own_scope = _OwnScope()


def _start_scope(place: Place) -> Scope | None:
    environment = _environment()
    # systemd-run does without the user's bus, but `Scope.attach` does not.
    if os.geteuid() and not Path(environment["XDG_RUNTIME_DIR"], "bus").exists():
        return None
    unit = f"sandboxed-{os.urandom(6).hex()}.scope"
    argv = ["systemd-run", _manager(), "--scope", "--quiet", "--collect", f"--unit={unit}"]
    argv += ["--description=Sandboxed", "--property=Delegate=yes", "--property=TasksMax=infinity"]
    if os.geteuid() == 0:
        argv.append(f"--slice=user-{place.user}.slice")
    read_end, keeper = os.pipe()
    with open(read_end, "rb") as pipe, contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        printed = subprocess.check_output(
            [*argv, "/bin/sh", "-c", _KEEPER],
            stdin=pipe,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd="/",
            start_new_session=True,
            timeout=_ANSWER_S,
        )
        kept = Place(groups_in(os.fsdecode(printed)), place.root)
        if kept.unit == unit:  # otherwise it is still in a group of somebody else's, whose processes must stay there
            return Scope(unit, kept.folder, keeper)
    os.close(keeper)
    return None


def _manager() -> str:
    return "--user" if os.geteuid() else "--system"


def _environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath), "XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}
