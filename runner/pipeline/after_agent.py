"""The steps between the agent's turn and the checks. Each calls its phase only if the journal shows it undone."""

import contextlib
import signal

from runner.agents.handoff import InvalidHandoff, parse_handoff
from runner.models import Handoff
from runner.outcomes import Halt, Outcome
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases import agent, audit, handoff, onto, save
from runner.text import subject_of
from runner.workspace.saving.message import commit_message, with_trailer
from runner.workspace.saving.risky_changes import in_reading_order
from runner.workspace.worktree.hand_back import is_ours


def take_turn(run: CurrentRun, result: agent.TurnResult) -> None:
    run.fail(result.halt)
    agent.keep(run.context, result.turn)
    run.end_turn(result)


def account_for_login(run: CurrentRun) -> None:
    """The agent's home is emptied with the login, so a turn that nobody saw end is read in between."""
    try:
        audit.audit(run.context, run.state.login, run.record.auth)
        _read_unseen_ending(run)
    finally:
        cause = run.state.attempt.cause
        usage_limit = cause.reason if cause and cause.outcome is Outcome.USAGE_LIMIT else None
        audit.release(run.context, run.state.login, run.record.auth, usage_limit)


def save_work(run: CurrentRun) -> None:
    context = run.context
    record = run.record
    state = run.state
    attempt = state.attempt
    if attempt.saved or not attempt.agent_started or state.leak:
        return
    context.enter("save")
    if not confirm_worktree(run):
        return
    claims = _claims_for_naming(run)
    name = state.branch
    if claims and claims.title.strip():
        record.title = subject_of(context.secrets.redact_text(claims.title))
        name = context.plan.source.branch_for(record.title, context.id)
    wanted = record.branch or name
    branch = attempt.built and save.find_branch(context, run.checkout, wanted, attempt.built)
    built = None
    if not branch:
        if not (built := _build(run, _message(run, claims))):
            return
        branch = save.make_branch(context, run.checkout, wanted, built.commit, record.result_commit)
    if branch != wanted:
        context.warn(f"the branch {wanted} was taken meanwhile, so the result is on {branch}")
    # For a folder that is edited in place, the branch exists only in the runner's own git directory.
    record.branch = None if context.workspace.in_place else branch
    record.result_commit = attempt.built
    if record.attempts:
        record.attempts[-1].result_commit = attempt.built
    if state.remote:
        record.setup_changed_files = state.remote.setup_changed_files
        unsaved = [flag for flag in state.remote.unsaved if flag not in record.flagged_files]
        record.flagged_files = in_reading_order(record.flagged_files + unsaved)
    state.leak = attempt.leak_in_other_work
    exposed_since = save.exposed_since(context, record, state.exposed_since)
    if not state.leak and not state.redacted and exposed_since:
        state.leak = save.leak_outside_commits(context, exposed_since, built)
    attempt.saved = True
    context.checkpoint("result.saved")


def confirm_worktree(run: CurrentRun) -> bool:
    workspace = run.context.workspace
    if not is_ours(workspace):
        run.state.unconfirmed = f"{workspace.tree} is no longer this run's worktree"
    return not run.state.unconfirmed


def judge_handoff(run: CurrentRun) -> None:
    context = run.context
    attempt = run.state.attempt
    if attempt.cause or attempt.judged or context.plan.kind != "task":
        return
    context.enter("handoff")
    try:
        if run.state.remote:  # the claims were judged where the agent's files are
            handoff.require_change(context, run.record.changed_files)
        elif handoff.is_left_out(context, turn := agent.kept_turn(context)):
            handoff.judge_without(context, turn, run.checkout, run.saved_work)
        else:
            run.record.handoff = handoff.read(context, turn)
            if run.record.result_commit != run.record.start_commit or not run.record.summary:
                run.record.summary = run.record.handoff.summary
            attempt.doubted_checks = handoff.judge(context, run.record.handoff, turn, run.checkout, run.saved_work)
        run.fail(onto.markers_left(context, run.record.conflicts, run.checkout.base, run.saved_work.commit))
    except Halt as halt:
        run.fail(halt)
    attempt.judged = True
    context.checkpoint("handoff.judged")


def _read_unseen_ending(run: CurrentRun) -> None:
    attempt = run.state.attempt
    if run.context.plan.kind != "task":
        if not run.state.work_ended:
            run.fail(Halt(Outcome.CANCELLED, "the runner was killed before it finished", signal.SIGKILL))
    elif attempt.agent_ended:
        return
    elif run.state.remote:
        run.fail(Halt(Outcome.CANCELLED, "the batch was killed before a worker's result came back", signal.SIGKILL))
    elif attempt.agent_started:
        take_turn(run, agent.replay(run.context))
    else:
        run.fail(Halt(Outcome.CANCELLED, "the runner was killed before the agent finished", signal.SIGKILL))


def _claims_for_naming(run: CurrentRun) -> Handoff | None:
    """The result is saved before the handoff is judged, and must be saved whatever that holds."""
    if run.state.remote:
        return run.record.handoff
    with contextlib.suppress(OSError, ValueError, InvalidHandoff):
        claims, _ = parse_handoff(agent.kept_turn(run.context).last_message, run.record.id)
        return claims
    return None


def _message(run: CurrentRun, claims: Handoff | None) -> str:
    record = run.record
    parts = (record.title, claims.summary if claims else "", record.first_task or record.task)
    return with_trailer(commit_message(*map(run.context.secrets.redact_text, parts)), record.id)


def _build(run: CurrentRun, message: str) -> save.BuiltResult | None:
    """Work that holds the login is quarantined instead."""
    state = run.state
    mounts = [mount for sandbox in run.record.sandboxes if sandbox.role == "agent" for mount in sandbox.mounts]
    built = save.build(
        run.context, run.checkout, message, squash=state.squash, keep_guest_git=state.keep_guest_git, mounts=mounts
    )
    if isinstance(built, save.BuiltResult):
        run.take_built(built)
        return built
    state.leak = built.leak
    run.record.worktree = None
    run.context.checkpoint("result.quarantined")
    return None
