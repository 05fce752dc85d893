"""The checks' own copy of a stored environment's files, made while the agent works.

An overlay would cost nothing, but a check could then neither remove nor rename the folders that set-up made.
"""

import contextlib
import math
import os
import threading
from pathlib import Path

from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.pipeline.context import Run
from runner.store.liveness import HeldLock
from runner.workspace.environments import Environment

# A copy is not synced, so one that an earlier process made may not have survived whole.
_THIS_PROCESS = os.urandom(8).hex()


def begin(run: Run, environment: Environment) -> None:
    folder = private_folder(_folder(run))
    if not (folder / environment.folder.name).exists() and (lock := HeldLock.take(folder, 0)):
        thread = threading.Thread(target=_copy, args=(environment, folder, lock))
        thread.start()
        run.held.callback(thread.join)


def wait(run: Run) -> None:
    with contextlib.suppress(FileNotFoundError):
        if lock := HeldLock.take(_folder(run), math.inf):
            lock.release()


def take(run: Run, environment: Environment, to: Path) -> GuestTree | None:
    """The finished copy, moved to a free path, if there is one."""
    wait(run)
    try:
        return GuestTree((_folder(run) / environment.folder.name).rename(to))
    except FileNotFoundError:
        return None


def _folder(run: Run) -> Path:
    return run.paths.private / f"spare-files-{_THIS_PROCESS}"


def _copy(environment: Environment, folder: Path, lock: HeldLock) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # the checks then copy, and report what fails
        stack.callback(lock.release)
        stack.callback(remove_tree, folder / "partial")
        environment.files.copy(".", GuestTree(folder), "partial")
        (folder / "partial").rename(folder / environment.folder.name)
