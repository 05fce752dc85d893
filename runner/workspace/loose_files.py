"""Credentials in the guest's files themselves, which covers the ignored ones that no commit holds."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from runner.auth.leaks import Secrets
from runner.files import grant_owner, open_regular, replacing, walk
from runner.workspace.snapshot import FILE_LIMIT

# File times come from a coarser clock than the one that we read.
_CLOCK_SLACK_S = 0.05


def files_with_secrets(tree: Path, since: float, secrets: Secrets) -> Iterator[Path]:
    """Files, links and folders written ``since`` the login crossed whose name or content holds it."""
    for entry in walk(tree) if secrets else ():
        with contextlib.suppress(OSError):
            details = entry.stat(follow_symlinks=False)
            if details.st_ctime >= since - _CLOCK_SLACK_S and _holds_secret(Path(entry.path), details, secrets):
                yield Path(entry.path)


def _holds_secret(path: Path, details: os.stat_result, secrets: Secrets) -> bool:
    if secrets.found_in(os.fsencode(path.name)):
        return True
    if stat.S_ISLNK(details.st_mode):
        return secrets.found_in(os.fsencode(os.readlink(path)))
    if not stat.S_ISREG(details.st_mode) or details.st_size > FILE_LIMIT:
        return False
    grant_owner(path, stat.S_IRUSR)
    with open_regular(path) as stream:
        return secrets.found_in_stream(stream)


def scrub(tree: Path, since: float, secrets: Secrets) -> None:
    """Replace each credential with a marker, in place."""
    # Deepest first, so that renaming a folder moves nothing that is still to come.
    for path in sorted(files_with_secrets(tree, since, secrets), key=lambda path: -len(path.parts)):
        grant_owner(path.parent, stat.S_IRWXU)
        if path.is_symlink():
            target = secrets.redact_text(os.readlink(path))
            path.unlink()
            path.symlink_to(target)
        elif path.is_file():
            with open_regular(path) as old, replacing(path, mode=stat.S_IMODE(path.stat().st_mode)) as new:
                new.writelines(secrets.redacted_chunks(old))
        if (name := secrets.redact_text(path.name)) != path.name:
            while os.path.lexists(path.with_name(name)):
                name += "_"
            path.rename(path.with_name(name))
