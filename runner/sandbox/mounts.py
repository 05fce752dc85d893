"""What every back end does with the host's side of a guest's mounts."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from runner.errors import RunnerError
from runner.files import remove_tree, unlinked_path, write_atomically
from runner.sandbox.protocol import Needs, Spec


def refuse_links(spec: Spec) -> None:
    """An earlier command could have put a link on the way to a source or a target.

    Call it while no guest runs, so that it cannot race.
    """
    mounts = (spec.workspace, *spec.mounts)
    for mount in mounts:
        if os.path.realpath(mount.source) != str(mount.source):
            raise RunnerError("sandbox_broken", f"the mount {mount.source} has been replaced by a link")
        for outer in mounts:
            if outer.writable and mount.target.startswith(f"{outer.target}/"):
                place = unlinked_path(outer.source, os.path.relpath(mount.target, outer.target))
                if not place or place.is_symlink():
                    raise RunnerError("sandbox_broken", f"a link is in the way of the mount at {mount.target}")


def write_secret(spec: Spec, path: str, data: bytes) -> None:
    mount = next(mount for mount in spec.mounts if mount.writable and mount.target == os.path.dirname(path))
    write_atomically(mount.source / os.path.basename(path), data)


@contextlib.contextmanager
def trial_folder(needs: Needs) -> Iterator[Path]:
    """A passing folder where the runner's state is, or will be: what can be mounted depends on the place."""
    import tempfile

    near = next((folder for folder in needs.cache.parents if folder.is_dir() and os.access(folder, os.W_OK)), None)
    folder = Path(tempfile.mkdtemp(prefix=".runner-trial-", dir=near)).resolve()
    try:
        yield folder
    finally:
        remove_tree(folder)
