"""Real mounts on which one folder has several spellings: disks that ignore case, and bind mounts. They need root."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from evals.engines import Unavailable
from runner.units import GIB

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


@contextlib.contextmanager
def ntfs_disk(folder: Path) -> Iterator[Path]:
    """Ignores case, and has links, modes and lasting inode numbers, as a Mac's disk does. Listings are lower case."""
    _require("mkntfs", "lowntfs-3g", package="ntfs-3g")
    with _image(folder) as image:
        _run("mkntfs", "--force", "--quick", image)
        _run("lowntfs-3g", "-o", "ignore_case,permissions,special_files=wsl", image, folder)
        with _unmounting(folder):
            yield folder


@contextlib.contextmanager
def exfat_disk(folder: Path) -> Iterator[Path]:
    """Ignores case, and lists names as they were written. It has no links or modes, and an inode for each spelling."""
    _require("mkfs.exfat", package="exfatprogs")
    _require("mount.exfat-fuse", package="exfat-fuse")
    with _image(folder) as image:
        _run("mkfs.exfat", image)
        _run("mount", "-t", "exfat-fuse", "-o", "loop", image, folder)
        with _unmounting(folder):
            yield folder


@contextlib.contextmanager
def bind_mount(source: Path, folder: Path) -> Iterator[Path]:
    _require("mount", package="mount")
    folder.mkdir(parents=True, exist_ok=True)
    _run("mount", "--bind", source, folder)
    with _unmounting(folder):
        yield folder


@contextlib.contextmanager
def _image(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    image = folder.with_name(f"{folder.name}.img")
    with image.open("xb") as stream:
        stream.truncate(GIB)  # sparse, and more than a run wants free
    try:
        yield image
    finally:
        image.unlink()


@contextlib.contextmanager
def _unmounting(folder: Path) -> Iterator[None]:
    try:
        yield
    finally:
        _run("umount", "--lazy", folder)


def _require(*programs: str, package: str) -> None:
    if os.geteuid():
        raise Unavailable("mounting needs root")
    if not all(shutil.which(program, path=_PATH) for program in programs):
        raise Unavailable(f"it needs the package {package}")


def _run(*argv: str | Path) -> None:
    done = subprocess.run(argv, env={"PATH": _PATH}, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise Unavailable(f"{argv[0]} failed: {done.stderr.strip()}")
