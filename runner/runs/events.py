"""A run's events on disk, for those who follow it from another process, or come late.

They are written among the raw logs, and so reach the evidence only once they are redacted.
"""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import get_args

from runner.agents.protocol import Agent
from runner.credentials.secrets import Secrets
from runner.process import TICK_S
from runner.progress import Event, EventKind, Listener
from runner.runs.logs import learn_secrets
from runner.store.home import Home, RunPaths
from runner.store.records import is_live
from runner.units import MIB

EVENTS_FILE = "progress.jsonl"
_ROOM_FOR_COMMANDS = 4 * MIB  # the guest decides how many there are


def storing(home: Home, listener: Listener | None) -> Listener:
    """A listener that stores each event, and then passes it on."""

    def on_event(event: Event) -> None:
        with contextlib.suppress(OSError):  # only for onlookers
            _append(home.run(event.run_id), event)
        if listener:
            listener(event)

    return on_event


def _append(paths: RunPaths, event: Event) -> None:
    # A notification's warning comes after the run is closed, when every secret is known and so left out of it.
    folder = paths.spool if paths.spool.is_dir() else paths.evidence
    line = json.dumps({"kind": event.kind, "text": event.text}).encode() + b"\n"
    with (folder / EVENTS_FILE).open("ab") as stream:
        if event.kind != "command" or stream.tell() + len(line) <= _ROOM_FOR_COMMANDS:
            stream.write(line)


class EventReader:
    """Gives each of a run's events once. It counts lines, since redaction shifts every offset."""

    def __init__(self, paths: RunPaths, agent: Agent) -> None:
        self._paths = paths
        self._agent = agent
        self._secrets = Secrets()
        self._lines_read = 0
        self._file_read: tuple[int, int] | None = None

    def follow(self) -> Iterator[Event]:
        """Those not yet given, until no process owns the run."""
        while True:
            was_live = is_live(self._paths)
            yield from self.new_events()
            if not was_live:
                return
            time.sleep(TICK_S)

    def new_events(self) -> Iterator[Event]:
        """Those not yet given, without waiting for more."""
        return filter(None, map(self._event_in, self._new_lines()))

    def _new_lines(self) -> list[bytes]:
        for folder in (self._paths.spool, self._paths.evidence):
            with contextlib.suppress(FileNotFoundError):
                status = (folder / EVENTS_FILE).stat()
                if self._file_read == (status.st_ino, status.st_size):
                    return []
                *whole_lines, _ = (folder / EVENTS_FILE).read_bytes().split(b"\n")
                learn_secrets(self._paths, self._agent, self._secrets)
                if folder == self._paths.spool and not (folder / EVENTS_FILE).exists():
                    continue  # the run has closed meanwhile, and taken its secrets along
                self._file_read = (status.st_ino, status.st_size)
                new_lines = whole_lines[self._lines_read :]
                self._lines_read += len(new_lines)
                return new_lines
        return []

    def _event_in(self, line: bytes) -> Event | None:
        try:
            stored = json.loads(line)
        except ValueError:
            return None  # a write that was cut short
        match stored:
            case {"kind": kind, "text": str(text)} if kind in get_args(EventKind):
                return Event(self._paths.id, kind, text if kind == "phase" else self._secrets.redact_text(text))
        return None
