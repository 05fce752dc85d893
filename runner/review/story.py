"""A run's logs as a story for a person: what was done in which order, without the bulk."""

from collections.abc import Iterator
from itertools import islice

from runner.agents import events
from runner.agents.event_log import event_of, parse_line
from runner.agents.protocol import Agent
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.runs.logs import LogName
from runner.store.failure_lines import names_a_failure, suspect_lines, without_colour
from runner.text import counted, one_line

_OUTPUT_LINES = 12
_FIRST_LINES = 8
_MOST_FAILURES = 15
_WIDTH = 400
_ASCII_SPACES = [space for space in map(chr, range(128)) if space.isspace() and space != "\n"]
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
        self._last = b""
        self._left_out = 0

    def take(self, lines: bytes) -> Iterator[str]:
        """Each line has its line feed. They can be millions, so only those that may be shown are handled singly."""
        *first, later = lines.split(b"\n", _FIRST_LINES - self._seen)
        self._seen += len(first)
        yield from map(_shown, first)
        self._last += later
        if (left_out := self._last.count(b"\n") - _OUTPUT_LINES) > 0:
            middle, *_ = self._last.rsplit(b"\n", _OUTPUT_LINES + 1)
            self._last = self._last[len(middle) + 1 :]
            self._left_out += left_out
            failures = filter(names_a_failure, map(_shown, suspect_lines(middle)))
            self._failures += islice(failures, _MOST_FAILURES - len(self._failures))

    def rest(self) -> Iterator[str]:
        yield from self._failures
        if left_out := self._left_out - len(self._failures):
            yield f"({counted(left_out, 'line')} left out, which --full shows)"
        yield from map(_shown, _split(self._last))
        self._failures.clear()
        self._last = b""
        self._left_out = 0


def tell(logs: Iterator[tuple[LogName, bytes]], record: RunRecord, agent: Agent, *, full: bool) -> Iterator[str]:
    """All but the headings is indented, so that no guest can pass its words off as one."""
    current = None
    excerpts: dict[LogName, _Excerpt] = {}
    for name, lines in logs:
        if not lines and not name.number:  # only a command is worth a heading before it has said anything
            continue
        is_narrative = name.kind == agent.name and agent.traits.prints_plain_text
        if name.kind == agent.name and not (full or is_narrative or record.outcome is Outcome.AGENT_FAILED):
            continue  # its own diagnostics, which hold errors also when all is well
        if name != current:
            yield from map(_indented, excerpts[current].rest() if current else ())
            heading = _heading(name, record, agent)
            yield f"== {heading[:1].upper()}{heading[1:]}"
            current = name
        excerpt = excerpts.setdefault(name, _Excerpt())
        if name.holds_events:
            yield from (_indented(text) for line in _split(lines) for text in _describe_line(line, agent, full))
        elif not (full or is_narrative):
            yield from map(_indented, excerpt.take(lines))
        elif lines:
            yield _every_line(lines, None if full else _WIDTH)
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
    if name.kind == agent.name and agent.traits.prints_plain_text:
        return f"Output of {agent.title}{where}"
    titles = {"events": agent.title, "subagents": f"{agent.title}'s sub-agents"}
    return titles.get(name.kind, f"{agent.title}'s own log") + where


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n    ")


def _split(lines: bytes) -> list[bytes]:
    return lines.split(b"\n")[:-1]


def _every_line(lines: bytes, width: int | None = None) -> str:
    """Indented, and without the last line feed."""
    text = without_colour(lines.decode(errors="replace")).replace("\r\n", "\n")
    if width or _may_have_trailing_space(text):
        stripped = map(str.rstrip, text.split("\n"))
        text = "\n".join([line[:width] for line in stripped] if width else stripped)
    return "  " + text[:-1].replace("\n", "\n  ")


def _may_have_trailing_space(text: str) -> bool:
    """Many times quicker than a pattern, or than a look at each line."""
    return not text.isascii() or any(space in text and f"{space}\n" in text for space in _ASCII_SPACES)


def _shown(line: bytes) -> str:
    return without_colour(line[: 4 * _WIDTH].decode(errors="replace")).rstrip()[:_WIDTH]


def _describe_line(line: bytes, agent: Agent, full: bool) -> Iterator[str]:
    document = parse_line(line)
    return _describe(event_of(document, agent), full) if document else iter([_shown(line)])


def _describe(event: events.AgentEvent | None, full: bool) -> Iterator[str]:
    match event:
        case events.CommandStarted(command):
            yield f"$ {command[: events.COMMAND_LIMIT]}"
        case events.CommandEnded(_, exit_code, output):
            lines = b"\n".join([*output.encode(errors="replace").splitlines(), b""])
            if not full:
                excerpt = _Excerpt()
                yield from (f"  {line}" for line in (*excerpt.take(lines), *excerpt.rest()))
            elif lines:
                yield from _every_line(lines).split("\n")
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
