"""Removing a large tree takes seconds, so it is done only while an agent works. What is left waits for a later run."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from runner.files import remove_tree
from runner.guest_tree import Entry, GuestTree
from runner.meanwhile import is_abandoned, meanwhile
from runner.pipeline.context import Context
from runner.pipeline.guests.between_runs import has_room, may_leave_files
from runner.store.cache_entries import CacheEntries

_PREFIX = "checks"
_MOST_ENTRIES = 4
# In the run's private folder, where a kill leaves it to recovery.
_TAKEN = "spare-trash"
_REMOVALS_AT_ONCE = 4
# Each folder is reached from the root, and a guest can nest them without end.
_DEEPEST_SHARED_OUT = 16


class Trash:
    def __init__(self, context: Context, has_time: Callable[[], bool]) -> None:
        self._context = context
        self._has_time = has_time
        # One for all repositories, so that any run empties it.
        self._entries = CacheEntries(context.paths.home.cache / "trash", _PREFIX, context.held)

    def discard(self, folder: Path) -> None:
        """The folder of one of this run's checks. It is gone from its place afterwards."""
        if may_leave_files(self._context) and not self._may_hold_secret():
            self._remove_or_leave(folder, folder.name)
        else:
            remove_large_tree(folder)

    def empty(self) -> None:
        """As far as the time goes, and wholly on a disk that is short of room."""
        taken = self._context.paths.private / _TAKEN
        for entry in self._entries.named():
            is_due = self._has_time() or not (has_room(self._context) or self._context.cancelled())
            if is_due and self._entries.take(entry, taken):
                self._remove_or_leave(taken, entry.name.removeprefix(f"{_PREFIX}-"))

    def _remove_or_leave(self, folder: Path, name: str) -> None:
        remove_large_tree(folder, goes_on=self._has_time)
        if folder.exists() and has_room(self._context) and len(self._entries.named()) < _MOST_ENTRIES:
            with contextlib.suppress(OSError):
                self._entries.put(folder, name)
        remove_large_tree(folder)

    def _may_hold_secret(self) -> bool:
        """The checks get copies of files such as `.env`, and may write down a token or a secret variable."""
        plan = self._context.plan
        return bool(plan.setup_secrets.values or plan.source.included or self._context.secrets.hidden_values())


def remove_large_tree(path: Path, *, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Removing a file that has reached the disk waits for it, so several wait at once."""
    tree = GuestTree(path, unlock=True)

    def enter(folder: Entry) -> bool:
        return folder.path.count("/") < _DEEPEST_SHARED_OUT and goes_on()

    folders = iter([folder.path for folder in tree.walk(enter=enter, only=lambda file: False)])

    def remove_files() -> None:
        while goes_on() and not is_abandoned() and (folder := next(folders, None)):
            with contextlib.suppress(OSError):  # it is tried again below
                tree.remove_files(folder)

    with contextlib.ExitStack() as threads:
        for wait in [threads.enter_context(meanwhile(remove_files)) for _ in range(_REMOVALS_AT_ONCE)]:
            wait()
    if goes_on():
        remove_tree(path)
