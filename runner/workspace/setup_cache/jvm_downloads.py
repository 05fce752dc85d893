"""What Maven and Gradle have downloaded into a guest's home, without the project's own artifacts."""

import posixpath
import re
from collections.abc import Iterator

from runner.guest_tree import GuestTree
from runner.units import MIB

_MAVEN = ".m2/repository"
# Gradle keeps nothing here of a repository that is a folder.
_GRADLE = ".gradle/caches/modules-2"
_GRADLE_WRAPPER = ".gradle/wrapper/dists"
_GRADLE_RELEASE = re.compile(r"gradle-[\d.]+-(bin|all)")


def jvm_downloads(home: GuestTree) -> Iterator[str]:
    yield from _maven(home)
    folders = [entry.path for entry in home.entries(_GRADLE) if entry.is_folder]  # beside them lies a lock
    folders += [entry.path for entry in home.entries(_GRADLE_WRAPPER) if _GRADLE_RELEASE.fullmatch(entry.name)]
    yield from (entry.path for folder in folders for entry in home.walk(folder) if entry.is_file)


def _maven(home: GuestTree) -> Iterator[str]:
    """Maven notes each file's origin only by an id, and any id but `central` can stand for a folder of the project."""
    for record in (entry.path for entry in home.walk(_MAVEN) if entry.name == "_remote.repositories"):
        origins = re.findall(r"(?m)^([\w.+-]+)>(.*)=$", (home.read(record, MIB) or b"").decode(errors="replace"))
        if {origin for _, origin in origins} == {"central"}:
            folder = posixpath.dirname(record)
            yield record
            paths = (f"{folder}/{name}{suffix}" for name, _ in origins if name.strip(".") for suffix in ("", ".sha1"))
            yield from filter(home.is_file, paths)
