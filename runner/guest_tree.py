"""The one gate to files that a guest has written.

Every call reaches its path from the root, one folder descriptor at a time and with `O_NOFOLLOW`. So no link is
followed, however it is placed or timed, and a path may be longer than PATH_MAX.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FICLONE = 0x40049409

FileFilter = Callable[["os.DirEntry[str]"], bool]


class Entry(NamedTuple):
    path: str
    """Relative to the tree's root."""
    stat: os.stat_result
    """Of a link itself, never of what it names."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.stat.st_mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.stat.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.stat.st_mode)

    @property
    def is_special(self) -> bool:
        """A FIFO, a socket or a device."""
        return stat.S_IFMT(self.stat.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


@dataclass(frozen=True)
class GuestTree:
    """Paths are relative to ``root``. One that leaves it, or passes through a link, counts as absent.

    A call that makes something raises `NotADirectoryError` where a link or a file is in the place of a parent.
    """

    root: Path
    """Chosen by the host: no guest can replace it, or any folder above it."""
    unlock: bool = False
    """Give back the permissions that the guest took from its own files. Not for a folder that is the user's."""

    def entry(self, path: str) -> Entry | None:
        try:
            with self._parent(path) as (folder, name):
                return Entry("/".join(_parts(path)) or ".", os.lstat(name, dir_fd=folder))
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self.entry(path) is not None

    def is_file(self, path: str) -> bool:
        entry = self.entry(path)
        return entry is not None and entry.is_file

    def is_folder(self, path: str) -> bool:
        entry = self.entry(path)
        return entry is not None and entry.is_folder

    def entries(self, folder: str = ".") -> Iterator[Entry]:
        return self.walk(folder, enter=lambda _: False)

    def walk(
        self, folder: str = ".", *, enter: Callable[[Entry], bool] = lambda _: True, only: FileFilter | None = None
    ) -> Iterator[Entry]:
        """Every entry below ``folder``, parents first. A folder that cannot be opened is listed, but not entered.

        ``only`` chooses among those that are not folders, far sooner than the caller could.
        """
        return (entry for _, entry, is_leaving in self._traverse(folder, enter, only) if not is_leaving)

    def located(
        self, folder: str = ".", *, enter: Callable[[Entry], bool] = lambda _: True
    ) -> Iterator[tuple[int, Entry]]:
        """As `walk`, with the descriptor of each entry's parent. It is open until the next entry is asked for."""
        return ((parent, entry) for parent, entry, is_leaving in self._traverse(folder, enter) if not is_leaving)

    def open(self, path: str) -> BinaryIO:
        """A link, a FIFO or a device raises ``OSError`` at once."""
        with self._parent(path) as (folder, name):
            return self._open_file(folder, name)

    def read(self, path: str, limit: int) -> bytes | None:
        """Up to ``limit`` bytes, or ``None`` where there is no regular file to read."""
        try:
            with self.open(path) as stream:
                return stream.read(limit)
        except OSError:
            return None

    def read_link(self, path: str) -> str:
        with self._parent(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def folder_attribute(self, path: str, name: str) -> bytes | None:
        """An extended attribute of a folder, where it has that one."""
        if sys.platform != "linux":
            return None
        with contextlib.suppress(OSError), _Cursor(self._open_folder(_parts(path))) as folder:
            return os.getxattr(folder.descriptor, name)
        return None

    def sync(self, path: str) -> None:
        """A file's content, or a folder's names."""
        with self._parent(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def grant(self, path: str, bits: int) -> None:
        """Add permissions, for a program such as git that opens the path itself. A link is left alone."""
        with self._parent(path) as (folder, name):
            _grant(folder, name, bits)

    def make_folder(self, path: str) -> None:
        os.close(self._open_folder(_parts(path), create=True))

    @contextlib.contextmanager
    def writing(self, path: str, *, mode: int = 0o644) -> Iterator[BinaryIO]:
        """A new file takes the place of any file or link, whole, so that nothing is written through either."""
        with self._parent(path, create=True) as (folder, name):
            # The same name each time, so that the next write sweeps up after a killed one.
            draft = f".runner-{zlib.crc32(os.fsencode(name)):08x}.tmp"
            self.remove("/".join([*_parts(path)[:-1], draft]))
            try:
                with open(os.open(draft, _NEW_FILE, mode, dir_fd=folder), "wb") as stream:
                    yield stream
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def write(self, path: str, data: bytes, *, mode: int = 0o644) -> None:
        with self.writing(path, mode=mode) as stream:
            stream.write(data)

    def make_link(self, path: str, target: str) -> None:
        with self._parent(path, create=True) as (folder, name):
            os.symlink(target, name, dir_fd=folder)

    def hard_link(self, path: str, destination: "GuestTree", new_path: str) -> None:
        with self._parent(path) as (source, name), destination._parent(new_path, create=True) as (target, new_name):
            if self.unlock:
                _grant(source, name, stat.S_IRUSR)
            os.link(name, new_name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)

    def move(self, path: str, destination: "GuestTree", new_path: str) -> None:
        with self._parent(path) as (source, name), destination._parent(new_path, create=True) as (target, new_name):
            if self.unlock and stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode):
                _grant(source, name, stat.S_IRWXU)  # its `..` is rewritten
            os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)

    def copy(self, path: str, destination: "GuestTree", new_path: str) -> None:
        """Copy to a path that is free, with modes and times. Links stay links, and special files are left out."""
        with self._parent(path) as (source, name), destination._parent(new_path, create=True) as (target, new_name):
            top = Entry(path, os.lstat(name, dir_fd=source))
            self._copy_entry(top, source, name, target, new_name)
            if not top.is_folder:
                return
            with _Cursor(os.open(new_name, _FOLDER, dir_fd=target)) as copy:
                for folder, entry, is_leaving in self._traverse(path, lambda _: True):
                    if is_leaving:
                        copy.climb()
                        _copy_times(entry, copy.descriptor, entry.name)
                        continue
                    self._copy_entry(entry, folder, entry.name, copy.descriptor, entry.name)
                    if entry.is_folder:
                        copy.descend(os.open(entry.name, _FOLDER, dir_fd=copy.descriptor))

    def remove(self, path: str) -> None:
        """Remove a file, a link or a whole folder. What is absent already is fine."""
        top = self.entry(path)
        if top is None:
            return
        if top.is_folder:
            self.empty(path)
        with contextlib.suppress(FileNotFoundError), self._parent(path) as (folder, name):
            (os.rmdir if top.is_folder else os.unlink)(name, dir_fd=folder)

    def empty(self, path: str = ".") -> None:
        for folder, entry, is_leaving in self._traverse(path, lambda _: True):
            with contextlib.suppress(FileNotFoundError):
                if is_leaving:
                    os.rmdir(entry.name, dir_fd=folder)
                elif not entry.is_folder:
                    os.unlink(entry.name, dir_fd=folder)

    def remove_files(self, path: str, *, goes_on: Callable[[], bool]) -> None:
        """Remove the files and links that lie right in this folder. Its subfolders stay as they are."""
        for folder, entry in self.located(path, enter=lambda _: False):
            if not goes_on():
                return
            if not entry.is_folder:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(entry.name, dir_fd=folder)

    def _traverse(
        self, top: str, enter: Callable[[Entry], bool], only: FileFilter | None = None
    ) -> Iterator[tuple[int, Entry, bool]]:
        """Each entry with its parent's descriptor. A folder comes once more, marked, after all that is in it."""
        try:
            cursor = _Cursor(self._open_folder(_parts(top)))
        except OSError:
            return
        with cursor:
            here = "".join(f"{part}/" for part in _parts(top))
            levels = [_listing(cursor.descriptor, only)]
            entered: list[os.stat_result] = []
            while levels[-1] or entered:
                if not levels[-1]:
                    levels.pop()
                    if not cursor.climb():
                        return  # a running guest has moved the folder, so the way back leads elsewhere
                    left = Entry(here[:-1], entered.pop())
                    here = left.path.removesuffix(left.name)
                    yield cursor.descriptor, left, True
                    continue
                name, details = levels[-1].pop()
                entry = Entry(here + name, details)
                yield cursor.descriptor, entry, False
                if not entry.is_folder:
                    continue
                inner = self._try_folder(cursor.descriptor, name) if enter(entry) else None
                if inner is None:
                    yield cursor.descriptor, entry, True
                    continue
                cursor.descend(inner)
                levels.append(_listing(inner, only))
                entered.append(details)
                here = f"{entry.path}/"

    @contextlib.contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, name = _parts(path) or ["."]
        descriptor = self._open_folder(folders, create=create)
        try:
            yield descriptor, name
        finally:
            os.close(descriptor)

    def _open_folder(self, parts: list[str], *, create: bool = False) -> int:
        descriptor = self._open_child(None, str(self.root))
        for name in parts:
            parent = descriptor
            try:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                descriptor = self._open_child(parent, name)
            finally:
                os.close(parent)
        return descriptor

    def _open_child(self, parent: int | None, name: str) -> int:
        if self.unlock:
            _grant(parent, name, stat.S_IRWXU, only_folders=True)
        try:
            return os.open(name, _FOLDER, dir_fd=parent)
        except OSError as error:
            if error.errno == errno.ELOOP:  # how some systems report a link here
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name) from None
            raise

    def _try_folder(self, parent: int, name: str) -> int | None:
        with contextlib.suppress(OSError):
            descriptor = self._open_child(parent, name)
            # A folder that can be listed but not searched would offer no way back up.
            if os.access(".", os.X_OK, dir_fd=descriptor):
                return descriptor
            os.close(descriptor)
        return None

    def _open_file(self, folder: int, name: str) -> BinaryIO:
        if self.unlock:
            _grant(folder, name, stat.S_IRUSR)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file", name)
        return open(descriptor, "rb")

    def _copy_entry(self, entry: Entry, source: int, name: str, target: int, new_name: str) -> None:
        permissions = entry.stat.st_mode & 0o777
        if entry.is_folder:
            os.mkdir(new_name, permissions | stat.S_IRWXU, dir_fd=target)
        elif entry.is_link:
            os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
        elif entry.is_file:
            with self._open_file(source, name) as old, open(os.open(new_name, _NEW_FILE, dir_fd=target), "wb") as new:
                os.fchmod(new.fileno(), permissions)
                _copy_content(old, new)
            _copy_times(entry, target, new_name)


