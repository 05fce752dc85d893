"""Phase: deciding whether a failed result goes back to the agent, and what it is told."""

import textwrap
from dataclasses import dataclass

from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.pipeline.context import Context
from runner.pipeline.phases.verdict import OUTSIDE_SPARSE_CHECKOUT
from runner.pipeline.state import AttemptState
from runner.store.failure_lines import failures_and_tail
from runner.units import KIB

_REPAIRABLE = (Outcome.CHECKS_FAILED, Outcome.HANDOFF_INVALID)
_OUTPUT_LIMIT = 8 * KIB
_MOST_OUTPUTS = 10


@dataclass(frozen=True)
class Feedback:
    text: str
    conversation_id: str | None
    summary: str
    """What the agent said of its work."""


def feedback_on(context: Context, record: RunRecord, state: AttemptState, seconds_left: float) -> Feedback | None:
    """``None`` where there is nothing that another attempt could mend."""
    attempt = record.attempts[-1]
    auth = record.auth
    cause = state.cause
    if context.cancelled() or not cause or cause.outcome not in _REPAIRABLE:
        return None
    if cause.code in ("hidden_tests_not_seen", OUTSIDE_SPARSE_CHECKOUT):  # only the user can mend these
        return None
    failed = [position for position, check in enumerate(attempt.checks) if not check.passed]
    is_protected = any(flag.kind == "protected" for flag in record.flagged_files)
    if cause.outcome is Outcome.CHECKS_FAILED and failed and failed == state.unstartable and not is_protected:
        context.warn("no further attempt was made, since the checks that fail cannot start on the base either")
        return None
    if seconds_left < 1 or (auth.max_requests and auth.requests == auth.max_requests):
        context.warn("no further attempt was made, since the agent's --timeout or --max-requests is used up")
        return None
    reason = cause.reason
    for check in (check for check in attempt.checks if check.lacked):  # what this machine has is for the user to know
        reason = reason.replace(f": {check.lacked}", "")
    parts = [f"The host did not accept your result: {reason}"]
    for check in [check for check in attempt.checks if not check.passed][:_MOST_OUTPUTS]:
        output = context.secrets.redact_text(failures_and_tail(context.log(check.log), _OUTPUT_LIMIT))
        parts.append(f"From what `{check.command}` printed:\n{textwrap.indent(output, '    ')}")
    parts.append(
        "Your files are as you left them. Mend the cause, not the checks, and hand off again. "
        'If a test contradicts the task, answer "blocked", and name the test.'
    )
    return Feedback("\n\n".join(parts), attempt.thread_id, record.handoff.summary if record.handoff else "")
