"""The agent's handoff, beside what the host saw. What counts as true is for `agents.claims` to say."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from runner.agents import registry
from runner.agents.claims import Judgement, Observed, is_same_command, judge, unsaved_paths
from runner.agents.event_log import read_events
from runner.agents.events import CommandEnded, CommandRun, CommandStarted
from runner.errors import Refusal
from runner.models import ClaimedCheck, Handoff, RunRecord
from runner.outcomes import Outcome
from runner.preflight.request import SavedFlags
from runner.review.report.outline import Block, Cell, Note, Passage, Table, code, listed, own
from runner.sandbox.protocol import GUEST_WORKSPACE
from runner.store.journal import Journal
from runner.text import counted

_MOST_CHECKS = 20

LoggedCommand = CommandStarted | CommandEnded


def claims(record: RunRecord) -> Iterator[Block]:
    handoff = record.handoff
    if not handoff:
        if record.attempts:
            yield _no_handoff(record)
        return
    yield Passage("The agent's summary", handoff.summary)
    yield Table(list(_rows(record, handoff)), ("", "The agent says", "The host saw"))
    if handoff.open_items:
        yield Passage("Left open by the agent", "\n".join(f"- {item}" for item in handoff.open_items))


def _no_handoff(record: RunRecord) -> Note:
    if registry.load(record.agent).traits.needs_handoff or record.outcome is Outcome.HANDOFF_INVALID:
        return Note(own("The agent gave no valid handoff.", "warn"))
    return Note(own("The agent command gave no handoff, which it need not.", "dim"))


def _rows(record: RunRecord, handoff: Handoff) -> Iterator[list[Cell]]:
    logged = _logged_commands(record) if handoff.checks else []
    judgement = judge(handoff, _observed(record, logged))
    succeeded = record.exit_code == 0
    yield [own("Status"), own(handoff.status), own(record.outcome or record.state, "" if succeeded else "bad")]
    yield [own("Changed files"), listed(handoff.changed_files), _files_seen(record, judgement)]
    for claim in handoff.checks[:_MOST_CHECKS]:
        said = code(claim.command) + own(f" exited with {claim.exit_code}")
        yield [own("Check"), said, _check_seen(claim, record, judgement, logged)]
    if more := len(handoff.checks[_MOST_CHECKS:]):
        yield [own("Check"), own(f"and {more} more"), []]
    if handoff.evidence:
        # The files may be gone by now. But with evidence that is missing, a run ends as a false claim.
        seen = own("these files exist") if _had_true_claims(record) else own("not confirmed", "dim")
        yield [own("Evidence"), listed(handoff.evidence), seen]


def _had_true_claims(record: RunRecord) -> bool:
    return record.exit_code == 0 or record.outcome is Outcome.CHECKS_FAILED


def _observed(record: RunRecord, logged: list[LoggedCommand]) -> Observed:
    evidence = Path(record.run_dir)
    state = Journal.read(evidence / "journal.jsonl").written["ledger"]
    return Observed(
        changed=set(record.changed_files),
        own_changes=record.changed_files,
        unsaved=unsaved_paths(record.flagged_files),
        runs=[CommandRun(event.command) for event in logged],
        workspace=state.get("guest_workspace") or _mounted_workspace(record),
        subfolder=state.get("subfolder") or _saved_subfolder(evidence),
    )


def _mounted_workspace(record: RunRecord) -> str:
    """For a run whose journal stayed on another machine. A back end that keeps host paths lists the workspace first."""
    mounts = [mount for sandbox in record.sandboxes if sandbox.role == "agent" for mount in sandbox.mounts]
    writable = [mount.target for mount in mounts if mount.mode != "ro"]
    return GUEST_WORKSPACE if GUEST_WORKSPACE in writable else next(iter(writable), GUEST_WORKSPACE)


def _saved_subfolder(evidence: Path) -> str:
    with contextlib.suppress(Refusal):  # a damaged run still gets its report
        return SavedFlags.read(evidence).subfolder
    return "."


def _files_seen(record: RunRecord, judgement: Judgement) -> Cell:
    cell: Cell = []
    if judgement.unchanged_files:
        cell += own("not in the diff: ", "warn" if _had_true_claims(record) else "bad") + listed(
            judgement.unchanged_files
        )
    if judgement.unlisted_files:
        cell += own("; " if cell else "") + own("also changed: ", "warn") + listed(judgement.unlisted_files)
    agreed = f"the same {counted(len(record.changed_files), 'file')}" if record.changed_files else "none"
    return cell or own(agreed, "good")


def _check_seen(claim: ClaimedCheck, record: RunRecord, judgement: Judgement, logged: list[LoggedCommand]) -> Cell:
    if ran := next((check for check in record.checks if is_same_command(claim.command, check.command)), None):
        ending = "stopped at its deadline" if ran.timed_out else f"exit {ran.exit_code}"
        return own(f"{ending} in a fresh sandbox", "good" if ran.exit_code == claim.exit_code else "bad")
    if registry.load(record.agent).traits.prints_plain_text:  # its log names no commands
        return own("not run again")
    if claim.command in judgement.unseen_checks:
        return own("not in the agent's log", "bad")
    match next((event for event in reversed(logged) if is_same_command(claim.command, event.command)), None):
        case None:
            return own("part of a command in the agent's log; not run again")
        case CommandEnded(exit_code=int(status)):
            return own(f"exit {status} in the agent's log; not run again", "" if status == claim.exit_code else "bad")
        case _:
            return own("in the agent's log, with no exit code; not run again")


def _logged_commands(record: RunRecord) -> list[LoggedCommand]:
    """Of all attempts, oldest first. Those of sub-agents come before the agent's own."""
    folder = Path(record.run_dir)
    own = sorted(folder.glob("*events*.jsonl"), key=lambda path: (len(path.name), path.name))
    logs = [*sorted(folder.glob("*subagents.jsonl")), *own]
    agent = registry.load(record.agent)
    return [event for log in logs for event in read_events(log, agent) if isinstance(event, LoggedCommand)]
