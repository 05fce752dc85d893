"""Whether two paths lead to one place, for the guards on protected folders.

`is_within` knows a folder by its inode. This adds what the folders above a path cannot show: a bind mount of a part
of a tree, and a disk that ignores case but gives each spelling an inode number of its own.
"""

import functools
import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runner.files import is_within


class _Mount(NamedTuple):
    device: str
    root: Path
    """The part of the device's tree that it shows."""
    point: Path


def lies_in(path: Path, folder: Path) -> bool:
    """Whether ``path`` is ``folder`` or below it, under any of its names."""
    return any(_is_below(spelling, folder) for spelling in _spellings(path))


def is_same_place(one: Path, other: Path) -> bool:
    return lies_in(one, other) and lies_in(other, one)


def relative_within(path: Path, folder: Path) -> Path | None:
    """The way from ``folder`` to ``path``, if it lies there."""
    for spelling in _spellings(path):
        if _is_below(spelling, folder):
            top = next(above for above in (*reversed(spelling.parents), spelling) if _is_below(above, folder))
            return spelling.relative_to(top)
    return None


def mounted_in(folder: Path) -> list[Path]:
    """The mount points below a folder. Whoever is shown the folder sees what is mounted there too."""
    below = f"{folder.resolve()}/"
    return [mount.point for mount in _mounts() if str(mount.point).startswith(below)]


def _spellings(path: Path) -> Iterator[Path]:
    """The real path, and then each other one at which a mount shows the same files."""
    real = Path(os.path.realpath(path))
    yield real
    mounts = _mounts()
    on_top = {mount.point: mount for mount in mounts}
    own = next((on_top[folder] for folder in (real, *real.parents) if folder in on_top), None)
    if own is None:
        return
    on_device = own.root / real.relative_to(own.point)
    for mount in mounts:
        if mount is not own and mount.device == own.device and on_device.is_relative_to(mount.root):
            spelling = mount.point / on_device.relative_to(mount.root)
            if is_within(spelling, real):  # otherwise a later mount covers it
                yield spelling


def _is_below(path: Path, folder: Path) -> bool:
    return is_within(path, folder) or _is_below_but_for_case(path, Path(os.path.realpath(folder)))


def _is_below_but_for_case(path: Path, folder: Path) -> bool:
    if _folded(path)[: len(folder.parts)] != _folded(folder):
        return False
    parent = Path()
    for name, other in zip(path.parts, folder.parts, strict=False):
        if name != other and not _are_one_entry(parent, name, other):
            return False
        parent /= other
    return True


def _folded(path: Path) -> list[str]:
    return [unicodedata.normalize("NFD", part).casefold() for part in path.parts]


def _are_one_entry(folder: Path, name: str, other: str) -> bool:
    """Both names lead somewhere, and yet the folder does not list both."""
    try:
        both_exist = os.path.lexists(folder / name) and os.path.lexists(folder / other)
        return both_exist and not {name, other} <= set(os.listdir(folder))
    except OSError:
        return False


def _mounts() -> list[_Mount]:
    return _parsed(Path("/proc/self/mountinfo").read_bytes()) if sys.platform == "linux" else []


@functools.lru_cache(maxsize=1)
def _parsed(table: bytes) -> list[_Mount]:
    rows = (line.split(b" ")[2:5] for line in table.split(b"\n") if line)
    return [_Mount(device.decode(), _unescaped(root), _unescaped(point)) for device, root, point in rows]


def _unescaped(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)))
