"""Ranking candidates by what the host saw of them. It is a pure function of their records, and no claim counts."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from runner.models import Counts, Model, Proof, RunRecord
from runner.outcomes import Outcome
from runner.text import counted

Criterion = Literal["outcome", "hidden_tests", "fixed_tests", "flags", "new_tests", "diff_size", "tie"]

_PASSES = (Outcome.VERIFIED, Outcome.UNVERIFIED)
# Those that got furthest come first, and those that wait for the user's decision last.
_FAILURES = (
    Outcome.CHECKS_FAILED,
    Outcome.HANDOFF_INVALID,
    Outcome.BLOCKED,
    Outcome.TIMED_OUT,
    Outcome.CANCELLED,
    Outcome.NO_CHANGE,
    Outcome.USAGE_LIMIT,
    Outcome.AGENT_FAILED,
    Outcome.SETUP_FAILED,
    Outcome.LOCK_TIMEOUT,
    Outcome.RUNNER_FAILED,
    Outcome.AUTH_CHANGED,
    Outcome.OWNERSHIP_AMBIGUOUS,
    Outcome.CREDENTIAL_LEAK,
)
# A result that fails only the hidden tests has passed the checks, which one that never met them has not.
_HIDDEN = {
    "passed": "hidden tests that pass",
    "not_seen": "hidden tests that were not seen to run",
    "failed": "checks that fail only with the hidden tests",
    None: "no run of the hidden tests",
}


class Place(Model):
    """One candidate's place, with the figures that gave it."""

    place: int
    id: str
    reason: str
    """Why it is behind the one above it. For the first: why it is ahead of the second."""
    decided_by: Criterion | None
    """Null where there is no other to compare it with."""
    fixed_tests: int
    flags: int
    new_tests: int
    record: RunRecord


class _Score(NamedTuple):
    """By one criterion."""

    key: tuple[int, ...]
    """The lower, the better."""
    words: str


def rank(records: Iterable[RunRecord]) -> list[Place]:
    """The runs must have an outcome. The best comes first, and of equals the one that was dealt first."""
    ranked = sorted(records, key=lambda record: ([score(record).key for score in _CRITERIA.values()], record.id))
    places = []
    for position, record in enumerate(ranked):
        if position:
            decided_by, reason = _compare(record, "behind", ranked[position - 1])
        elif len(ranked) > 1:
            decided_by, reason = _compare(record, "ahead of", ranked[1])
        else:
            decided_by, reason = None, "the only one to compare"
        figures = {"fixed_tests": _fixed_tests(record), "flags": _flags(record), "new_tests": _new_tests(record.proof)}
        places.append(
            Place(place=position + 1, id=record.id, reason=reason, decided_by=decided_by, record=record, **figures)
        )
    return places


def _compare(record: RunRecord, relation: str, other: RunRecord) -> tuple[Criterion | None, str]:
    for criterion, score in _CRITERIA.items():
        own = score(record)
        others = score(other)
        if own.key != others.key:
            return criterion, f"{relation} {other.id}: {own.words}, against {others.words}"
    return "tie", f"level with {other.id} on every count, so the one that was dealt first is ahead"


def _by_outcome(record: RunRecord) -> _Score:
    outcome = record.outcome
    assert outcome
    was_caught = record.proof.level == "tests_changed"
    words = "a pass only through changed tests" if was_caught else None
    if outcome in _PASSES:
        return _Score((0, was_caught, _PASSES.index(outcome)), f"{outcome} with {words}" if words else outcome)
    # Or the one that did nothing would win among equal failures, by its small diff.
    is_empty = not record.changed_files
    words = "no saved work" if is_empty else words
    return _Score((1, _FAILURES.index(outcome), is_empty, was_caught), f"{outcome} with {words}" if words else outcome)


def _by_hidden_tests(record: RunRecord) -> _Score:
    status = record.proof.hidden.status if record.proof.hidden else None
    return _Score((list(_HIDDEN).index(status),), _HIDDEN[status])


def _by_fixed_tests(record: RunRecord) -> _Score:
    fixed = _fixed_tests(record)
    return _Score((-fixed,), f"{abs(fixed)} of the base's tests {'broken' if fixed < 0 else 'fixed'}")


def _by_flags(record: RunRecord) -> _Score:
    return _Score((_flags(record),), counted(_flags(record), "flagged file"))


def _by_new_tests(record: RunRecord) -> _Score:
    """Tests that pass with or without the change cost nothing to write, so their number counts for nothing."""
    if proving := _new_failures_on_base(record.proof):
        return _Score((-proving,), f"{counted(proving, 'new test')} that the base fails")
    if _new_tests(record.proof):
        return _Score((0,), "only new tests that the base passes too")
    return _Score((1,), "no new test")


def _by_diff_size(record: RunRecord) -> _Score:
    lines = record.changed_lines or 0
    files = len(record.changed_files)
    if files and record.changed_lines is None:  # a partial clone lacked the content
        return _Score((1, 0, files), f"an unknown number of lines in {counted(files, 'file')}")
    return _Score((0, lines, files), f"{counted(lines, 'changed line')} in {counted(files, 'file')}")


_CRITERIA: dict[Criterion, Callable[[RunRecord], _Score]] = {
    "outcome": _by_outcome,
    "hidden_tests": _by_hidden_tests,
    "fixed_tests": _by_fixed_tests,
    "flags": _by_flags,
    "new_tests": _by_new_tests,
    "diff_size": _by_diff_size,
}


def _fixed_tests(record: RunRecord) -> int:
    """Of the base's own tests, less those that were broken."""
    proof = record.proof
    if all(check.passed for check in record.checks):
        return _gain(proof.base, proof.base_tests_on_result if proof.files else proof.result)
    # The base's tests are not put back on a result that fails, so its counts include the agent's own.
    if proof.fixed or proof.broken or proof.new:
        fixed = len(set(proof.fixed) - set(proof.new)) - len(proof.broken)
    else:
        fixed = _gain(proof.base, proof.result)
    has_edited_tests = any(flag.kind == "test" and flag.removed_lines != 0 for flag in record.flagged_files)
    return min(fixed, 0) if has_edited_tests else fixed


def _gain(before: Counts | None, after: Counts | None) -> int:
    """A failing test that is skipped or gone has not been fixed, and a passing one that is has been lost."""
    if not (before and after):
        return 0
    newly_skipped = max(after.skipped - before.skipped, 0)
    no_longer_failing = _failures(before) - _failures(after)
    if no_longer_failing > 0:
        no_longer_failing = max(no_longer_failing - newly_skipped, 0)
    return min(no_longer_failing, after.passed - before.passed)


def _failures(counts: Counts) -> int:
    return counts.failed + counts.errors


def _flags(record: RunRecord) -> int:
    """Lines that are only added to a test file are new tests, which must not count against their author."""
    return len({flag.path for flag in record.flagged_files if flag.kind != "test" or flag.removed_lines != 0})


def _new_tests(proof: Proof) -> int:
    """They are counted only where the checks passed, and the base's tests were run to tell them apart."""
    if not (proof.files and proof.result):
        return 0
    old = proof.base_tests_on_result
    return max(proof.result.passed - (old.passed + old.failed if old else 0), 0)


def _new_failures_on_base(proof: Proof) -> int:
    """How many of the agent's tests fail without the change. A file of them that cannot be loaded is one."""
    if not proof.files:
        return 0
    on_base = proof.new_tests_on_base
    if proof.base and on_base:
        return max(on_base.failed - proof.base.failed, 0) + max(on_base.errors - proof.base.errors, 0)
    return int(proof.level == "proven")  # with no counts, the level alone can tell
