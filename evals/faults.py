"""The runner, with one fault: `python -m evals.faults KIND N ARGUMENTS...`.

`before` and `after` kill it with SIGKILL around its Nth journal step, or the step that N names.
`full` fills the disk at its Nth state write.
`removal` kills it before its Nth rename or removal, and `rename` before the first rename to a path that holds N.
`cuts` never stops it, and takes an image's path for N: around each step it leaves a copy of that disk beside the image.
"""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path
from typing import Any

from evals.disks import LoopDisk
from runner.cli import main
from runner.pipeline.context import Context
from runner.store.journal import Journal, Snapshot

FIRED = "FAULT FIRED"
PROGRAM = (sys.executable, "-P", "-m", "evals.faults")


def _fire(where: object) -> None:
    os.write(2, f"{FIRED} at {where}\n".encode())


def _kill_at(moment: str, target: str) -> None:
    append = Journal.append
    steps = itertools.count(1)

    def dying(journal: Journal, step: str, state: Snapshot) -> None:
        is_target = target in (str(next(steps)), step)
        if not is_target or moment == "after":
            append(journal, step, state)
        if is_target:
            _fire(step)
            os.kill(os.getpid(), signal.SIGKILL)

    Journal.append = dying  # type: ignore[method-assign,assignment]


def _fill_disk_at(target: int) -> None:
    writes = itertools.count(1)
    state = os.environ["RUNNER_HOME"]

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        path = str(arguments[0]) if event == "open" else ""
        is_state = path.startswith(state) and path.endswith((".tmp", "journal.jsonl")) and arguments[2] & os.O_CREAT
        if is_state and (number := next(writes)) >= target:
            if number == target:
                _fire(os.path.basename(path))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    sys.addaudithook(on_event)


def _kill_at_removal(target: int) -> None:
    removals = itertools.count(1)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.remove", "os.rmdir", "os.rename") and next(removals) == target:
            _fire(f"{event} {arguments[0]}")
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)


def _kill_at_rename(part_of_path: str) -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.rename" and part_of_path in str(arguments[1]):
            _fire(arguments[1])
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)


def _copy_disk_at_each_step(image: Path) -> None:
    disk = LoopDisk(image, Path(os.environ["RUNNER_HOME"]).parent)
    append = Journal.append
    sync_files = Context.sync_files
    cuts = itertools.count(1)

    def copy(moment: str) -> None:
        disk.commit_names()
        disk.copy_to(image.with_name(f"cut-{next(cuts):02}-{moment}"))

    def appending(journal: Journal, step: str, state: Snapshot) -> None:
        append(journal, step, state)
        copy(step)

    def syncing(context: Context, step: str) -> None:
        copy(f"{step}-unsynced")
        sync_files(context, step)

    Journal.append = appending  # type: ignore[method-assign,assignment]
    Context.sync_files = syncing  # type: ignore[method-assign,assignment]


if __name__ == "__main__":
    kind, number, *arguments = sys.argv[1:]
    if kind == "full":
        _fill_disk_at(int(number))
    elif kind == "removal":
        _kill_at_removal(int(number))
    elif kind == "rename":
        _kill_at_rename(number)
    elif kind == "cuts":
        _copy_disk_at_each_step(Path(number))
    else:
        _kill_at(kind, number)
    main(arguments)
