"""Why a turn gives nothing to judge, where that is so."""

import signal

from runner.agents.events import Turn, TurnCompleted, TurnFailed
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.missing import what_it_lacked
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases.agent.watch import Watch
from runner.sandbox.protocol import Result
from runner.store.failure_lines import without_colour
from runner.store.logs import tail_of
from runner.units import format_duration

QUOTE_LIMIT = 500
MANAGED_POLICY = "managed_policy"
_NOT_FOUND = 127
_HOW_TO_GRANT = "a program that is not in the sandbox must be committed, granted with --ro PATH or installed by --setup"


def judge(context: Context, guest: Guest, folder: str, watch: Watch, result: Result) -> Halt | None:
    turn = watch.turn
    if not turn.ending and (event := context.agent.parse_last_words(_last_words(context))):
        turn.add(event)
    return (
        _judge_policy(context, turn)
        or _judge_process(context, watch, result)
        or (_judge_ending(context, turn) if turn.ending else _judge_exit(context, guest, folder, turn, result))
    )


def judge_unseen(context: Context, turn: Turn) -> Halt | None:
    """From the stored events alone, which hold no exit code."""
    if isinstance(turn.ending, TurnCompleted) and context.agent.traits.must_exit:
        reason = f"the runner was killed before it had {context.agent.title}'s exit code"
        return Halt(Outcome.CANCELLED, reason, signal.SIGKILL)
    killed = Halt(Outcome.CANCELLED, "the runner was killed before the agent finished", signal.SIGKILL)
    return _judge_policy(context, turn) or (_judge_ending(context, turn) if turn.ending else killed)


def stderr_log(context: Context) -> str:
    return f"{context.agent.name}.log"


def _last_words(context: Context) -> str:
    tail = tail_of(context.log(context.log_name(stderr_log(context))))
    return without_colour(tail).strip().rpartition("\n")[2]


def _judge_policy(context: Context, turn: Turn) -> Halt | None:
    if not turn.is_posture_forbidden:
        return None
    title = context.agent.title
    reason = (
        f"your workspace's policy does not let {title} turn its own sandbox off, so use --posture workspace-write"
        if context.settings.posture == "outer"
        else f"your workspace's policy does not let {title} write files, and only its administrator can change that"
    )
    return Halt(Outcome.AGENT_FAILED, reason, code=MANAGED_POLICY)


def _judge_process(context: Context, watch: Watch, result: Result) -> Halt | None:
    title = context.agent.title
    turn = watch.turn
    if turn.ending:
        if result.ending != "exited" and context.agent.traits.must_exit and not isinstance(turn.ending, TurnFailed):
            hung = Halt(Outcome.AGENT_FAILED, f"{title} finished its turn but did not exit, so it gave no exit code")
            return context.cancellation_cause() or hung
        if result.ending != "exited":
            context.warn(f"{title} finished its turn but did not exit, and was stopped")
        elif result.exit_code and not isinstance(turn.ending, TurnFailed):
            return Halt(Outcome.AGENT_FAILED, f"{title} exited with {result.exit_code} after its turn")
        return None
    timeout = format_duration(context.settings.timeout)
    if result.ending == "guest_deadline":
        return Halt(Outcome.TIMED_OUT, f"guest deadline: the agent was still at work after {timeout} (--timeout)")
    if result.ending == "host_deadline":
        return Halt(Outcome.TIMED_OUT, f"host deadline: the guest outlived its own limit of {timeout} (--timeout)")
    if watch.went_idle:
        idle = format_duration(context.settings.idle_timeout)
        return Halt(Outcome.TIMED_OUT, f"idle deadline: no output and no model traffic for {idle} (--idle-timeout)")
    if result.limit_hit:
        return Halt(Outcome.AGENT_FAILED, f"{title} was killed at the {result.limit_hit} limit")
    return context.cancellation_cause()


def _judge_exit(context: Context, guest: Guest, folder: str, turn: Turn, result: Result) -> Halt:
    exited = f"{context.agent.title} exited with {result.exit_code}"
    said = context.quote(turn.last_error or _last_words(context) or "it said nothing", QUOTE_LIMIT)
    command = context.settings.agent_command
    if not command:
        return Halt(Outcome.AGENT_FAILED, f"{exited} before its turn ended: {said}")
    lacked = what_it_lacked(context, guest, command, context.log_name(stderr_log(context)), folder)
    advice = lacked or (_HOW_TO_GRANT if result.exit_code == _NOT_FOUND else None)
    return Halt(Outcome.AGENT_FAILED, "; ".join(filter(None, [f"{exited}: {said}", advice])))


def _judge_ending(context: Context, turn: Turn) -> Halt | None:
    failure = turn.ending
    if not isinstance(failure, TurnFailed):
        return None
    reason = context.quote(failure.text, QUOTE_LIMIT)
    if failure.kind == "handoff":
        return Halt(Outcome.HANDOFF_INVALID, reason)
    if failure.kind == "usage_limit":
        return Halt(Outcome.USAGE_LIMIT, reason)
    if failure.kind == "unauthorized":
        advice = context.plan.login_mode(context.paths.home).after_401() + context.plan.backend.after_401
        return Halt(Outcome.AGENT_FAILED, f"the model did not accept the login: {reason}", advice=advice)
    return Halt(Outcome.AGENT_FAILED, reason)
