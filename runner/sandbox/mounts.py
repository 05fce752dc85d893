"""What every back end does with the host's side of a guest's mounts."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from runner.errors import RunnerError
from runner.files import remove_tree, sync_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import Requirements, Spec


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
