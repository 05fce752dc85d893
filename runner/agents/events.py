"""What an agent can report, in terms that no agent owns. Every text in an event is a guest's data."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from runner.models import Usage

COMMAND_LIMIT = 2000
"""The most of a command that is kept or shown. Cut it only once it is redacted."""
_MOST_COMMANDS = 5000
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class ConversationStarted:
    conversation_id: str


@dataclass(frozen=True)
class TurnStarted:
    pass


@dataclass(frozen=True)
class CommandStarted:
    command: str
    call_id: str | None = None


@dataclass(frozen=True)
class CommandEnded:
    command: str
    exit_code: int | None
    output: str
    call_id: str | None = None
    """Set by an agent that does not repeat the command here. It is that of the `CommandStarted`."""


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


class AgentWarning(ErrorNotice):
    """Something that the user should know, such as a setting that was ignored."""


class PostureForbidden(ErrorNotice):
    """An administrator's policy forbids what `--posture` asks for, so the agent could at most read."""


@dataclass(frozen=True)
class TurnCompleted:
    usage: Usage
    """Of the whole conversation so far."""
    message: str | None = None
    """Where the ending itself holds the last message, no earlier one counts."""


@dataclass(frozen=True)
class TurnFailed:
    text: str
    kind: Literal["usage_limit", "unauthorized", "handoff", "other"]
    """`handoff` is for finished work whose handoff cannot be used, which a repair can mend."""
    usage: Usage | None = None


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
class CommandRun:
    """One command of a turn, and what followed it."""

    command: str
    started_at: float | None = None
    """By the host's clock. Unknown in a turn that is read back from its log."""
    exit_code: int | None = None
    files_changed_after: bool = False
    """By the agent's own tool for edits. What other commands change, only the files can tell."""
    call_id: str | None = None


@dataclass
class Turn:
    """What the events of one turn have shown so far."""

    conversation_id: str | None = None
    ending: TurnCompleted | TurnFailed | None = None
    last_error: str | None = None
    warnings: list[str] = field(default_factory=list)
    is_posture_forbidden: bool = False
    last_message: str | None = None
    runs: list[CommandRun] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """The paths that it changed with its tool for edits."""
    subagent_usage: Usage = field(default_factory=Usage)
    truncated: bool = False

    @property
    def commands(self) -> list[str]:
        return [run.command for run in self.runs]

    def add(self, event: AgentEvent, moment: float | None = None) -> None:
        match event:
            case ConversationStarted(conversation_id):
                self.conversation_id = conversation_id
                self.ending = None
            case TurnStarted():
                self.ending = None
                self.last_message = None
            case TurnCompleted(_, str(message)):
                self.ending = event
                self.last_message = message
            case TurnCompleted() | TurnFailed():
                self.ending = event
            case PostureForbidden():
                self.is_posture_forbidden = True
            case AgentWarning(text):
                self.warnings = [*self.warnings, text][:_MOST_WARNINGS]
            case ErrorNotice(text):
                self.last_error = text
            case Message(text):
                self.last_message = text
            case CommandStarted(command, call_id) if len(self.runs) < _MOST_COMMANDS:
                self.runs.append(CommandRun(command[:COMMAND_LIMIT], moment, call_id=call_id))
            case CommandEnded(command, exit_code, _, call_id):
                command = command[:COMMAND_LIMIT]
                same = (
                    run
                    for run in reversed(self.runs)
                    if (run.call_id == call_id if call_id else run.command == command)
                )
                if latest := next(same, None):
                    latest.exit_code = exit_code
            case FilesChanged():
                for run in takewhile(lambda run: not run.files_changed_after, reversed(self.runs)):
                    run.files_changed_after = True
                self.edited.extend(
                    change.path[:COMMAND_LIMIT] for change in event.changes[: _MOST_COMMANDS - len(self.edited)]
                )
            case Truncated():
                self.truncated = True
                self.last_message = None  # what was dropped may have been a later one

    def add_from_subagent(self, event: AgentEvent) -> None:
        """Its place among the agent's own commands is unknown, so no exit code is kept that could disprove a claim."""
        if isinstance(event, CommandStarted | FilesChanged):
            self.add(event)
