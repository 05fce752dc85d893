"""The lines that `turn.sh` prints. It says that a turn has ended only once the command has exited with 0."""

import json
from collections.abc import Mapping
from typing import Any

from runner.agents.events import AgentEvent, CommandStarted, Message, TurnCompleted, TurnFailed
from runner.agents.handoff import HANDOFF_LIMIT
from runner.models import Usage
from runner.units import format_size

_REFUSALS = {
    "link": "is a link",
    "unreadable": "is not a regular file that can be read",
    "empty": "is empty",
    "too_large": f"is larger than {format_size(HANDOFF_LIMIT)}",
}


def announcement(command: str) -> str:
    return json.dumps({"type": "started", "command": command}, ensure_ascii=False)


def parse_event(document: Mapping[str, Any]) -> AgentEvent | None:
    match document:
        case {"type": "started", "command": str(command)}:
            return CommandStarted(command)
        case {"type": "handoff", "text": str(text)}:
            return Message(text)
        case {"type": "handoff.refused", "cause": str(cause)} if cause in _REFUSALS:
            return TurnFailed(f"the handoff file {_REFUSALS[cause]}", "handoff")
        case {"type": "done"}:
            return TurnCompleted(Usage())
    return None
