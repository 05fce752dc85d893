"""What an agent can report, in terms that no agent owns. Every text in an event is a guest's data."""

from dataclasses import dataclass, field
from typing import Literal

from runner.models import Usage

COMMAND_LIMIT = 2000
"""The most of a command that is kept or shown. Cut it only once it is redacted."""
_MOST_COMMANDS = 5000


@dataclass(frozen=True)
class ConversationStarted:
    conversation_id: str


@dataclass(frozen=True)
class TurnStarted:
    pass


@dataclass(frozen=True)
class CommandStarted:
    command: str


@dataclass(frozen=True)
class CommandEnded:
    command: str
    exit_code: int | None
    output: str


@dataclass(frozen=True)
class FileChange:
    kind: str
    path: str


@dataclass(frozen=True)
class FilesChanged:
    changes: tuple[FileChange, ...]


@dataclass(frozen=True)
class Message:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class OtherActivity:
    """Such as a web search."""

    kind: str
    text: str


@dataclass(frozen=True)
class ErrorNotice:
    """Often only a retry, so it decides nothing."""

    text: str


@dataclass(frozen=True)
class TurnCompleted:
    usage: Usage
    """Of the whole conversation so far."""


@dataclass(frozen=True)
class TurnFailed:
    text: str
    kind: Literal["usage_limit", "unauthorized", "other"]


@dataclass(frozen=True)
class Truncated:
    """The runner's own: output was dropped here."""

    text: str


AgentEvent = (
    ConversationStarted
    | TurnStarted
    | CommandStarted
    | CommandEnded
    | FilesChanged
    | Message
    | Reasoning
    | OtherActivity
    | ErrorNotice
    | TurnCompleted
    | TurnFailed
    | Truncated
)


@dataclass
class Turn:
    """What the events of one turn have shown so far."""

    conversation_id: str | None = None
    ending: TurnCompleted | TurnFailed | None = None
    last_error: str | None = None
    last_message: str | None = None
    commands: list[str] = field(default_factory=list)
    truncated: bool = False

    def add(self, event: AgentEvent) -> None:
        match event:
            case ConversationStarted(conversation_id):
                self.conversation_id = conversation_id
            case TurnStarted():
                self.ending = None
                self.last_message = None
            case TurnCompleted() | TurnFailed():
                self.ending = event
            case ErrorNotice(text):
                self.last_error = text
            case Message(text):
                self.last_message = text
            case CommandStarted(command) if len(self.commands) < _MOST_COMMANDS:
                self.commands.append(command[:COMMAND_LIMIT])
            case Truncated():
                self.truncated = True
                self.last_message = None  # what was dropped may have been a later one
