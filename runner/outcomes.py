"""How a run can stand and how it can end."""

import signal
from collections.abc import Sequence
from enum import StrEnum

STILL_RUNNING_EXIT = 5
"""What `runner wait --timeout` exits with when the run outlasts it. No outcome shares this code."""


class State(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    PRESERVED = "preserved"
    INTERRUPTED = "interrupted"


class Outcome(StrEnum):
    VERIFIED = "verified"
    UNVERIFIED = "unverified"
    NO_CHANGE = "no_change"
    BLOCKED = "blocked"
    HANDOFF_INVALID = "handoff_invalid"
    CHECKS_FAILED = "checks_failed"
    SETUP_FAILED = "setup_failed"
    AGENT_FAILED = "agent_failed"
    RUNNER_FAILED = "runner_failed"
    AUTH_CHANGED = "auth_changed"
    CREDENTIAL_LEAK = "credential_leak"
    OWNERSHIP_AMBIGUOUS = "ownership_ambiguous"
    LOCK_TIMEOUT = "lock_timeout"
    USAGE_LIMIT = "usage_limit"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"

    def exit_code(self, signal_number: int | None = None) -> int:
        if self is Outcome.CANCELLED:
            return 128 + (signal_number or signal.SIGKILL)
        return _EXIT_CODES.get(self, 1)


class Halt(Exception):
    """Ends a run's work early, with an outcome. Saving and teardown still follow."""

    def __init__(
        self,
        outcome: Outcome,
        reason: str,
        signal_number: int | None = None,
        *,
        code: str | None = None,
        advice: Sequence[str] = (),
    ) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.reason = reason
        self.signal_number = signal_number
        self.code = code
        """For programs, where the outcome alone does not tell causes apart."""
        self.advice = list(advice)
        """Commands that answer it."""


_EXIT_CODES = {
    Outcome.VERIFIED: 0,
    Outcome.UNVERIFIED: 0,
    Outcome.AUTH_CHANGED: 4,
    Outcome.CREDENTIAL_LEAK: 4,
    Outcome.OWNERSHIP_AMBIGUOUS: 4,
    Outcome.LOCK_TIMEOUT: 75,
    Outcome.USAGE_LIMIT: 75,
    Outcome.TIMED_OUT: 124,
}
