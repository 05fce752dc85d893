"""Removing a large tree takes seconds, so it is done while an agent works. What is left can wait for a later run."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from runner.errors import RunnerError
from runner.files import remove_tree
from runner.guest_tree import Entry, GuestTree
from runner.meanwhile import is_abandoned, meanwhile
from runner.pipeline.context import Context
from runner.pipeline.guests.between_runs import has_room, may_leave_files
from runner.store.cache_entries import CacheEntries
from runner.store.locks import exclusively

_MOST_ENTRIES = 4
_REMOVALS_AT_ONCE = 4
# Each folder is reached from the root, and a guest can nest them without end.
_DEEPEST_SHARED_OUT = 16


class Trash:
    def __init__(self, context: Context, has_time: Callable[[], bool]) -> None:
        self._context = context
        self._has_time = has_time
        # One for all repositories, so that any run empties it.
        self._entries = CacheEntries(context.paths.home.cache / "trash", "checks", context.held)

    def discard(self, folder: Path) -> None:
        """The folder of one of this run's checks. Where the trash cannot take it, all of it is removed now."""
        if may_leave_files(self._context) and not self._may_hold_secret():
            remove_large_tree(folder, goes_on=self._has_time)
            if not folder.exists() or self._put(folder):
                return
        remove_large_tree(folder)

    def empty(self) -> None:
        """In place and with no lock, so that `clean` can take an entry at any moment."""
        is_short_of_room = not has_room(self._context)

        def goes_on() -> bool:
            return self._has_time() or (is_short_of_room and not self._context.cancelled())

        for entry in self._entries.named():
            with contextlib.suppress(OSError):  # somebody else is removing it too
                remove_large_tree(entry, goes_on=goes_on)

    def _put(self, folder: Path) -> bool:
        with contextlib.suppress(OSError, RunnerError), exclusively(self._context.paths.home.locks / "trash.lock"):
            if len(self._entries.named()) < _MOST_ENTRIES:
                self._entries.put(folder, folder.name)
                return True
        return False

    def _may_hold_secret(self) -> bool:
        """The checks get copies of files such as `.env`, and may write down a token or a secret variable."""
        plan = self._context.plan
        return bool(plan.setup_secrets.values or plan.source.included or self._context.secrets.hidden_values())


def remove_large_tree(path: Path, *, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Removing a file that has reached the disk waits for it, so several wait at once."""
    if not goes_on():
        return
    tree = GuestTree(path, unlock=True)

    def enter(folder: Entry) -> bool:
        return folder.path.count("/") < _DEEPEST_SHARED_OUT and goes_on()

    folders = iter([folder.path for folder in tree.walk(enter=enter, only=lambda file: False)])

    def is_wanted() -> bool:
        return goes_on() and not is_abandoned()

    def remove_files() -> None:
        while is_wanted() and (folder := next(folders, None)):
            with contextlib.suppress(OSError):  # it is tried again below
                tree.remove_files(folder, goes_on=is_wanted)

    with contextlib.ExitStack() as threads:
        for wait in [threads.enter_context(meanwhile(remove_files)) for _ in range(_REMOVALS_AT_ONCE)]:
            wait()
    if goes_on():
        remove_tree(path)
