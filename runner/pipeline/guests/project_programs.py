"""The programs that set-up has installed in the workspace, which the agent and the checks have first on PATH.

The probe, set-up and the runner's own commands never do.
"""

import posixpath
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest
from runner.text import storable
from runner.units import KIB

_VIRTUAL_ENVIRONMENTS = (".venv", "venv")


@dataclass(frozen=True)
class ProjectPrograms:
    path: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    """Each program, by its path in the workspace."""


def project_programs(context: Context, guest: Guest, commit: str, folder: str) -> ProjectPrograms:
    """For commands that start in ``folder``: its own come first, then those above it, then those where set-up ran.

    A folder in which the commit has a file is not set-up's. A result could otherwise supply a check's program.
    """
    if not context.settings.setup:
        return ProjectPrograms()
    starts = map(PurePosixPath, (folder, context.plan.setup_folder))
    places = dict.fromkeys(place for start in starts for place in (start, *start.parents))

    def is_committed(path: PurePosixPath) -> bool:
        return bool(context.workspace.staging.run("ls-tree", commit, "--", f":(literal){path}"))

    candidates = (place / name for place in places for name in _VIRTUAL_ENVIRONMENTS)
    usable = (path for path in candidates if _is_virtual_environment(context, guest, path) and not is_committed(path))
    virtual = next(usable, None)
    packages = (place / "node_modules" for place in places)
    folders = [virtual / "bin"] if virtual else []
    folders += [path / ".bin" for path in packages if _names_in(guest, path / ".bin") and not is_committed(path)]
    folders = [path for path in folders if ":" not in str(guest.workspace.target / path)]
    return ProjectPrograms(
        path=[str(guest.workspace.target / path) for path in folders],
        env={"VIRTUAL_ENV": str(guest.workspace.target / virtual)}
        if virtual and "VIRTUAL_ENV" not in guest.env
        else {},
        files=[storable(str(path / name)) for path in folders for name in _names_in(guest, path)],
    )


def _is_virtual_environment(context: Context, guest: Guest, path: PurePosixPath) -> bool:
    # Behind a link, its programs could not be listed for the proof.
    if "pyvenv.cfg" not in _names_in(guest, path) or not _names_in(guest, path / "bin"):
        return False
    if guest.workspace.source != context.plan.source.root:
        return True
    # A folder that is edited in place may hold the user's own, whose scripts name paths of the host.
    activation = GuestTree(guest.workspace.source).read(str(path / "bin/activate"), 64 * KIB) or b""
    return str(guest.workspace.target / path) in activation.decode(errors="replace")


def _names_in(guest: Guest, folder: PurePosixPath) -> list[str]:
    """A stored environment's folder may be a mount of its own."""
    seen = guest.workspace.target / folder
    holders = [mount for mount in (guest.workspace, *guest.started.spec.mounts) if seen.is_relative_to(mount.target)]
    mount = max(holders, key=lambda mount: len(mount.target))
    inside = posixpath.relpath(seen, mount.target)
    layers = [GuestTree(layer) for layer in (mount.source, mount.scratch and mount.scratch / "upper") if layer]
    return sorted({entry.name for layer in layers if layer.is_folder(inside) for entry in layer.entries(inside)})
