"""Waiting for two things at once, such as two calls of git that do not need each other."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TypeVar

Result = TypeVar("Result")

_block_has_ended: ContextVar[threading.Event | None] = ContextVar("block_has_ended", default=None)


class Abandoned(Exception):
    """Ends work whose result nobody will ask for. It is no `RunnerError`, which the work might take for an answer."""


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """With this thread's context variables, such as the lock that its git inherits."""
    # Not an executor, which takes no work once the calling program's main thread has ended.
    thread = threading.Thread(target=copy_context().run, args=(work,))
    thread.start()
    return thread


@contextlib.contextmanager
def meanwhile(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Do ``work`` in a thread. The function that is yielded waits for its result, or raises what it raised.

    Work that is still under way when the block ends is abandoned, and its git is stopped.
    """
    outcome: Future[Result] = Future()
    has_ended = threading.Event()

    def settle() -> None:
        _block_has_ended.set(has_ended)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = start_thread(settle)
    try:
        yield outcome.result
    finally:
        has_ended.set()
        thread.join()


def is_abandoned() -> bool:
    """Whether this thread works for a `meanwhile` block that has ended."""
    has_ended = _block_has_ended.get()
    return bool(has_ended and has_ended.is_set())
