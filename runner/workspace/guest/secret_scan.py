"""Credentials in the guest's files themselves, which covers the ignored ones that no commit holds."""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace

from runner.credentials.secrets import REDACTED, Secrets
from runner.guest_tree import Entry, GuestTree, changed_since
from runner.workspace.saving.snapshot import FILE_LIMIT

# File times come from a coarser clock than the one that we read.
_CLOCK_SLACK_S = 0.05
_LONGEST_NAME = 240


def files_with_secrets(
    files: GuestTree,
    since: float,
    secrets: Secrets,
    *,
    enter: Callable[[Entry], bool] = lambda folder: True,
    all_entries: list[Entry] | None = None,
) -> Iterator[Entry]:
    """Files, links and folders written ``since`` the login crossed whose name or content holds it.

    ``all_entries`` is what a walk has found already, which spares a large tree another.
    """
    since_ns = int((since - _CLOCK_SLACK_S) * 10**9)
    entries = (all_entries or files.walk(enter=enter, only=changed_since(since_ns))) if secrets else ()
    for entry in (entry for entry in entries if entry.stat.st_ctime_ns >= since_ns):
        with contextlib.suppress(OSError):
            if _holds_secret(files, entry, secrets):
                yield entry


def _holds_secret(files: GuestTree, entry: Entry, secrets: Secrets) -> bool:
    if _is_named_by_secret(entry, secrets):
        return True
    if entry.is_link:
        return secrets.found_in(os.fsencode(files.read_link(entry.path)))
    if not entry.is_file or entry.stat.st_size > FILE_LIMIT:
        return False
    files.grant(entry.path, stat.S_IRUSR)
    with files.open(entry.path) as stream:
        return secrets.found_in_stream(stream)


def _is_named_by_secret(entry: Entry, secrets: Secrets) -> bool:
    """A secret with a slash in it becomes several names. The last of them answers for it."""
    name = os.fsencode(entry.name)
    end = os.fsencode(entry.path[-secrets.reach - len(name) :])
    return secrets.found_in(name) or (secrets.found_in(end) and not secrets.found_in(end.removesuffix(name)))


def scrub(tree: GuestTree, since: float, secrets: Secrets) -> None:
    """Replace each credential with a marker, in place."""
    files = replace(tree, unlock=True)
    # Deepest first, so that renaming a folder moves nothing that is still to come.
    for entry in reversed(list(files_with_secrets(tree, since, secrets))):
        if entry.is_link:
            target = secrets.redact_text(files.read_link(entry.path))
            files.remove(entry.path)
            files.make_link(entry.path, target)
        elif entry.is_file:
            with files.open(entry.path) as old, files.writing(entry.path, mode=stat.S_IMODE(entry.stat.st_mode)) as new:
                new.writelines(secrets.redacted_chunks(old))
        if _is_named_by_secret(entry, secrets):
            _rename(files, entry, secrets)


def _rename(files: GuestTree, entry: Entry, secrets: Secrets) -> None:
    name = secrets.redact(os.fsencode(entry.name))
    if name == os.fsencode(entry.name) or len(name) > _LONGEST_NAME:
        name = REDACTED
    wanted = entry.path.removesuffix(entry.name) + os.fsdecode(name)
    choices = (f"{wanted}_{number}" if number else wanted for number in itertools.count())
    files.move(entry.path, files, next(path for path in choices if not files.exists(path)))
