"""Sending a failed result back to the agent."""

from runner.outcomes import Outcome
from runner.pipeline.context import Run
from runner.store.logs import tail_of
from runner.units import KIB

_REPAIRABLE = (Outcome.CHECKS_FAILED, Outcome.HANDOFF_INVALID)
_OUTPUT_LIMIT = 8 * KIB
_MOST_OUTPUTS = 10


def has_attempts_left(run: Run) -> bool:
    return len(run.record.attempts) < run.settings.attempts


def is_due(run: Run) -> bool:
    cause, auth = run.ledger.cause, run.record.auth
    if run.needs_decision or run.cancelled() or not cause or cause.outcome not in _REPAIRABLE:
        return False
    if run.agent_time_left < 1 or (auth.max_requests and auth.requests == auth.max_requests):
        run.warn("no further attempt was made, since the agent's --timeout or --max-requests is used up")
        return False
    return True


def feedback(run: Run) -> str:
    """What went wrong with the last attempt, for the agent."""
    assert run.ledger.cause
    parts = [f"The host did not accept your result: {run.ledger.cause.reason}"]
    for check in [check for check in run.record.checks if not check.passed][:_MOST_OUTPUTS]:
        output = run.secrets.redact_text(tail_of(run.log(check.log), _OUTPUT_LIMIT))
        parts.append(
            f"The end of what `{check.command}` printed:\n" + "\n".join(f"    {x}" for x in output.split("\n"))
        )
    return "\n\n".join([*parts, "Your files are as you left them. Mend the cause, not the checks, and hand off again."])


def reopen(run: Run) -> None:
    """Close the last attempt in the record, and mark as undone all that follows the agent."""
    ledger, record = run.ledger, run.record
    assert ledger.cause
    record.attempts[-1].outcome, record.attempts[-1].reason = ledger.cause.outcome, ledger.cause.reason
    record.handoff, record.checks = None, []
    ledger.cause = ledger.built = None
    ledger.agent_read = ledger.saved = ledger.judged = ledger.verified = False
