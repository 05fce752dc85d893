"""Mounts as archives. What comes back is data: only folders and regular files, and only into writable mounts."""

import contextlib
import os
import shutil
import tarfile
from collections.abc import Iterable, Sequence
from typing import IO

from runner.guest_tree import Entry, GuestTree
from runner.sandbox.disk import LEAST_COST
from runner.sandbox.protocol import Mount


def pack(mounts: Iterable[Mount], stream: IO[bytes]) -> None:
    """Links go up as links, so nothing outside a mount leaves this machine."""
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for mount in mounts:
            if not mount.writable:  # the machine has a writable mount's own folder already
                top = Entry(mount.source.name, mount.source.lstat())
                _add(archive, GuestTree(mount.source.parent), top, mount.target, writable=False)
            tree = GuestTree(mount.source)
            for entry in tree.walk():
                _add(archive, tree, entry, f"{mount.target}/{entry.path}", writable=mount.writable)
    stream.seek(0)


def _add(archive: tarfile.TarFile, tree: GuestTree, entry: Entry, target: str, *, writable: bool) -> None:
    member = tarfile.TarInfo(target.lstrip("/"))
    member.mtime = int(entry.stat.st_mtime)
    member.mode = entry.stat.st_mode & 0o777
    if not writable:
        member.mode = 0o555 if entry.is_folder or member.mode & 0o100 else 0o444
    if entry.is_folder:
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    elif entry.is_link:
        member.type = tarfile.SYMTYPE
        member.linkname = tree.read_link(entry.path)
        archive.addfile(member)
    elif entry.is_file:
        with tree.open(entry.path) as content:
            member.size = os.fstat(content.fileno()).st_size
            archive.addfile(member, content)


def unpack(stream: IO[bytes], mounts: Sequence[Mount], most_bytes: int) -> bool:
    """False when the archive holds more than ``most_bytes``. What came before that point is kept."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            most_bytes -= max(member.size, LEAST_COST)
            if most_bytes < 0:
                return False
            # A name that this machine cannot hold loses only its own file.
            with contextlib.suppress(OSError, ValueError):
                _take(archive, member, mounts)
    return True


def _take(archive: tarfile.TarFile, member: tarfile.TarInfo, mounts: Sequence[Mount]) -> None:
    for mount in mounts:
        prefix = f"{mount.target.lstrip('/')}/"
        if not (mount.writable and member.name.startswith(prefix) and (member.isdir() or member.isreg())):
            continue
        tree = GuestTree(mount.source)
        path = member.name.removeprefix(prefix)
        if not tree.is_folder(os.path.dirname(path)):
            continue  # each folder is a member of its own, or one long name could make thousands at no cost
        if member.isdir():
            if not tree.is_folder(path):
                tree.remove(path)
            tree.make_folder(path)
        elif content := archive.extractfile(member):
            with tree.writing(path) as file:
                shutil.copyfileobj(content, file)
