"""Mounts as archives. What comes back is data: only folders and regular files, and only into writable mounts."""

import contextlib
import shutil
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from runner.files import unlinked_path
from runner.sandbox.disk import LEAST_COST
from runner.sandbox.protocol import Mount


def pack(mounts: Iterable[Mount], stream: IO[bytes]) -> None:
    """Links go up as links, so nothing outside a mount leaves this machine."""
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for mount in mounts:
            # The machine has a writable mount's own folder already.
            for path in sorted(mount.source.iterdir()) if mount.writable else [mount.source]:
                name = Path(mount.target, path.relative_to(mount.source)).relative_to("/")
                archive.add(path, str(name), filter=_anonymous if mount.writable else _read_only)
    stream.seek(0)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode &= 0o777
    return member


def _read_only(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o555 if member.isdir() or member.mode & 0o100 else 0o444
    return _anonymous(member)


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
        place = member.name.startswith(prefix) and unlinked_path(mount.source, member.name.removeprefix(prefix))
        if not (place and mount.writable and (member.isdir() or member.isreg())):
            continue
        if place.is_symlink() or place.is_file():
            place.unlink()
        if member.isdir():
            place.mkdir(exist_ok=True)
        elif content := archive.extractfile(member):
            with place.open("xb") as file:
                shutil.copyfileobj(content, file)
