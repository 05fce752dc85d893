"""The events that `codex exec --json` prints."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from runner.agents import events
from runner.models import Usage

# Splitting is slow, and a guest chooses the length.
_LONGEST_UNWRAPPED = 8000
_ID_LIMIT = 100
# Counts are added up, and Python refuses to write a number with thousands of digits.
_COUNT_LIMIT = 2**53
_USAGE_LIMIT = re.compile(
    r"usage limit|quota exceeded|out of credits|spend cap|to use Codex with your ChatGPT plan", re.IGNORECASE
)
# Codex answers a ChatGPT login's 401 with a refresh, and reports only that one's failure.
_UNAUTHORIZED = re.compile(r"status:? 401\b|unauthorized \(401\)|/oauth/token|could not be refreshed", re.IGNORECASE)
# Codex refuses to start, or else goes on with no right to write.
_POSTURE_FORBIDDEN = re.compile(r"requirements do not allow `sandbox_mode|`sandbox_mode`: `\w+` is not in the allowed")


def parse_event(document: Mapping[str, Any]) -> events.AgentEvent | None:
    item = _table(document.get("item"))
    match document.get("type"):
        case "thread.started":
            return events.ConversationStarted(str(document.get("thread_id"))[:_ID_LIMIT])
        case "turn.started":
            return events.TurnStarted()
        case "turn.completed":
            return events.TurnCompleted(usage_in(document))
        case "turn.failed":
            error = document.get("error")
            return _failure(str(error.get("message") if isinstance(error, dict) else error))
        case "error":
            return events.ErrorNotice(str(document.get("message")))
        case "item.started" if item.get("type") == "command_execution":
            return events.CommandStarted(_shell_command(item))
        case "item.completed":
            return _completed(item)
    return None


def parse_last_words(line: str) -> events.AgentEvent | None:
    return events.PostureForbidden(line) if _POSTURE_FORBIDDEN.search(line) else None


def usage_in(document: Mapping[str, Any]) -> Usage:
    counts = _table(document.get("usage")).items()
    return Usage(**{name: count for name, count in counts if type(count) is int and 0 <= count < _COUNT_LIMIT})


def _completed(item: Mapping[str, Any]) -> events.AgentEvent:
    match item.get("type"):
        case "command_execution":
            exit_code = item["exit_code"] if type(item.get("exit_code")) is int else None
            return events.CommandEnded(_shell_command(item), exit_code, str(item.get("aggregated_output") or ""))
        case "file_change" if isinstance(item.get("changes"), list):
            changes = (change for change in item["changes"] if isinstance(change, dict))
            return events.FilesChanged(
                tuple(events.FileChange(str(c.get("kind")), str(c.get("path"))) for c in changes)
            )
        case "agent_message":
            return events.Message(str(item.get("text")))
        case "reasoning":
            return events.Reasoning(str(item.get("text")))
        case "error":
            text = str(item.get("message"))
            return parse_last_words(text) or events.AgentWarning(text)
    return events.OtherActivity(str(item.get("type")), str(item.get("message") or item.get("query") or ""))


def _failure(text: str) -> events.TurnFailed:
    """Codex gives the cause only in words."""
    if _USAGE_LIMIT.search(text):
        return events.TurnFailed(text, "usage_limit")
    if _UNAUTHORIZED.search(text):
        return events.TurnFailed(text, "unauthorized")
    return events.TurnFailed(text, "other")


def _shell_command(item: Mapping[str, Any]) -> str:
    """The command as the model wrote it, without the shell that Codex wraps around it."""
    command = str(item.get("command", ""))
    if len(command) <= _LONGEST_UNWRAPPED and re.match(r"\S*sh -l?c ", command):
        try:
            _shell, _option, *words = shlex.split(command)
        except ValueError:
            return command
        command = " ".join(words)
    return command


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
