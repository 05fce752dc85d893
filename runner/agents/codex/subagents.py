"""What Codex's sub-agents did. `codex exec --json` prints none of it, but each keeps a thread in Codex's home."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from runner.agents.codex.conversation import find_conversation
from runner.agents.codex.events import usage_in
from runner.agents.event_log import parse_line
from runner.agents.protocol import SubagentWork
from runner.guest_tree import GuestTree
from runner.models import Usage
from runner.units import MIB

_MOST_THREADS = 100
_READ_LIMIT = 64 * MIB
"""For all threads together."""

Document = Mapping[str, Any]


def subagent_work(home: GuestTree, conversation_id: str) -> SubagentWork:
    main = find_conversation(home, conversation_id)
    files = (entry for entry in home.walk("sessions") if entry.is_file and entry.path != main)
    others = sorted(entry.path for entry in islice(files, _MOST_THREADS))
    if not (main and others):
        return SubagentWork(Usage(), [])
    turns = [_id(entry, "turn_id") for _, entry in _entries(home, [main]) if entry.get("type") == "task_started"]
    own_turns = set(turns)
    usages = []
    output: list[Document] = []
    is_in_turn = False
    # A sub-agent's thread starts with a copy of its parent's, and may hold its own earlier turns.
    for kind, entry in _entries(home, others):
        if entry.get("type") == "task_started":
            is_in_turn = _id(entry, "root_turn_id") in turns[-1:] and _id(entry, "turn_id") not in own_turns
        elif is_in_turn and kind == "token_usage_record":
            usages.append(usage_in(entry))
        elif is_in_turn and entry.get("type") == "item_completed":
            output += _as_printed(entry.get("item"))
    return SubagentWork(Usage.total_of(usages), output)


def _id(entry: Document, name: str) -> str | None:
    value = entry.get(name)
    return value if isinstance(value, str) else None


def _entries(home: GuestTree, paths: list[str]) -> Iterator[tuple[object, Document]]:
    room = _READ_LIMIT
    for path in paths:
        with contextlib.suppress(OSError), home.open(path) as stream:
            while room > 0 and (line := stream.readline(room)):
                room -= len(line)
                match parse_line(line):
                    case {"type": kind, "payload": dict(entry)}:
                        yield kind, entry


def _as_printed(item: object) -> list[Document]:
    match item:
        case {"type": "CommandExecution", "command": list(words), **rest}:
            command = {"type": "command_execution", "command": shlex.join(map(str, words))}
            ending = {key: rest.get(key) for key in ("exit_code", "aggregated_output")}
            return [{"type": "item.started", "item": command}, {"type": "item.completed", "item": command | ending}]
        case {"type": "FileChange", "changes": dict(changes)}:
            listed = [{"path": path, "kind": it.get("type")} for path, it in changes.items() if isinstance(it, dict)]
            return [{"type": "item.completed", "item": {"type": "file_change", "changes": listed}}]
    return []
