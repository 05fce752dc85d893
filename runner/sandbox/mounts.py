"""What every back end does with the host's side of a guest's mounts."""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.errors import RunnerError
from runner.files import remove_tree, sync_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT, Mount, Requirements, Spec

_SYSTEM_FOLDERS = (
    *("/bin", "/boot", "/dev", "/etc", "/gnu", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt", "/proc", "/run"),
    *("/sbin", "/sys", "/tmp", "/usr", "/var", GUEST_HOME, GUEST_SUPPORT),
)


def beside_workspace(
    granted: Sequence[Mount], checkout: Path, workspace: str, taken: Sequence[Path]
) -> tuple[list[Mount], list[str]]:
    """Second mounts for what lies around the checkout, where the same relative paths lead from the workspace.

    Also the paths of those siblings that can have none, since the guest has something else there, such as `../lib`.
    """
    # A workspace that keeps its path on the host has free places around it, also in /tmp or /var.
    system = [Path(folder) for folder in _SYSTEM_FOLDERS if not Path(workspace).is_relative_to(folder)]
    occupied = [Path(workspace), *system, *taken, *(Path(mount.target) for mount in granted)]
    outside = [
        mount for mount in granted if not any(map(Path(mount.target).is_relative_to, (checkout, Path(GUEST_HOME))))
    ]
    ways = [(Path(os.path.relpath(mount.target, checkout)), mount) for mount in outside]
    mounts: list[Mount] = []
    left_out = []
    for way, mount in sorted(ways, key=lambda pair: (pair[0].parts.count(".."), len(pair[0].parts))):
        place = Path(os.path.normpath(workspace / way))
        if place == Path(mount.target):
            continue
        if not any(place.is_relative_to(other) or other.is_relative_to(place) for other in occupied):
            mounts.append(Mount(source=mount.source, target=str(place)))
            occupied.append(place)
        elif way.parts.count("..") == 1 and not any(Path(mount.target).is_relative_to(it.source) for it in mounts):
            left_out.append(str(way))
    return mounts, left_out


def refuse_links(spec: Spec) -> None:
    """An earlier command could have put a link on the way to a source or a target.

    Call it while no guest runs, so that it cannot race.
    """
    mounts = (spec.workspace, *spec.mounts)
    for mount in mounts:
        if os.path.realpath(mount.source) != str(mount.source):
            raise RunnerError("sandbox_broken", f"the mount {mount.source} has been replaced by a link")
        for outer in (outer for outer in mounts if outer.writable):
            if mount.source.is_relative_to(outer.source):
                _refuse_links_on(mount.source.relative_to(outer.source), outer.source, mount.target)
            if mount.target.startswith(f"{outer.target}/"):
                way = Path(os.path.relpath(mount.target, outer.target))
                _refuse_links_on(way, outer.source, mount.target)
                if outer.scratch:  # where an overlay's guest has written
                    _refuse_links_on(way, outer.scratch / "upper", mount.target)


def _refuse_links_on(way: Path, root: Path, target: str) -> None:
    for depth in range(1, len(way.parts) + 1):
        try:
            GuestTree(root).read_link("/".join(way.parts[:depth]))
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                continue
            # Whatever makes the mount can enter a folder that is closed to us, and would follow a link there.
            message = f"the way to the mount at {target} cannot be checked for links: {error.strerror}"
            raise RunnerError("sandbox_broken", message) from None
        raise RunnerError("sandbox_broken", f"a link is in the way of the mount at {target}")


def write_secret(spec: Spec, path: str, data: bytes) -> None:
    folder, name = os.path.split(path)
    mount = next(mount for mount in spec.mounts if mount.writable and mount.target == folder)
    tree = GuestTree(mount.source, unlock=True)
    tree.remove(name)
    with tree.writing(name, mode=0o600) as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())  # a copy that a power cut had emptied would look like a changed login
    sync_folder(mount.source)


@contextlib.contextmanager
def temporary_folder(requirements: Requirements) -> Iterator[Path]:
    """A temporary folder where the runner's state is, or will be: what can be mounted depends on the place."""
    import tempfile

    near = next(
        (folder for folder in requirements.cache.parents if folder.is_dir() and os.access(folder, os.W_OK)), None
    )
    folder = Path(tempfile.mkdtemp(prefix=".runner-trial-", dir=near)).resolve()
    try:
        yield folder
    finally:
        remove_tree(folder)
