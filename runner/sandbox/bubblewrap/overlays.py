"""Whether a guest can write over a folder without changing it."""

from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder
from runner.process import capture
from runner.sandbox.bubblewrap.root import ISOLATION, MemoryOverlay, mount_arguments
from runner.sandbox.bubblewrap.toolchains import Toolchains
from runner.sandbox.mounts import temporary_folder
from runner.sandbox.protocol import GUEST_HOME, Mount, Requirements

# Replacing a folder needs extended attributes, which some file systems under an overlay lack.
_SELF_TEST = "rmdir ~/old && mkdir ~/old && : >~/new"


def overlays_work(program: Path, requirements: Requirements) -> bool:
    """It takes a recent bubblewrap and kernel, and a state folder that is on neither NFS nor another overlay."""
    try:
        with temporary_folder(requirements) as folder:
            source = private_folder(folder / "source/old").parent
            mount = Mount(source=source, target=GUEST_HOME, writable=True, scratch=private_folder(folder / "scratch"))
            argv = [str(program), *ISOLATION, *mount_arguments([mount], {}), "/bin/sh", "-c", _SELF_TEST]
            return capture(argv, timeout=10, env={"HOME": GUEST_HOME}).returncode == 0
    except (OSError, RunnerError):
        return False


def can_overlay_downloads(program: Path, tools: Toolchains) -> bool:
    mounts = [MemoryOverlay(mount.source, mount.target) for mount in tools.mounts if mount.target in tools.downloads]
    argv = [str(program), *ISOLATION, *mount_arguments(mounts, {}), "/bin/sh", "-c", ":"]
    try:
        return bool(mounts) and capture(argv, timeout=10, env={}).returncode == 0
    except (OSError, RunnerError):
        return False
