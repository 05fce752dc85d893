"""Waiting for a whole group, and stopping it. The supervisor does so for each member."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from runner.agents import registry
from runner.errors import RunnerError
from runner.models import Group
from runner.process import TICK_S, Cancellation
from runner.progress import Event
from runner.runs import supervisor
from runner.runs.events import EventReader
from runner.store.home import Home, RunPaths
from runner.store.records import is_live, read_record


def wait(home: Home, group: Group, timeout: float, *, may_recover: bool) -> None:
    """Return when all have ended, or after ``timeout``."""
    for _ in _Waiting(home, group, timeout, may_recover=may_recover).ticks():
        pass


def stop(home: Home, group: Group, timeout: float, *, may_recover: bool) -> None:
    for paths in _present(home, group):
        supervisor.stop(paths)
    stopped = Cancellation()  # so that a recovery runs no checks
    stopped.cancel()
    for _ in _Waiting(home, group, timeout, stopped, may_recover=may_recover).ticks():
        pass


def follow(home: Home, group: Group, cancellation: Cancellation | None = None) -> Iterator[Event]:
    """Every member's events, from its start to one of the kind `ended`. ``cancellation`` stops them all."""
    waiting = _Waiting(home, group, math.inf, cancellation, passes_signal_on=True)
    readers: dict[str, EventReader] = {}
    ended: set[str] = set()
    for _ in waiting.ticks():
        for paths in (paths for paths in waiting.members if paths.id not in ended):
            with contextlib.suppress(RunnerError):  # it has no record yet, or is gone
                if paths.id not in readers:
                    readers[paths.id] = EventReader(paths, registry.load(read_record(paths)["agent"]))
                was_done = waiting.is_done(paths) and not is_live(paths)
                yield from readers[paths.id].new_events()
                if was_done:
                    ended.add(paths.id)
                    record = read_record(paths)
                    yield Event(paths.id, "ended", record["outcome"] or record["state"])


class _Waiting:
    """Each member is waited for in a thread, so that a dead one is recovered at once, and not when its turn comes."""

    def __init__(
        self,
        home: Home,
        group: Group,
        timeout: float,
        cancellation: Cancellation | None = None,
        *,
        may_recover: bool = True,
        passes_signal_on: bool = False,
    ) -> None:
        self._home = home
        self._group = group
        self._deadline = time.monotonic() + timeout
        self._cancellation = cancellation
        self._may_recover = may_recover
        self._passes_signal_on = passes_signal_on
        self._threads: dict[RunPaths, threading.Thread] = {}
        self._errors: list[Exception] = []
        self._has_left = False

    @property
    def members(self) -> list[RunPaths]:
        return list(self._threads)

    def is_done(self, paths: RunPaths) -> bool:
        return not self._threads[paths].is_alive()

    def ticks(self) -> Iterator[None]:
        """Yield again and again while waiting, and once more at the end."""
        try:
            while True:
                # One may open a moment after the others, though before any of them ends.
                at_work = [thread for thread in self._threads.values() if thread.is_alive()]
                new = [paths for paths in _present(self._home, self._group) if paths not in self._threads]
                for paths in new:
                    # A daemon, since a caller may exit without having read to the end.
                    self._threads[paths] = threading.Thread(target=self._wait_for, args=(paths,), daemon=True)
                    self._threads[paths].start()
                yield
                if at_work:
                    at_work[0].join(TICK_S)
                elif not new:
                    break
        finally:
            self._has_left = True
        if self._errors:
            raise self._errors[0]

    def _wait_for(self, paths: RunPaths) -> None:
        try:
            supervisor.wait(
                paths,
                self._deadline - time.monotonic(),
                may_recover=self._may_recover,
                cancellation=self._cancellation,
                passes_signal_on=self._passes_signal_on,
                give_up=lambda: self._has_left,
            )
        except Exception as error:
            # The comparison names one that has no record to read, and ranks the rest.
            if not (isinstance(error, RunnerError) and error.code in ("damaged_run", "not_opened")):
                self._errors.append(error)


def _present(home: Home, group: Group) -> list[RunPaths]:
    return list(filter(supervisor.exists, map(home.run, group.members)))