class _Cursor:
    """One open folder that moves up and down, since a guest can nest deeper than there are descriptors."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._above: list[os.stat_result] = []

    def __enter__(self) -> "_Cursor":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def descend(self, descriptor: int) -> None:
        self._above.append(os.fstat(self.descriptor))
        os.close(self.descriptor)
        self.descriptor = descriptor

    def climb(self) -> bool:
        """Whether the folder above is still the one that it came from."""
        try:
            parent = os.open("..", _FOLDER, dir_fd=self.descriptor)
        except OSError:
            return False
        os.close(self.descriptor)
        self.descriptor = parent
        return os.path.samestat(os.fstat(parent), self._above.pop())


def _parts(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise FileNotFoundError(errno.ENOENT, "Not a path in the guest's files", path)
    return parts


def changed_since(moment_ns: int) -> FileFilter:
    """By the change time, which no guest can set."""
    return lambda file: file.stat(follow_symlinks=False).st_ctime_ns >= moment_ns


def _listing(folder: int, only: FileFilter | None) -> list[tuple[str, os.stat_result]]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if not only or entry.is_dir(follow_symlinks=False) or only(entry):
                    found.append((entry.name, entry.stat(follow_symlinks=False)))
            except OSError:  # a running guest has just removed it
                continue
    return sorted(found, reverse=True)


def _grant(folder: int | None, name: str, bits: int, *, only_folders: bool = False) -> None:
    mode = os.lstat(name, dir_fd=folder).st_mode
    if mode & bits == bits or stat.S_ISLNK(mode) or (only_folders and not stat.S_ISDIR(mode)):
        return
    if sys.platform != "linux":
        os.chmod(name, stat.S_IMODE(mode) | bits, dir_fd=folder, follow_symlinks=False)
        return
    # Linux has no chmod that spares a link, and this descriptor needs no permission on the file.
    descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if not stat.S_ISLNK(os.fstat(descriptor).st_mode):
            os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(mode) | bits)
    finally:
        os.close(descriptor)


def _copy_content(old: BinaryIO, new: BinaryIO) -> None:
    """Where the file system can share blocks, it does."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(new.fileno(), _FICLONE, old.fileno())
            return
    shutil.copyfileobj(old, new)


def _copy_times(entry: Entry, folder: int, name: str) -> None:
    os.utime(name, ns=(entry.stat.st_atime_ns, entry.stat.st_mtime_ns), dir_fd=folder, follow_symlinks=False)
