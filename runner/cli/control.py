"""`runner wait` and `runner stop`."""

from typing import Annotated

import typer

from runner.cli.options import seconds
from runner.cli.output import AsJson, RunId
from runner.cli.summary import exit_code_of, report
from runner.outcomes import STILL_RUNNING_EXIT
from runner.runs.control import request_stop, wait_for
from runner.store.home import Home
from runner.store.records import read_record

_STOP_WAIT_S = 120


def wait(
    run: RunId,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Then exit with 5, and leave it running.")] = None,
    as_json: AsJson = False,
) -> int:
    """Wait for a run's end, and exit with its code."""
    paths = Home.current().find(run)
    wait_for(paths, None if timeout is None else seconds("--timeout", timeout))
    record = read_record(paths)
    report(record, as_json=as_json)
    return exit_code_of(record)


def stop(run: RunId, as_json: AsJson = False) -> int:
    """Stop a run. Its work so far is saved to its branch."""
    paths = Home.current().find(run)
    request_stop(paths)
    ended = wait_for(paths, _STOP_WAIT_S)
    report(read_record(paths), as_json=as_json)
    return 0 if ended else STILL_RUNNING_EXIT
