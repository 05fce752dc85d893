"""The agent's handoff, beside what the host saw."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from runner.agents import registry
from runner.agents.event_log import read_events
from runner.agents.events import CommandEnded
from runner.outcomes import Outcome
from runner.review.report.outline import Block, Cell, Note, Passage, Table, code, listed, own
from runner.store.records import Document
from runner.text import counted

_MOST_CHECKS = 20


def claims(record: Document, evidence: Path) -> Iterator[Block]:
    handoff = record["handoff"]
    if not handoff:
        if record["attempts"]:
            yield Note(own("The agent gave no valid handoff.", "warn"))
        return
    yield Passage("The agent's summary", handoff["summary"])
    outcome = record["outcome"] or record["state"]
    rows = [
        [own("Status"), own(handoff["status"]), own(outcome, "" if record["exit_code"] == 0 else "bad")],
        [own("Changed files"), listed(handoff["changed_files"]), _files_seen(record)],
    ]
    logged = _logged_commands(record, evidence) if handoff["checks"] else []
    for claim in handoff["checks"][:_MOST_CHECKS]:
        said = code(claim["command"]) + own(f" exited with {claim['exit_code']}")
        rows.append([own("Check"), said, _check_seen(claim, record, logged)])
    if (more := len(handoff["checks"]) - _MOST_CHECKS) > 0:
        rows.append([own("Check"), own(f"and {more} more"), []])
    if handoff["evidence"]:
        looked = record["exit_code"] == 0 or record["checks"]
        seen = own("these files exist") if looked else own("not confirmed", "dim")
        rows.append([own("Evidence"), listed(handoff["evidence"]), seen])
    yield Table(rows, ("", "The agent says", "The host saw"))
    if handoff["open_items"]:
        yield Passage("Left open by the agent", "\n".join(f"- {item}" for item in handoff["open_items"]))


def _files_seen(record: Document) -> Cell:
    changed = set(record["changed_files"])
    claimed = {_meant_by(claim, changed, record) for claim in record["handoff"]["changed_files"]}
    if claimed == changed:
        return own(f"the same {counted(len(changed), 'file')}" if changed else "none", "good")
    cell: Cell = []
    if absent := sorted(claimed - changed):
        cell += own("not in the diff: ", "bad") + listed(absent)
    if unlisted := sorted(changed - claimed):
        cell += own("; " * bool(cell)) + own("also changed: ", "warn") + listed(unlisted)
    return cell


def _meant_by(claim: str, changed: set[str], record: Document) -> str:
    """A claim can be absolute, or relative to the subfolder that the agent started in."""
    path = posixpath.normpath(claim)
    if path in changed:
        return path
    if path.startswith("/"):
        return max((name for name in changed if path.endswith(f"/{name}")), key=len, default=path)
    if record["outcome"] == Outcome.HANDOFF_INVALID:
        return path  # the host found a false claim, so none gets the benefit of the doubt
    ending = "/" + path.rpartition("../")[2]
    return min((name for name in changed if f"/{name}".endswith(ending)), default=path)


def _check_seen(claim: Document, record: Document, logged: list[tuple[str, object]]) -> Cell:
    words = _words(claim["command"])
    if ran := next((check for check in record["checks"] if _words(check["command"]) == words), None):
        ending = "stopped at its deadline" if ran["timed_out"] else f"exit {ran['exit_code']}"
        return own(f"{ending} in a fresh sandbox", "good" if ran["exit_code"] == claim["exit_code"] else "bad")
    exact = [status for command, status in logged if command == words]
    if exact and isinstance(exact[-1], int):
        differs = exact[-1] != claim["exit_code"]
        return own(f"exit {exact[-1]} in the agent's log; not run again", "bad" if differs else "")
    if any(words in command for command, _ in logged):
        return own("part of a command in the agent's log; not run again")
    return own("not in the agent's log", "bad")


def _logged_commands(record: Document, evidence: Path) -> list[tuple[str, object]]:
    logs = sorted(evidence.glob("*events*.jsonl"), key=lambda path: (len(path.name), path.name))
    agent = registry.load(record.get("agent", registry.DEFAULT))
    events = (event for log in logs for event in read_events(log, agent))
    return [(_words(event.command), event.exit_code) for event in events if isinstance(event, CommandEnded)]


def _words(command: str) -> str:
    return " ".join(command.split())
