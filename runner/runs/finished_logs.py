"""The logs of batches and snippets that nothing will go on from."""

from collections.abc import Iterator
from pathlib import Path

from runner.errors import RunnerError
from runner.store.home import Home
from runner.store.journal import Journal
from runner.store.liveness import HeldLock


def of_batches(home: Home) -> Iterator[Path]:
    """Each is locked until the next is asked for, so that no `--resume` starts on it meanwhile."""
    for folder in sorted(home.batches.glob("[!.]*")):
        if lock := HeldLock.take(folder, 0):
            try:
                if _is_finished(folder):
                    yield folder
            finally:
                lock.release()


def of_snippets(home: Home) -> Iterator[Path]:
    """A snippet has a folder under `open` from before its log is begun until all that it owns is gone."""
    logs = sorted(home.snippets.glob("log/*.jsonl"))
    return (log for log in logs if not (home.snippets / "open" / log.stem).exists())


def _is_finished(folder: Path) -> bool:
    try:
        tasks = Journal.read(folder / "journal.jsonl").written["ledger"].values()
    except RunnerError:  # a newer release wrote it
        return False
    return all(task and task.get("outcome") for task in tasks)
