"""`runner logs`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from runner.agents import events, registry
from runner.agents.event_log import event_of, parse_line
from runner.agents.protocol import Agent
from runner.cli.output import AsJson, RunId, write
from runner.runs.logs import read_logs
from runner.store.home import Home
from runner.store.records import load_record
from runner.text import printable

_OUTPUT_LINES = 12


def logs(
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print the agent's events alone, as JSON Lines.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what set-up, the services, the agent and the checks did."""
    paths = Home.current().find(run)
    agent = registry.load(load_record(paths).agent)
    lines = read_logs(paths, agent, follow=follow)
    for text in _array(_events(lines)) if as_json else _events(lines) if raw else _readable(lines, agent):
        if not write(printable(text) + "\n", sys.stdout):
            return


def _events(lines: Iterator[tuple[str, bytes]]) -> Iterator[str]:
    return (json.dumps(event) for name, line in lines if name.endswith(".jsonl") and (event := parse_line(line)))


def _array(items: Iterator[str]) -> Iterator[str]:
    yield "["
    for number, item in enumerate(items):
        yield f"{',' if number else ' '}{item}"
    yield "]"


def _readable(lines: Iterator[tuple[str, bytes]], agent: Agent) -> Iterator[str]:
    current = None
    for name, line in lines:
        if name != current:
            current = name
            yield f"== {name}"
        document = parse_line(line) if name.endswith(".jsonl") else None
        # Indented, so that no guest can pass its words off as a heading.
        for text in _describe(event_of(document, agent)) if document else [line.decode(errors="replace").rstrip()]:
            yield "  " + text.replace("\n", "\n    ")


def _describe(event: events.AgentEvent | None) -> Iterator[str]:
    match event:
        case events.CommandStarted(command):
            yield f"$ {command[: events.COMMAND_LIMIT]}"
        case events.CommandEnded(_, exit_code, output):
            lines = output.splitlines()
            if len(lines) > _OUTPUT_LINES:
                yield f"  ({len(lines) - _OUTPUT_LINES} earlier lines are in --raw)"
            yield from (f"  {line[:400]}" for line in lines[-_OUTPUT_LINES:])
            if exit_code:
                yield f"  (exit {exit_code})"
        case events.FilesChanged(changes):
            yield from (f"{change.kind}: {change.path}" for change in changes)
        case events.Message(text):
            yield f"agent: {text}"
        case events.Reasoning(text):
            yield f"thinking: {text}"
        case events.OtherActivity(kind, text):
            yield f"{kind}: {text}"
        case events.ErrorNotice(text) | events.Truncated(text):
            yield f"notice: {text}"
        case events.TurnFailed(text):
            yield f"turn failed: {text}"
        case events.TurnCompleted():
            yield "turn completed"
