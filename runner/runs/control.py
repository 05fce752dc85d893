"""Asking a run that another process owns to stop."""

import contextlib
import signal

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.outcomes import State
from runner.pipeline.state import RunState
from runner.process import ProcessIdentity
from runner.runs.ownership import load, locked
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.records import is_live, read_record


def request_stop(paths: RunPaths, signal_number: int | None = None) -> None:
    """A live run saves its work and tears down. Of an interrupted one, only the guest is stopped."""
    if not paths.private.is_dir():
        return
    if not is_live(paths):
        with locked(paths):
            if paths.plan.exists():
                load(paths).sandboxes.stop_all()
        return
    with contextlib.suppress(RunnerError):  # it has not begun
        if read_record(paths)["state"] == State.FINISHED:
            return  # its private folder is being removed, and a new file there would keep it
    try:
        if signal_number:
            write_atomically(paths.stop_request, str(signal_number).encode(), sync=False)
        else:
            paths.stop_request.touch()
    except FileNotFoundError:
        return  # it has just closed
    except OSError:  # the disk is full
        state = RunState(**Journal.read(paths.journal).written["ledger"])
        ProcessIdentity(state.owner_pid, state.owner_started).send(signal.SIGTERM)
