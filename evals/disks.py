"""Real disks that fill up or lose power, for a rig to live on. Mounting one needs root."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


class Unavailable(Exception):
    """This user or this machine cannot mount a disk."""


@dataclass(frozen=True)
class LoopDisk:
    """An ext4 disk in a file. A copy of that file holds what the disk had been sent, as after a power cut."""

    image: Path
    folder: Path

    def commit_names(self) -> None:
        """The worst moment for a cut: every file's name is on the disk, and no content that was not synced."""
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(b".")
            file.flush()
            os.fsync(file.fileno())

    def copy_to(self, copy: Path) -> Path:
        _run("cp", "--sparse=always", self.image, copy)
        return copy

    def boot_from(self, copy: Path) -> None:
        """Put a copy in the disk's place. Nothing may still use the disk."""
        _run("umount", "--lazy", self.folder)
        copy.replace(self.image)
        self.mount()

    def cut_power(self) -> None:
        self.commit_names()
        self.boot_from(self.copy_to(self.image.with_name("cut.img")))

    def mount(self) -> None:
        # The long interval keeps the kernel from writing, by chance, what the runner failed to sync.
        _run("mount", "-o", "loop,commit=600,noauto_da_alloc", self.image, self.folder)


@contextlib.contextmanager
def loop_disk(size: str = "400m") -> Iterator[LoopDisk]:
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):
        raise Unavailable("a loop-mounted disk needs root, and loop devices")
    top = Path(tempfile.mkdtemp(prefix="disk-")).resolve()
    disk = LoopDisk(top / "disk.img", top / "mounted")
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, top)
        top.chmod(0o755)
        disk.folder.mkdir()
        _run("truncate", "-s", size, disk.image)
        _run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", disk.image)
        disk.mount()
        stack.callback(_run, "umount", "--lazy", disk.folder)
        yield disk


def _run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, timeout=120)
