"""`runner logs`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from runner.agents import registry
from runner.agents.event_log import parse_line
from runner.cli.here import run_named
from runner.cli.output import AsJson, RunId, write
from runner.cli.summary import say_verdict
from runner.review.story import tell
from runner.runs.logs import LogName, read_logs
from runner.store.records import load_record, read_record
from runner.text import printable


def logs(
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Print all of each command's output.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print the agent's events alone, as JSON Lines.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what set-up, the services, the agent and the checks did."""
    paths = run_named(run)
    record = load_record(paths)
    agent = registry.load(record.agent)
    found = read_logs(paths, agent, follow=follow)
    if as_json or raw:
        _print(_array(_events(found)) if as_json else _events(found))
        return
    _print(tell(found, record, agent, full=full))
    say_verdict(read_record(paths))


def _print(lines: Iterator[str]) -> None:
    for text in lines:
        if not write(printable(text) + "\n", sys.stdout):
            return


def _events(found: Iterator[tuple[LogName, bytes]]) -> Iterator[str]:
    lines = (line for name, lines in found if name.holds_events for line in lines.split(b"\n"))
    return map(json.dumps, filter(None, map(parse_line, lines)))


def _array(items: Iterator[str]) -> Iterator[str]:
    yield "["
    for number, item in enumerate(items):
        yield f"{',' if number else ' '}{item}"
    yield "]"
