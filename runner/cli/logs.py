"""`runner logs`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from runner.agents.codex.events import Event, item_of, parse, shell_command
from runner.cli.output import AsJson, RunId, write
from runner.runs.logs import read_logs
from runner.store.home import Home
from runner.store.records import read_record
from runner.text import printable

_OUTPUT_LINES = 12


def logs(
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print Codex's events alone, as JSON Lines.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what set-up, the agent and the checks did."""
    paths = Home.current().find(run)
    read_record(paths)
    lines = read_logs(paths, follow=follow)
    for text in _array(_events(lines)) if as_json else _events(lines) if raw else _readable(lines):
        if not write(printable(text) + "\n", sys.stdout):
            return


def _events(lines: Iterator[tuple[str, bytes]]) -> Iterator[str]:
    return (json.dumps(event) for name, line in lines if name.endswith(".jsonl") and (event := parse(line)))


def _array(items: Iterator[str]) -> Iterator[str]:
    yield "["
    for number, item in enumerate(items):
        yield f"{',' if number else ' '}{item}"
    yield "]"


def _readable(lines: Iterator[tuple[str, bytes]]) -> Iterator[str]:
    current = None
    for name, line in lines:
        if name != current:
            yield f"== {(current := name)}"
        event = parse(line) if name.endswith(".jsonl") else None
        # Indented, so that no guest can pass its words off as a heading.
        for text in _describe(event) if event else [line.decode(errors="replace").rstrip()]:
            yield "  " + text.replace("\n", "\n    ")


def _describe(event: Event) -> Iterator[str]:
    item = item_of(event)
    match event.get("type"), item.get("type"):
        case "item.started", "command_execution":
            yield f"$ {shell_command(item)}"
        case "item.completed", "command_execution":
            output = str(item.get("aggregated_output") or "").splitlines()
            if len(output) > _OUTPUT_LINES:
                yield f"  ({len(output) - _OUTPUT_LINES} earlier lines are in --raw)"
            yield from (f"  {line[:400]}" for line in output[-_OUTPUT_LINES:])
            if item.get("exit_code"):
                yield f"  (exit {item['exit_code']})"
        case "item.completed", "file_change" if isinstance(item.get("changes"), list):
            yield from (f"{c.get('kind')}: {c.get('path')}" for c in item["changes"] if isinstance(c, dict))
        case "item.completed", "agent_message" | "reasoning" as kind:
            yield f"{'agent' if kind == 'agent_message' else 'thinking'}: {item.get('text')}"
        case "item.completed", kind:
            yield f"{kind}: {item.get('message') or item.get('query') or ''}"
        case "error" | "runner.truncated", _:
            yield f"notice: {event.get('message')}"
        case "turn.failed", _:
            error = event.get("error")
            yield f"turn failed: {error.get('message') if isinstance(error, dict) else error}"
        case "turn.completed", _:
            yield "turn completed"
