"""Letting a detached run outlive the login that started it, on a host where systemd would end it."""

import json
import os
import pwd
from pathlib import Path

from runner.sandbox.systemd import Place, busctl, own_scope

_LINGERING = Path("/var/lib/systemd/linger")
_CANCELS = "logging out can cancel this run"


def outlive_logout(place: Place) -> str | None:
    """Move this process if that helps. Return a warning if a logout would still end it."""
    if place.user is None:
        return None
    name = _name_of(place.user)
    # A session that is not killed lasts as long as its processes, and so outlives any scope of a user who has left.
    if place.is_in_session and not _is_killed_at_logout(name):
        return None
    has_moved = _move_to_own_scope(place)
    if has_moved and os.geteuid() == 0:
        return None
    # Lingering keeps the user's services. It does not keep a session, or a terminal that ends with its desktop.
    if not has_moved and not place.unit.endswith(".service"):
        return f"{_CANCELS}, since it has no systemd scope of its own; stay logged in, or start it from a service"
    if (_LINGERING / name).exists():
        return None
    return f"{_CANCELS}; to prevent that, for this run too: loginctl enable-linger"


def kills_processes_of(name: str, by_default: bool, only: list[str], excluded: list[str]) -> bool:
    """logind's rule, from `KillUserProcesses`, `KillOnlyUsers` and `KillExcludeUsers`."""
    if name in (excluded or ["root"]):
        return False
    return name in only if only else by_default


def _is_killed_at_logout(name: str) -> bool:
    logind = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
    properties = ["KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"]
    try:
        answers = busctl("--system", "--json=short", "get-property", *logind, *properties)
    except OSError:
        return False  # as on most hosts
    return kills_processes_of(name, *(json.loads(line)["data"] for line in answers.splitlines()))


def _move_to_own_scope(place: Place) -> bool:
    if not (scope := own_scope(place)):
        return False
    try:
        scope.attach(os.getpid())
    except OSError:
        return False
    return True


def _name_of(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return str(user)
