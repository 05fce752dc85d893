"""The runner, with one fault: `python -m evals.faults KIND N ARGUMENTS...`.

`before` and `after` kill it with SIGKILL around its Nth journal step. `full` fills the disk at its Nth state write.
"""

import errno
import itertools
import os
import signal
import sys
from typing import Any

from runner.cli import main
from runner.store.journal import Journal, Snapshot

FIRED = "FAULT FIRED"
PROGRAM = (sys.executable, "-P", "-m", "evals.faults")


def _fire(where: object) -> None:
    os.write(2, f"{FIRED} at {where}\n".encode())


def _kill_at(moment: str, target: int) -> None:
    append, steps = Journal.append, itertools.count(1)

    def dying(journal: Journal, step: str, state: Snapshot) -> None:
        is_target = next(steps) == target
        if not is_target or moment == "after":
            append(journal, step, state)
        if is_target:
            _fire(step)
            os.kill(os.getpid(), signal.SIGKILL)

    Journal.append = dying  # type: ignore[method-assign,assignment]


def _fill_disk_at(target: int) -> None:
    writes, state = itertools.count(1), os.environ["RUNNER_HOME"]

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        path = str(arguments[0]) if event == "open" else ""
        is_state = path.startswith(state) and path.endswith((".tmp", "journal.jsonl")) and arguments[2] & os.O_CREAT
        if is_state and (number := next(writes)) >= target:
            if number == target:
                _fire(os.path.basename(path))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    sys.addaudithook(on_event)


if __name__ == "__main__":
    kind, number, *arguments = sys.argv[1:]
    if kind == "full":
        _fill_disk_at(int(number))
    else:
        _kill_at(kind, int(number))
    main(arguments)
