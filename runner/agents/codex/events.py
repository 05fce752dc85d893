"""Codex's stream of JSON events: storing it within bounds, and working out how the turn ended."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from runner.models import Usage
from runner.units import MIB, format_size

LINE_LIMIT = 4 * MIB
EVENTS_LIMIT = 64 * MIB
# Past the limit, events that decide the verdict are still stored for a while, so that recovery can judge.
_RESERVE = 8 * MIB
_MOST_COMMANDS = 5000
_COMMAND_LIMIT = 2000
_USAGE_LIMIT = re.compile(r"usage limit|quota exceeded", re.IGNORECASE)

Event = dict[str, Any]


def parse(line: bytes) -> Event | None:
    if not line.startswith(b"{"):
        return None
    try:
        event = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def item_of(event: Event) -> Event:
    item = event.get("item")
    return item if isinstance(item, dict) else {}


def shell_command(item: Event) -> str:
    """The command as the model wrote it, without the shell that Codex wraps around it."""
    import shlex

    command = str(item.get("command", ""))
    if len(command) <= 4 * _COMMAND_LIMIT and re.match(r"\S*sh -l?c ", command):
        try:
            command = " ".join(shlex.split(command)[2:])
        except ValueError:
            return command[:_COMMAND_LIMIT]
    return command[:_COMMAND_LIMIT]


@dataclass
class Turn:
    """What the events have shown so far. `error` events are retry notices, so only a closing event decides."""

    thread_id: str | None = None
    completed: bool = False
    failure: str | None = None
    last_error: str | None = None
    last_message: str | None = None
    usage: Usage = field(default_factory=Usage)
    commands: list[str] = field(default_factory=list)
    truncated: bool = False

    @classmethod
    def replay(cls, path: Path) -> "Turn":
        turn = cls()
        for event in read_events(path):
            turn.absorb(event)
        return turn

    @property
    def closed(self) -> bool:
        return self.completed or self.failure is not None

    @property
    def hit_usage_limit(self) -> bool:
        return bool(self.failure and _USAGE_LIMIT.search(self.failure))

    def absorb(self, event: Event) -> None:
        item = item_of(event)
        match event.get("type"), item.get("type"):
            case "thread.started", _:
                self.thread_id = str(event.get("thread_id"))[:100]
            case "turn.started", _:
                self.completed, self.failure, self.last_message = False, None, None
            case "turn.completed", _:
                self.completed, self.failure = True, None
                counts = event["usage"] if isinstance(event.get("usage"), dict) else {}
                self.usage = Usage(**{key: value for key, value in counts.items() if type(value) is int})
            case "turn.failed", _:
                error = event.get("error")
                self.completed, self.failure = False, str(error.get("message") if isinstance(error, dict) else error)
            case "error", _:
                self.last_error = str(event.get("message"))
            case "item.completed", "agent_message":
                self.last_message = str(item.get("text"))
            case "item.started", "command_execution" if len(self.commands) < _MOST_COMMANDS:
                self.commands.append(shell_command(item))
            case "runner.truncated", kind:
                self.truncated = True
                if kind == "agent_message":
                    self.last_message = None  # an earlier message must not pass for the last one


def read_events(path: Path) -> Iterator[Event]:
    if path.exists():
        with path.open("rb") as stream:
            yield from filter(None, map(parse, stream))


class EventLog:
    """Splits Codex's output on line feeds, in bounded memory, and stores it as JSON Lines."""

    def __init__(self, stream: BinaryIO, on_event: Callable[[Event], None], limit: int = EVENTS_LIMIT) -> None:
        self._stream = stream
        self._on_event = on_event
        self._room = limit
        self._line = bytearray()
        self._skipping = False

    def write(self, chunk: bytes) -> None:
        if self._room <= 0 and not self._line and not self._skipping and b"{" not in chunk:
            return
        *ends, start = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            self.flush()
        self._extend(start)

    def flush(self) -> None:
        line, self._line, self._skipping = bytes(self._line), bytearray(), False
        event = parse(line)
        if event:
            self._on_event(event)
        if line and (self._room > 0 or (event and self._room > -_RESERVE and _decides(event))):
            had_room = self._room > 0
            self._room -= self._stream.write(line + b"\n")
            if had_room and self._room <= 0:
                self._mark("the event log is full: from here on, only messages and the turn's end are kept")

    def _extend(self, data: bytes) -> None:
        if self._skipping:
            return
        self._line += data
        if len(self._line) > LINE_LIMIT:
            was_message = b'"agent_message"' in self._line[:200]
            self._line, self._skipping = bytearray(), True
            self._mark(f"a line above {format_size(LINE_LIMIT)} was dropped", "agent_message" if was_message else None)

    def _mark(self, message: str, item_type: str | None = None) -> None:
        event = {"type": "runner.truncated", "message": message, "item": {"type": item_type}}
        self._on_event(event)
        if self._room > -_RESERVE:
            self._room -= self._stream.write(json.dumps(event).encode() + b"\n")


def _decides(event: Event) -> bool:
    return str(event.get("type")).startswith("turn.") or item_of(event).get("type") == "agent_message"
