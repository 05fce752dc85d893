"""File names that mean something to git, as any system may spell them, and paths that it cannot open."""

import bisect
import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable

PATH_MAX = 4096 if sys.platform == "linux" else 1024
# Git also opens a `.gitignore` and the like inside each folder.
_LONGEST_PATH = PATH_MAX - 32
_LONGEST_NAME = 255
# macOS's HFS+ passes over these when it compares names.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
# Windows has a short name with a tilde for each long one, such as `gitmod~1`.
_LIKE_GITS_OWN = re.compile(r"\.git(?!hub/|(ignore|keep)$)|~\d")


def folded(path: str) -> str:
    """The same for all spellings that some disk takes for one path."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", path)).casefold()


def is_dot_git(name: str) -> bool:
    """Whether a disk that ignores case would give this entry to a git that looks for `.git`."""
    return folded(name) == ".git"


def may_be_gits_own(path: str) -> bool:
    """Whether git might take a part of the path for `.git`, `.gitmodules` or `.gitattributes`. Only git can be sure."""
    return bool(_LIKE_GITS_OWN.search(folded(path)))


def is_too_long(path: str) -> bool:
    """For a path in a work tree, which git opens from the tree's root."""
    if len(path) <= _LONGEST_NAME and path.isascii():  # as nearly all are, of a tree's many
        return False
    if len(os.fsencode(path)) > _LONGEST_PATH:
        return True
    names = os.fsencode(path).split(b"/") if sys.platform == "linux" else path.split("/")  # macOS counts letters
    return max(map(len, names)) > _LONGEST_NAME


def is_at_or_below(path: str, folders: Collection[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def folders_among(names: Iterable[str], paths: Iterable[str]) -> set[str]:
    """Those that lie above any of the paths. A list of all the paths' folders could take gigabytes."""
    ordered = sorted(paths)

    def is_above_any(folder: str) -> bool:
        first = bisect.bisect_left(ordered, f"{folder}/")
        return first < len(ordered) and ordered[first].startswith(f"{folder}/")

    return set(filter(is_above_any, names))
