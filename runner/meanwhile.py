"""Waiting for two things at once, such as two calls of git that do not need each other."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


@contextlib.contextmanager
def meanwhile(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Do ``work`` in a thread during the block, which does not end before it.

    The function that is yielded waits for the result, or raises what ``work`` raised. It may be called afterwards.
    """
    outcome: Future[Result] = Future()

    def settle() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # Not an executor, which takes no work once the calling program's main thread has ended.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(settle,))
    thread.start()
    try:
        yield outcome.result
    finally:
        thread.join()
