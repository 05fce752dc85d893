"""From the runs of the checks to the level of proof."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.models import Proof, ProofLevel
from runner.proof.junit import Status
from runner.proof.trial import SeenCheck, Trial
from runner.text import counted, one_line, some_of, storable

MOST_NAMES = 200


@dataclass(frozen=True)
class Evidence:
    base: Trial
    result: Trial
    base_tests: Trial | None = None
    """The result with the base's tests and steering. ``None`` where it has those already."""
    new_tests: Trial | None = None
    """The base with the result's tests."""
    put_back: Sequence[str] = ()
    base_has_tests: bool = True
    excused: Sequence[int] = ()
    """The checks that may fail with the base's tests, by position."""
    rewritten: Sequence[str] = ()
    """Tests and steering files that the result's set-up rewrote, and the base's did not."""
    with_known_runner: Sequence[int] = ()
    """The checks that reach a runner whose summary the host can read, by position."""


def judge(evidence: Evidence) -> Proof:
    base = evidence.base
    result = evidence.result
    level, reason = _level(evidence) if result.passed else ("none", "the checks failed")
    before = base.cases
    after = result.cases
    can_compare = bool(before and after) and all(check.has_all_names for check in result.checks if check.cases)
    with_base_tests = evidence.base_tests or result
    failing = dict.fromkeys([*with_base_tests.named("failed", "unloaded"), *result.named("failed", "unloaded")])
    known = before if base.passed else before | with_base_tests.cases  # it may have stopped at its first failure

    def names(found: Iterable[str]) -> list[str]:
        return list(found)[:MOST_NAMES] if can_compare else []

    return Proof(
        level=level,
        reason=storable(reason),
        base=base.counts,
        result=result.counts,
        base_tests_on_result=evidence.base_tests.counts if evidence.base_tests else None,
        new_tests_on_base=evidence.new_tests.counts if evidence.new_tests else None,
        fixed=names(name for name in _fixed(evidence) if name not in failing),
        broken=names(name for name in failing if before.get(name) == "passed"),
        missing=names(name for name in base.named("passed", "failed") if name not in after),
        skipped=names(_newly_skipped(before, after)),
        new=names(name for name in after if name not in known),
        files=[storable(path) for path in evidence.put_back[:MOST_NAMES]],
    )


def _level(evidence: Evidence) -> tuple[ProofLevel, str]:
    if objections := list(dict.fromkeys(_objections(evidence))):
        to_read = f"; read {some_of(evidence.put_back)}" if evidence.put_back else ""
        return "tests_changed", "; ".join(objections[:2]) + to_read
    base = evidence.base
    if failed := [check for check in base.checks if check.has_failed]:
        fixed = _fixed(evidence)
        what = counted(len(fixed), "test") if fixed else _named(failed[0])
        return "proven", f"{what} failed on the base, and {'pass' if len(fixed) > 1 else 'passes'} now"
    if not base.passed:
        return "no_regression", "the base's own tests pass, but whether they did before is not known"
    new_tests = evidence.new_tests
    if new_tests and any(check.has_failed and not check.cannot_start for check in new_tests.checks):
        return "proven", "the new tests fail without the change, and the base's own tests still pass"
    return "no_regression", "the base's own tests pass, but they did before too"


def _objections(evidence: Evidence) -> Iterator[str]:
    if evidence.rewritten:
        yield f"set-up rewrote {some_of(evidence.rewritten)}"
    base_tests = evidence.base_tests
    if base_tests and base_tests.problem:
        yield f"the base's tests could not be run on the result ({base_tests.problem})"
        return
    if base_tests:
        yield from _failures_with_base_tests(evidence, base_tests)
        yield from _shortfalls(base_tests, evidence.result, same_tests=False)
    yield from _shortfalls(evidence.base, base_tests or evidence.result, same_tests=True)
    for position in evidence.with_known_runner:
        check = evidence.result.checks[position]
        on_base = evidence.base.checks[position : position + 1]
        if check.shows_no_test and not any(old.may_test_quietly for old in on_base):
            yield f"{_named(check)} exits with 0, but reports no tests"


def _failures_with_base_tests(evidence: Evidence, base_tests: Trial) -> Iterator[str]:
    for position, check in enumerate(base_tests.checks):
        if not (check.record.passed or position in evidence.excused or _has_first_tests(evidence, position, check)):
            failing = [name for name, status in (check.cases or {}).items() if status in ("failed", "unloaded")]
            what = some_of(failing, 3) or _named(check)
            yield f"the checks pass only through the changes to them, without which this fails: {what}"


def _has_first_tests(evidence: Evidence, position: int, with_base_tests: SeenCheck) -> bool:
    """Most runners fail where they find no test, and the base had none to give."""
    on_base = evidence.base.checks[position : position + 1]
    had_none = with_base_tests.found_no_tests and any(check.found_no_tests for check in on_base)
    now = evidence.result.checks[position].counts
    return had_none and not evidence.base_has_tests and bool(now and now.ran)


def _shortfalls(before: Trial, after: Trial, *, same_tests: bool) -> Iterator[str]:
    """The ways in which ``after`` tested less. Unless they ran the ``same_tests``, a test may have been renamed."""
    ran_before = 0
    ran_after = 0
    for old, new in zip(before.checks, after.checks, strict=False):
        if old.counts and not new.counts:
            yield f"{_named(new)} no longer reports any tests"
        if not (old.counts and new.counts and new.record.passed):
            continue
        if old.cases is not None and new.has_all_names:
            was, now = old.counted_by_name, new.counted_by_name
            yield from _shortfalls_by_name(old, new, same_tests)
        elif old.printed and new.printed:
            was, now = old.printed, new.printed
        else:
            continue
        if now.failed + now.errors > (was.failed + was.errors if old.record.passed else 0):
            yield f"{_named(new)} exits with 0 although tests fail"
        if was.errors and not now.ran:
            yield f"{_named(new)} ran no test"
        ran_before += was.ran
        ran_after += now.ran
    if ran_after < ran_before:
        still_there = after.cases
        gone = some_of([name for name in before.named("passed", "failed") if name not in still_there], 3)
        yield f"fewer tests ran, {ran_after} instead of {ran_before}" + (gone and f", without {gone}")


def _shortfalls_by_name(old: SeenCheck, new: SeenCheck, same_tests: bool) -> Iterator[str]:
    before = old.cases or {}
    after = new.cases or {}
    if skipped := _newly_skipped(before, after):
        yield f"newly skipped: {some_of(skipped, 3)}"
    # A parameter's name can come from the code under test.
    functions = {name.partition("[")[0] for name in after}
    gone = [name for name, status in before.items() if status == "failed" and name.partition("[")[0] not in functions]
    if gone and same_tests:
        yield f"failed on the base, and no longer runs: {some_of(gone, 3)}"


def _newly_skipped(before: dict[str, Status], after: dict[str, Status]) -> list[str]:
    return [name for name, status in after.items() if status == "skipped" and before.get(name, "skipped") != "skipped"]


def _fixed(evidence: Evidence) -> list[str]:
    """They pass now, and failed without the change."""
    trials = filter(None, (evidence.base, evidence.new_tests))
    failed = {name for trial in trials for name in trial.named("failed")}
    return [name for name in evidence.result.named("passed") if name in failed]


def _named(check: SeenCheck) -> str:
    return f"`{one_line(check.record.command, 80)}`"
