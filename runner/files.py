"""File operations that survive a crash. A guest's files are reached through `GuestTree`."""

import contextlib
import os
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
    import webencodings

    try:
        text, _ = webencodings.decode(data, webencodings.UTF8, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError("bad_encoding", f"{name} is not UTF-8 text (line {line})", "save it as UTF-8") from None
    if "\0" in text:
        raise UsageError("bad_encoding", f"{name} holds NUL bytes, so it is not text", "save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
