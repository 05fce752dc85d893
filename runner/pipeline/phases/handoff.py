"""Phase: the handoff's form, and then its claims against what the host saw."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from runner.agents import claims
from runner.agents.events import Turn
from runner.agents.handoff import InvalidHandoff, parse_handoff
from runner.guest_tree import GuestTree
from runner.models import CheckRecord, FlaggedFile, Handoff
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.phases.workspace import Checkout
from runner.text import some_of, storable
from runner.workspace.saving.snapshot import changes
from runner.workspace.setup_cache.setup_inputs import parents_of


@dataclass(frozen=True)
class SavedWork:
    commit: str
    changed_files: Sequence[str]
    """Since the base."""
    flagged_files: Sequence[FlaggedFile]
    previous_commit: str | None
    """The result of the attempt before."""


def read(context: Context, turn: Turn) -> Handoff:
    """Raises `Halt` for a last message that is no handoff."""
    try:
        handoff, warnings = parse_handoff(turn.last_message, context.id, context.agent.traits.handoff_name)
    except InvalidHandoff as invalid:
        context.log(context.log_name("last-message.txt")).write_text(turn.last_message or "", errors="replace")
        raise Halt(Outcome.HANDOFF_INVALID, invalid.describe(context.quote)) from None
    for warning in warnings:
        context.warn(warning)
    return handoff


def judge(context: Context, handoff: Handoff, turn: Turn, checkout: Checkout, work: SavedWork) -> list[int]:
    """Raises `Halt` unless the agent is done, and all that it claims may be true.

    Return the positions of the host's checks that must pass for that, since the agent's own last run of them failed.
    """
    if handoff.status != "done":
        raise Halt(Outcome.BLOCKED, f"the agent's status is {handoff.status}: {context.quote(handoff.summary, 300)}")
    observed = _observe(context, turn, checkout, work)
    judgement = claims.judge(handoff, observed)
    if false := judgement.unchanged_files:
        raise Halt(Outcome.HANDOFF_INVALID, f"false claim: listed as changed, but unchanged: {_named(context, false)}")
    if false := judgement.missing_evidence:
        reason = f"false claim: evidence that is no file in the workspace: {_named(context, false)}"
        raise Halt(Outcome.HANDOFF_INVALID, reason)
    doubted = [_position_among_checks(context, command) for command in judgement.failed_checks]
    if judgement.slips:
        context.warn(f"the handoff names these, which are not plain paths of files: {_named(context, judgement.slips)}")
    if judgement.unlisted_files:
        context.warn(f"changed, but not listed in the handoff: {_named(context, judgement.unlisted_files)}")
    unseen = [context.quote(command) for command in judgement.unseen_checks]
    if unseen and not context.agent.traits.prints_plain_text:
        context.warn(f"the agent claims checks that its event log never shows: {some_of(unseen)}")
    _require_own_change(context, work, observed)
    return doubted


def is_left_out(context: Context, turn: Turn) -> bool:
    """Whether the agent gave none, and had no need to."""
    return not context.agent.traits.needs_handoff and turn.last_message is None and not turn.truncated


def judge_without(context: Context, turn: Turn, checkout: Checkout, work: SavedWork) -> None:
    """The only claim is that the work is done. Raises `Halt` where there is no work."""
    _require_own_change(context, work, _observe(context, turn, checkout, work))


def disproved_claim(context: Context, doubted: Sequence[int], checks: Sequence[CheckRecord]) -> Halt | None:
    failed = (check for position, check in enumerate(checks) if position in doubted and not check.passed)
    return next((_false_pass(context, check.command) for check in failed), None)


def require_change(context: Context, *file_lists: Collection[str]) -> None:
    if not any(file_lists) and not context.settings.allow_empty:
        raise Halt(Outcome.NO_CHANGE, "the agent claims to be done, but changed nothing (--allow-empty accepts that)")


def _require_own_change(context: Context, work: SavedWork, observed: claims.Observed) -> None:
    # After a timeout, the work may have been complete already. After a merge, it may be right as it is.
    parent = context.plan.parent
    may_stay = parent and (parent.onto or not parent.succeeded)
    require_change(context, work.changed_files if may_stay else (), observed.own_changes)


def _position_among_checks(context: Context, claimed: str) -> int:
    """Raises `Halt` for a command that the host does not run."""
    for position, check in enumerate(context.settings.verify):
        if claims.is_same_command(claimed, check):
            return position
    raise _false_pass(context, claimed)


def _false_pass(context: Context, command: str) -> Halt:
    reason = (
        f"false claim: `{context.quote(command, 120)}` is said to exit with 0, but the agent's last run of it failed"
    )
    return Halt(Outcome.HANDOFF_INVALID, reason)


def _observe(context: Context, turn: Turn, checkout: Checkout, work: SavedWork) -> claims.Observed:
    def changed_since(commit: str) -> set[str]:
        return set(map(storable, changes(context.workspace.staging, commit, work.commit)))

    own = set(work.changed_files) if checkout.start == checkout.base else changed_since(checkout.start)
    # Putting a file back as it was is a change too.
    in_this_attempt = changed_since(work.previous_commit) if work.previous_commit else set()
    changed = {*work.changed_files, *own, *in_this_attempt, *(conflict.path for conflict in checkout.conflicts)}
    files = GuestTree(context.workspace.tree)

    def has_changes_since(moment: float) -> bool:
        # A removal shows in the folder that is left.
        entries = (next(filter(None, map(files.entry, (path, *parents_of(path), "."))), None) for path in changed)
        return any(entry.stat.st_ctime >= moment for entry in entries if entry)

    return claims.Observed(
        changed=changed,
        own_changes=own,
        unsaved=claims.unsaved_paths(work.flagged_files),
        runs=turn.runs,
        edited=turn.edited,
        is_file=files.is_file,
        is_folder=files.is_folder,
        has_changes_since=has_changes_since,
        workspace=checkout.path_in_guest,
        subfolder=context.plan.source.subfolder,
    )


def _named(context: Context, paths: Sequence[str]) -> str:
    return some_of([context.secrets.safe_name(path) for path in paths])
