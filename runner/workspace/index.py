"""Reading a git index, and sparing git work on a large one."""

import os
from pathlib import Path

from runner.units import KIB
from runner.workspace.git import Git

GITLINK = "160000"
LINK = "120000"
_LARGE_INDEX = 64 * KIB
_SKIPPED = "S"


def is_large(index: Path) -> bool:
    """Whether the tree has so many files that sparing work on each of them pays."""
    return index.exists() and index.stat().st_size > _LARGE_INDEX


def trust_file_times(index: Path) -> None:
    """Git reads again every file that was written in the same second as its index. A later index spares that.

    Only for a caller that knows by other means which of those files have changed.
    """
    later = index.stat().st_mtime + 1
    os.utime(index, (later, later))


def gitlinks(git: Git) -> dict[str, str]:
    """The submodules in an index, with their commits."""
    entries = (entry.partition("\t") for entry in git.fields("ls-files", "--stage", "-z") if entry.startswith(GITLINK))
    return {path: details.split()[1] for details, _, path in entries}


def skipped_files(git: Git) -> set[str]:
    """Those that an index marks as outside its sparse checkout."""
    return {path for path, tag in _tags(git).items() if tag == _SKIPPED}


def checked_out_files(git: Git) -> set[str]:
    return {path for path, tag in _tags(git).items() if tag != _SKIPPED}


def _tags(git: Git) -> dict[str, str]:
    # Otherwise git drops the mark where the folder in which it runs has a file of the same name.
    rows = git.with_config({"sparse.expectFilesOutsideOfPatterns": "true"}).fields("ls-files", "-t", "-z")
    return {path: tag for tag, _, path in (row.partition(" ") for row in rows)}
