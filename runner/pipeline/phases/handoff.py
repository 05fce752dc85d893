"""Phase: the handoff's form, and then its claims against what the host saw."""

import posixpath
from collections.abc import Sequence

from runner.agents.handoff import InvalidHandoff, parse_handoff
from runner.guest_tree import GuestTree
from runner.models import Handoff
from runner.outcomes import Outcome
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases.agent import stored_turn
from runner.text import some_of, storable
from runner.workspace.snapshot import changes


def judge(run: Run) -> None:
    if run.ledger.cause or run.ledger.judged or run.plan.kind != "task":
        return
    run.enter("handoff")
    try:
        _judge(run)
    except Halt as halt:
        run.ledger.cause = halt.cause
    run.ledger.judged = True
    run.note("handoff.judged")


def _judge(run: Run) -> None:
    turn = stored_turn(run)
    message = turn.last_message
    try:
        handoff, warnings = parse_handoff(message, run.id)
    except InvalidHandoff as invalid:
        run.log(run.log_name("last-message.txt")).write_text(message or "", errors="replace")
        raise Halt(Outcome.HANDOFF_INVALID, invalid.describe(run.quote)) from None
    run.record.handoff = handoff
    for warning in warnings:
        run.warn(warning)
    if handoff.status != "done":
        raise Halt(Outcome.BLOCKED, f"the agent's status is {handoff.status}: {run.quote(handoff.summary, 300)}")
    own = _own_changes(run)
    _check_files(run, handoff, own)
    if unseen := [check.command for check in handoff.checks if not _was_run(check.command, turn.commands)]:
        run.warn(f"the agent claims checks that its event log never shows: {some_of(list(map(run.quote, unseen)))}")
    # After a timeout, the work may have been complete already.
    finishes_earlier_work = run.plan.earlier and not run.plan.earlier.succeeded and run.record.changed_files
    if not (own or finishes_earlier_work or run.settings.allow_empty):
        raise Halt(Outcome.NO_CHANGE, "the agent claims to be done, but changed nothing (--allow-empty accepts that)")


def _own_changes(run: Run) -> set[str]:
    if run.start == run.base:
        return set(run.record.changed_files)
    return set(map(storable, changes(run.workspace.staging, run.start, str(run.record.result_commit))))


def _check_files(run: Run, handoff: Handoff, own: set[str]) -> None:
    changed = {*run.record.changed_files, *own}
    if len(run.record.attempts) > 1:  # putting a file back as it was is a change too
        before, after = (str(attempt.result_commit) for attempt in run.record.attempts[-2:])
        changed |= set(map(storable, changes(run.workspace.staging, before, after)))
    # These did change, though the result could not take them.
    outside = tuple(f"{flag.path}/" for flag in run.record.flagged_files if flag.kind in ("not_saved", "submodule"))
    listed, false = set(), []
    for claim in handoff.changed_files:
        spellings = _spellings(run, claim)
        if matches := [path for path in spellings if path in changed]:
            listed.add(matches[0])
        elif not any(f"{path}/".startswith(outside) for path in spellings):
            false.append(claim)
    if false:
        raise Halt(Outcome.HANDOFF_INVALID, f"false claim: listed as changed, but unchanged: {_named(run, false)}")
    if false := [claim for claim in handoff.evidence if not any(_is_file(run, p) for p in _spellings(run, claim))]:
        reason = f"false claim: evidence that is no file in the workspace: {_named(run, false)}"
        raise Halt(Outcome.HANDOFF_INVALID, reason)
    if unlisted := sorted(own - listed):
        run.warn(f"changed, but not listed in the handoff: {_named(run, unlisted)}")


def _named(run: Run, paths: Sequence[str]) -> str:
    return some_of([run.secrets.safe_name(path) for path in paths])


def _spellings(run: Run, claim: str) -> list[str]:
    """What a path can mean, relative to the workspace's root."""
    if claim.startswith("/"):
        return [posixpath.relpath(claim, run.ledger.guest_workspace)]
    return [posixpath.normpath(posixpath.join(folder, claim)) for folder in (".", run.plan.source.subfolder)]


def _is_file(run: Run, relative: str) -> bool:
    return relative != ".git" and GuestTree(run.workspace.tree).is_file(relative)


def _was_run(claimed: str, commands: Sequence[str]) -> bool:
    words = " ".join(claimed.split())
    return any(words in " ".join(command.split()) for command in commands)
