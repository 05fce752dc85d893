"""`runner wait` and `runner stop`."""

import os
from typing import Annotated

import typer

from runner.api import RunHandle, Runner
from runner.cli.options import seconds
from runner.cli.output import AsJson, RunId
from runner.cli.summary import show_result
from runner.outcomes import STILL_RUNNING_EXIT, State

_STOP_WAIT_S = 120


def wait(
    run: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Then exit with 5, and leave it running.")] = None,
    as_json: AsJson = False,
) -> int:
    """Wait for a run's end, and exit with its code."""
    limit = None if timeout is None else seconds("--timeout", timeout)
    return show_result(_handle(run).wait(limit, recover=False), as_json=as_json)


def stop(run: RunId, as_json: AsJson = False) -> int:
    """Stop a run. Its work so far is saved to its branch."""
    record = _handle(run).stop(_STOP_WAIT_S, recover=False)
    show_result(record, as_json=as_json)
    return STILL_RUNNING_EXIT if record.state is State.RUNNING else 0


def _handle(run: str) -> RunHandle:
    # These commands need no repository, and must work in a folder that has been removed.
    return Runner(repo=os.sep).handle(run)
