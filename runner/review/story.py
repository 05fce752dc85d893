"""A run's logs as a story for a person: what was done in which order, without the bulk."""

from collections import deque
from collections.abc import Iterator

from runner.agents import events
from runner.agents.event_log import event_of, parse_line
from runner.agents.protocol import Agent
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.runs.logs import LogName
from runner.store.failure_lines import names_a_failure, without_colour
from runner.text import counted, one_line

_OUTPUT_LINES = 12
_FIRST_LINES = 8
_MOST_FAILURES = 15
_WIDTH = 400
_WHERE = {
    "verify": " for the checks",
    "base": " on the base",
    "base-tests": " with the base's tests",
    "new-tests": " on the base, with the new tests",
}


class _Excerpt:
    """Of one command's output: its start at once, and later the failures in the middle, and its end."""

    def __init__(self) -> None:
        self._seen = 0
        self._failures: list[str] = []
        self._last: deque[bytes] = deque(maxlen=_OUTPUT_LINES)
        self._left_out = 0

    def take(self, lines: list[bytes]) -> Iterator[str]:
        room = max(_FIRST_LINES - self._seen, 0)
        self._seen += len(lines)
        yield from map(_shown, lines[:room])
        held = [*self._last, *lines[room:]]
        middle = held[:-_OUTPUT_LINES]
        self._last.extend(lines[room:])
        self._left_out += len(middle)
        for line in map(_shown, dict.fromkeys(middle)):
            if len(self._failures) == _MOST_FAILURES:
                break
            if names_a_failure(line):
                self._failures.append(line)

    def rest(self) -> Iterator[str]:
        yield from self._failures
        if left_out := self._left_out - len(self._failures):
            yield f"({counted(left_out, 'line')} left out, which --full shows)"
        yield from map(_shown, self._last)
        self._failures.clear()
        self._last.clear()
        self._left_out = 0


def tell(logs: Iterator[tuple[LogName, list[bytes]]], record: RunRecord, agent: Agent, *, full: bool) -> Iterator[str]:
    """All but the headings is indented, so that no guest can pass its words off as one."""
    current = None
    excerpts: dict[LogName, _Excerpt] = {}
    for name, lines in logs:
        if not lines and not name.number:  # only a command is worth a heading before it has said anything
            continue
        if name.kind == agent.name and not (full or record.outcome is Outcome.AGENT_FAILED):
            continue  # its own diagnostics, which hold errors also when all is well
        if name != current:
            yield from map(_indented, excerpts[current].rest() if current else ())
            yield f"== {_heading(name, record, agent)}"
            current = name
        excerpt = excerpts.setdefault(name, _Excerpt())
        told: Iterator[str]
        if name.holds_events:
            told = (text for line in lines for text in _describe_line(line, agent, full))
        else:
            told = map(_whole, lines) if full else excerpt.take(lines)
        yield from map(_indented, told)
    yield from map(_indented, excerpts[current].rest() if current else ())


def _heading(name: LogName, record: RunRecord, agent: Agent) -> str:
    run, _, step = name.kind.rpartition("-")
    where = _WHERE.get(run, "") + (f", attempt {name.attempt}" if name.attempt > 1 else "")
    if name.service:
        user = {"agent": f"for {agent.title}", "shell": "for the shell"}.get(name.kind, "for the checks")
        return f"Service {name.service}, {user}{where}"
    if step in ("setup", "check"):
        commands = record.setup_commands if step == "setup" else record.verify_commands
        # A run that compares may repeat only some of the checks, and numbers those anew.
        is_known = run not in ("base-tests", "new-tests") or step == "setup" or len(commands) == 1
        command = commands[name.number - 1 : name.number] if is_known else []
        return ": ".join([f"{'Set-up' if step == 'setup' else 'Check'}{where}", *map(one_line, command)])
    titles = {"events": agent.title, "subagents": f"{agent.title}'s sub-agents"}
    return titles.get(name.kind, f"{agent.title}'s own log") + where


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n    ")


def _whole(line: bytes) -> str:
    return without_colour(line.decode(errors="replace")).rstrip()


def _shown(line: bytes) -> str:
    return _whole(line[: 4 * _WIDTH])[:_WIDTH]


def _describe_line(line: bytes, agent: Agent, full: bool) -> Iterator[str]:
    document = parse_line(line)
    return _describe(event_of(document, agent), full) if document else iter([_shown(line)])


def _describe(event: events.AgentEvent | None, full: bool) -> Iterator[str]:
    match event:
        case events.CommandStarted(command):
            yield f"$ {command[: events.COMMAND_LIMIT]}"
        case events.CommandEnded(_, exit_code, output):
            lines = output.encode(errors="replace").splitlines()
            excerpt = _Excerpt()
            shown = map(_whole, lines) if full else [*excerpt.take(lines), *excerpt.rest()]
            yield from (f"  {line}" for line in shown)
            if exit_code:
                yield f"  (exit {exit_code})"
        case events.FilesChanged(changes):
            yield from (f"{change.kind}: {change.path}" for change in changes)
        case events.Message(text):
            yield _message(text)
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


def _message(text: str) -> str:
    match parse_line(text.strip().encode(errors="replace")):
        case {"status": str(status), "summary": str(summary)}:
            return f"hands off as {status}: {summary}"
    return f"agent: {text}"
