"""Measuring a guest's memory from outside, where no cgroup counts it.

It sees processes, the guest's folders in memory, and memory files that are open. It cannot see a memory file that is
only in a socket's queue, System V memory that nobody has attached, or files on any other mount in memory.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner.units import KIB

if TYPE_CHECKING:
    import psutil

_IN_MEMORY = ("tmp", "var/tmp", "dev")

FileId = tuple[int, int]
"""A device and an inode."""


def uses_more_than(limit: int, init: int, processes: "Sequence[psutil.Process]") -> bool:
    import psutil

    folders = _folders_in_memory(init)
    files = unlinked_files(processes, [_memory_file_device()])
    in_files = sum(folders.values()) + sum(files.values())
    resident = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            resident[process.pid] = process.memory_info().rss
    if in_files + sum(resident.values()) <= limit:
        return False
    # Resident sizes count a shared page for each process, and again in its file. The exact figure is slow.
    for pid in resident:
        with contextlib.suppress(PermissionError):
            resident[pid] = _own_share(pid, lambda file: file in files or file[0] in folders)
    return in_files + sum(resident.values()) > limit


def unlinked_files(processes: "Sequence[psutil.Process]", devices: Collection[int]) -> dict[FileId, int]:
    """The size of each open file on these devices that has no name."""
    sizes = {}
    for process in processes:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    if (file := descriptor.stat()).st_nlink == 0 and file.st_dev in devices:
                        sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
    return sizes


def _folders_in_memory(init: int) -> dict[int, int]:
    """The bytes on each of their devices."""
    sizes = {}
    for folder in (f"/proc/{init}/root/{name}" for name in _IN_MEMORY):
        with contextlib.suppress(OSError):
            found = os.statvfs(folder)
            sizes[os.stat(folder).st_dev] = (found.f_blocks - found.f_bfree) * found.f_frsize
    return sizes


@functools.cache
def _memory_file_device() -> int:
    with open(os.memfd_create("probe"), "rb") as file:
        return os.fstat(file.fileno()).st_dev


def _own_share(pid: int, is_counted: Callable[[FileId], bool]) -> int:
    """Its proportional share of the pages that it maps, without those of the files that are counted whole."""
    try:
        lines = Path(f"/proc/{pid}/smaps").read_bytes().split(b"\n")
    except (FileNotFoundError, ProcessLookupError):
        return 0
    share = 0
    is_in_counted_file = False
    for first, *rest in filter(None, map(bytes.split, lines)):
        if not first.endswith(b":"):
            mode, _offset, device, inode = rest[:4]
            major, minor = (int(number, 16) for number in device.split(b":"))
            is_in_counted_file = mode.endswith(b"s") and is_counted((os.makedev(major, minor), int(inode)))
        elif first == b"Pss:" and not is_in_counted_file:
            share += int(rest[0]) * KIB
    return share
