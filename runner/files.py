"""File operations that survive a crash and never follow a guest's links."""

import codecs
import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from runner.errors import UsageError
from runner.guest_tree import GuestTree


@contextlib.contextmanager
def replacing(path: Path, *, mode: int = 0o600, sync: bool = True) -> Iterator[BinaryIO]:
    """Write, sync, rename: readers see the old file or the new one, never a part."""
    # One writer at a time holds each path, so a fixed name lets the next write sweep up after a killed one.
    draft = path.with_name(f".{path.name}.tmp")
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            yield stream
            stream.flush()
            if sync:
                os.fsync(stream.fileno())
        draft.replace(path)
        if sync:
            sync_folder(path.parent)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600, sync: bool = True) -> None:
    with replacing(path, mode=mode, sync=sync) as stream:
        stream.write(data)


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def open_regular(path: Path) -> BinaryIO:
    """Open a file that a guest made. A link, a FIFO or a device raises ``OSError`` at once."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return open(descriptor, "rb")


def read_regular(path: Path, limit: int) -> bytes | None:
    """Up to ``limit`` bytes of a guest's file, or ``None`` where there is no regular file to read."""
    try:
        with open_regular(path) as stream:
            return stream.read(limit)
    except OSError:
        return None


def read_named(name: str, most: int, error_code: str) -> bytes:
    """Up to ``most`` bytes of a file that the user named. `-` is standard input."""
    try:
        if name == "-":
            return sys.stdin.buffer.read(most)
        with Path(name).expanduser().open("rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise UsageError(error_code, f"cannot read {name}: {error.strerror}", "check the path") from None


def decode_as_saved(data: bytes, name: str) -> str:
    """Text as editors and shells save it: UTF-8, or UTF-16 with its mark, and any line ending."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError("bad_encoding", f"{name} is not UTF-8 text (line {line})", "save it as UTF-8") from None
    if "\0" in text:
        raise UsageError("bad_encoding", f"{name} holds NUL bytes, so it is not text", "save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def grant_owner(path: Path | str, bits: int) -> None:
    """Give back permissions that a guest took from its own files. Links are left alone."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode) and mode & bits != bits:
        os.chmod(path, stat.S_IMODE(mode) | bits)


def walk(root: Path, *, unlock: bool = False, not_into: str = "") -> Iterator[os.DirEntry[str]]:
    """Every entry below ``root``, parents first, without following links or recursing.

    ``unlock`` makes each folder accessible on the way. Otherwise folders that cannot be read are passed over.
    Folders named ``not_into`` are listed, but not entered.
    """
    pending = [] if root.is_symlink() else [str(root)]
    while pending:
        folder = pending.pop()
        try:
            if unlock:
                grant_owner(folder, stat.S_IRWXU)
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            continue
        pending += [entry.path for entry in entries if entry.name != not_into and entry.is_dir(follow_symlinks=False)]
        yield from entries


def unlinked_path(root: Path, relative: str) -> Path | None:
    """``root / relative``, unless getting there leaves ``root`` or passes through a link. The last part may be one."""
    parts = Path(relative).parts
    if not parts or Path(relative).is_absolute() or ".." in parts:
        return None
    path = root
    for part in parts[:-1]:
        path = path / part
        if os.path.islink(path):
            return None
    return path / parts[-1]


def remove_tree(path: Path) -> None:
    """Remove a file, a link or a whole folder, read-only parts included. What is absent already is fine."""
    GuestTree(path.parent.resolve(), unlock=True).remove(path.name)


def size_on_disk(folder: Path) -> int:
    return sum(entry.stat.st_blocks * 512 for entry in GuestTree(folder).walk())


def sync_disks(*places: Path) -> None:
    """Return only when all that was written to the file systems of these folders would survive a power cut.

    One call covers a tree of any size, and whatever git or a guest has written. A folder that is gone is passed over.
    """
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    for place in {place.stat().st_dev: place for place in places if os.path.isdir(place)}.values():
        descriptor = os.open(place, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(place))
        finally:
            os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in it last."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_within(path: Path, folder: Path) -> bool:
    """By identity, since a disk that ignores case, or a bind mount, gives one folder several spellings."""
    path = path.resolve()
    if path.is_relative_to(folder.resolve()):
        return True
    return any(_is_same(candidate, folder) for candidate in (path, *path.parents))


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
