"""An agent's output as JSON Lines: storing it within bounds, and reading it back."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from runner.agents.events import (
    AgentEvent,
    CommandEnded,
    CommandStarted,
    Message,
    Truncated,
    TurnCompleted,
    TurnFailed,
    TurnStarted,
)
from runner.agents.protocol import Agent
from runner.units import MIB, format_size

EVENTS_LOG = "events.jsonl"
LINE_LIMIT = 4 * MIB
EVENTS_LIMIT = 64 * MIB
# Past the limit, events that decide the verdict are still stored for a while, so that recovery can judge.
_RESERVE = 8 * MIB
_DECIDING = (TurnStarted, Message, TurnCompleted, TurnFailed)
_TRUNCATED = "runner.truncated"


def parse_line(line: bytes) -> dict[str, Any] | None:
    """The JSON object on a line, if it holds one."""
    if not line.startswith(b"{"):
        return None
    try:
        document: dict[str, Any] = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return document


def event_of(document: dict[str, Any], agent: Agent) -> AgentEvent | None:
    if document.get("type") == _TRUNCATED:
        return Truncated(str(document.get("message")))
    return agent.parse_event(document)


def read_events(path: Path, agent: Agent) -> Iterator[AgentEvent]:
    """The end of each command names that command, whether or not the agent did."""
    if not path.exists():
        return
    running: dict[str, str] = {}
    with path.open("rb") as stream:
        documents = filter(None, map(parse_line, stream))
        for event in filter(None, (event_of(document, agent) for document in documents)):
            if isinstance(event, CommandStarted) and event.call_id:
                running[event.call_id] = event.command
            if isinstance(event, CommandEnded) and event.call_id:
                yield replace(event, command=running.pop(event.call_id, ""))
            else:
                yield event


class EventLog:
    """Splits the output on line feeds, in bounded memory. ``on_event`` hears of an event before it is stored."""

    def __init__(
        self, stream: BinaryIO, agent: Agent, on_event: Callable[[AgentEvent], None], limit: int = EVENTS_LIMIT
    ) -> None:
        self._stream = stream
        self._agent = agent
        self._on_event = on_event
        self._room = limit
        self._line = bytearray()
        self._skipping = False
        self._is_full = False

    def write(self, chunk: bytes) -> None:
        if self._is_full and not self._line and not self._skipping and b"{" not in chunk:
            return
        *ends, start = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            self.flush()
        self._extend(start)

    def flush(self) -> None:
        line = bytes(self._line)
        self._line = bytearray()
        self._skipping = False
        if not line:
            return
        document = parse_line(line)
        event = event_of(document, self._agent) if document else None
        if event:
            self._on_event(event)
        if self._room > 0 or isinstance(event, _DECIDING):
            self._store(line)
        elif not self._is_full:
            self._is_full = True
            self._mark("the event log is full: from here on, only messages and the turn's end are kept")

    def _extend(self, data: bytes) -> None:
        if self._skipping:
            return
        self._line += data
        if len(self._line) > LINE_LIMIT:
            self._line = bytearray()
            self._skipping = True
            self._mark(f"a line above {format_size(LINE_LIMIT)} was dropped")

    def _mark(self, message: str) -> None:
        self._on_event(Truncated(message))
        self._store(json.dumps({"type": _TRUNCATED, "message": message, "item": {"type": None}}).encode())

    def _store(self, line: bytes) -> None:
        if self._room > -_RESERVE:
            self._room -= self._stream.write(line + b"\n")
