"""Telling the user when a command has failed for want of a path or a program that this machine has."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.pipeline.context import Context
from runner.pipeline.guests.missing import complaints
from runner.pipeline.guests.missing.mentions import Mentions, programs_of
from runner.pipeline.guests.missing.private import is_private
from runner.pipeline.guests.sandboxes import Guest
from runner.preflight.own_commit import is_users_own
from runner.sandbox.mounts import beside_workspace
from runner.sandbox.protocol import GUEST_HOME, Mount
from runner.store.logs import tail_of
from runner.store.places import lies_in
from runner.text import one_line, storable
from runner.units import KIB
from runner.workspace.git import Git, GitError

_SEARCHED_OUTPUT = 256 * KIB
_MOST_TRIED = 5
_OF_THE_IMAGE = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr")


def what_it_lacked(context: Context, guest: Guest, command: str, log: str, cwd: str) -> str | None:
    """For a command that has failed: what it did not find, and how to give it that."""
    output = tail_of(context.log(log), _SEARCHED_OUTPUT)
    mounts = guest.started.sandbox.in_force().mounts
    return _lacked_path(context, guest, mounts, command, output, cwd) or _lacked_program(context, mounts, output)


def _lacked_path(
    context: Context, guest: Guest, mounts: Sequence[Mount], command: str, output: str, cwd: str
) -> str | None:
    plan = context.plan
    workspace = guest.workspace.target
    wanted = [Path(os.path.normpath(os.path.join(cwd, path))) for path in complaints.paths_in(output)]
    present = [GUEST_HOME, *(mount.target for mount in mounts), *(_OF_THE_IMAGE if plan.backend.machine else ())]
    absent = (path for path in wanted if not any(map(path.is_relative_to, present)))
    on_host = [found for path in absent for found in _on_host(path, plan.source.root, workspace)]
    if not on_host:
        return None
    # Only a named place is looked at: even a look can mount a share, and so send a guest's words to a name server.
    named = _mentions(context, mounts, command, wanted).nearest(on_host)
    kept_out = [Path(place) for place in (plan.source.root, plan.source.git_dir, plan.settings.hidden_tests) if place]
    existing = [place for place in dict.fromkeys(named.values()) if os.path.exists(place)]
    for place in existing[:_MOST_TRIED]:
        if str(place) in plan.settings.ro or is_private(place, context.paths.home, kept_out):
            continue
        if any(os.path.exists(path) for path, around in named.items() if around == place):
            return storable(f"it did not find {place}, which this machine has: add --ro {shlex.quote(str(place))}")
    return None


def _on_host(path: Path, checkout: Path | None, workspace: str) -> Iterator[Path]:
    """What `--ro` would put at this path of the guest's. Any number of steps above its root lead to its root."""
    yield path
    if checkout is None:
        return
    way = os.path.relpath(path, workspace)
    for start in (checkout, *checkout.parents):
        found = Path(os.path.normpath(start / way))
        beside, _ = beside_workspace([Mount(found, str(found))], checkout, workspace, [])
        if beside == [Mount(found, str(path))]:
            yield found


def _mentions(context: Context, mounts: Sequence[Mount], command: str, wanted: Sequence[Path]) -> Mentions:
    plan = context.plan
    root = plan.source.root
    typed = [text for key in ("setup", "verify") for text in plan.saved_flags.flags.get(key, [])]
    if not plan.trusted and command not in typed:
        command = ""
    # A script that the user has put on PATH signs its complaint, and one that a link leads to is mounted alone.
    added = [Path(entry) for entry in os.get_exec_path() if not any(map(Path(entry).is_relative_to, _OF_THE_IMAGE))]
    others = [*(path for path in wanted if path.parent in added), *(mount.source for mount in mounts)]
    strangers = [context.paths.home.root, *([root] if root else [])]

    def users_own(paths: Sequence[Path]) -> list[Path]:
        programs = (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))
        return [path for path in programs if not any(lies_in(path, folder) for folder in strangers)]

    return Mentions(
        commands="\n".join([command, *plan.variables.values()]),
        programs=users_own(programs_of(command)),
        checkout=root,
        base=_own_base(context),
        other_programs=users_own(others),
    )


def _own_base(context: Context) -> tuple[Git, str] | None:
    """A trusted run can also start from an agent's result."""
    plan = context.plan
    base = plan.parent.base_commit if plan.parent else plan.source.base_commit
    with contextlib.suppress(GitError):
        if base and plan.trusted and (plan.source.kind != "worktree" or is_users_own(plan.source, base)):
            return context.workspace.staging, base
    return None


def _lacked_program(context: Context, mounts: Sequence[Mount], output: str) -> str | None:
    """No grant is advised, since a mount puts nothing on the guest's PATH."""
    for name in complaints.programs_in(output):
        if not (found := shutil.which(name)):
            continue
        lacked = f"it did not find the program {name}, which this machine has"
        if context.plan.backend.machine:
            return f"{lacked} and the image has not: install it with --setup, or name another --image"
        if not any(Path(found).resolve().is_relative_to(mount.source) for mount in mounts):
            return f"{lacked} at {one_line(found)}, a place that no guest is shown: install it with --setup"
    return None
