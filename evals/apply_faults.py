"""The runner, with a shell script at one moment of an apply: `python -m evals.apply_faults MOMENT SCRIPT ARGUMENTS...`.

The script can kill the runner (`kill -9 $PPID`), fill the disk, or do what a user would.
`STEP` is just before that journal step. `STEP+N` is before the Nth change of a file's name after it, or after `start`.
"""

import itertools
import os
import subprocess
import sys
from typing import Any

from evals.faults import FIRED
from runner.cli import main
from runner.store.journal import Journal, Snapshot

PROGRAM = (sys.executable, "-P", "-m", "evals.apply_faults")
_NAME_CHANGES = ("os.rename", "os.link", "os.remove", "os.rmdir")


def _run_at(moment: str, script: str) -> None:
    target, _, nth = moment.partition("+")
    append = Journal.append
    changes = itertools.count(1)

    def fire() -> None:
        os.write(2, f"{FIRED} at {moment}\n".encode())
        subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)

    def count(event: str, _: tuple[Any, ...]) -> None:
        if event in _NAME_CHANGES and next(changes) == int(nth):
            fire()

    def appending(journal: Journal, step: str, state: Snapshot) -> None:
        if step == target and not nth:
            fire()
        append(journal, step, state)
        if step == target and nth:
            sys.addaudithook(count)

    Journal.append = appending  # type: ignore[method-assign,assignment]
    if target == "start":
        sys.addaudithook(count)


if __name__ == "__main__":
    moment, script, *arguments = sys.argv[1:]
    _run_at(moment, script)
    main(arguments)
