"""`runner wait` and `runner stop`."""

import os
from typing import Annotated

import typer

from runner.api import RunHandle, Runner
from runner.cli.here import runner_here
from runner.cli.options import seconds
from runner.cli.output import AsJson, RunId
from runner.cli.summary import show_result
from runner.models import RunRecord
from runner.outcomes import STILL_RUNNING_EXIT, State

_STOP_WAIT_S = 120


def wait(
    run: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Then exit with 5, and leave it running.")] = None,
    as_json: AsJson = False,
) -> int:
    """Wait for a run's end, and exit with its code. With candidates, wait for all, and exit with the winner's."""
    limit = None if timeout is None else seconds("--timeout", timeout)
    handle = _handle(run)
    return _show(handle, handle.wait(limit, recover=False), as_json=as_json)


def stop(run: RunId, as_json: AsJson = False) -> int:
    """Stop a run, or a whole group of candidates. The work so far is saved to its branch."""
    handle = _handle(run)
    record = handle.stop(_STOP_WAIT_S, recover=False)
    _show(handle, record, as_json=as_json)
    return STILL_RUNNING_EXIT if record.state is State.RUNNING else 0


def _handle(run: str) -> RunHandle:
    # Only `last` depends on the repository. The commands must also work in a folder that has been removed.
    return (runner_here() if run == "last" else Runner(repo=os.sep)).handle(run)


def _show(handle: RunHandle, record: RunRecord, *, as_json: bool) -> int:
    if record.group and record.group.id == handle.id:
        from runner.cli.candidates import warn_of_others

        warn_of_others(handle.compare())
    return show_result(record, as_json=as_json)
