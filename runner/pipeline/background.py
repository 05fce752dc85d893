"""Work that is done ahead, in a thread, while the agent thinks."""

import contextlib
import threading
from collections.abc import Callable

from runner.meanwhile import start_thread

LAUNCH_S = 0.05
"""Until the agent's sandbox has started, which needs the interpreter at every step."""
FIRST_REQUEST_S = 1
"""Until the agent has asked the model. It needs the CPUs and the disk before that, and hardly at all while it waits."""


class Background:
    def __init__(self, *ignored: type[Exception]) -> None:
        """``ignored`` are the failures that whoever needs the work will meet again, and report."""
        self._ignored = ignored
        self._thread: threading.Thread | None = None
        self._is_needed = threading.Event()

    @property
    def has_begun(self) -> bool:
        return self._thread is not None

    def begin(self, work: Callable[[], object], delay: float) -> None:
        """After ``delay`` seconds, or as soon as somebody waits for it."""
        self._is_needed.clear()

        def quietly() -> None:
            self._is_needed.wait(delay)
            with contextlib.suppress(*self._ignored):
                work()

        self._thread = start_thread(quietly)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether nothing is under way any more."""
        if not (thread := self._thread):
            return True
        self._is_needed.set()
        thread.join(timeout)
        return not thread.is_alive()
