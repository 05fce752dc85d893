"""From the runs of the checks to the level of proof."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.models import Counts, Proof, ProofLevel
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
    only_adds_files: bool = True
    """None of the base's own tests or steering files was edited."""
    excused: Sequence[int] = ()
    """The checks that may fail with the base's tests, by position."""
    rewritten: Sequence[str] = ()
    """Tests and steering files that the result's set-up rewrote, and the base's did not."""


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
        what = counted(len(fixed), "test") if fixed else f"`{one_line(failed[0].record.command, 80)}`"
        return "proven", f"{what} that failed on the base now {'pass' if len(fixed) > 1 else 'passes'}"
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
    if not base_tests:
        yield from shortfalls(evidence.base, evidence.result, same_tests=True)
        return
    for position, check in enumerate(base_tests.checks):
        if not check.record.passed and position not in evidence.excused:
            failing = [name for name, status in (check.cases or {}).items() if status in ("failed", "unloaded")]
            what = some_of(failing, 3) or f"`{one_line(check.record.command, 80)}`"
            yield f"the checks pass only through the changes to them, without which this fails: {what}"
    yield from shortfalls(base_tests, evidence.result, same_tests=False, may_skip_more=evidence.only_adds_files)
    yield from shortfalls(evidence.base, base_tests, same_tests=True)


def shortfalls(before: Trial, after: Trial, *, same_tests: bool, may_skip_more: bool = True) -> Iterator[str]:
    """The ways in which ``after`` tested less. Unless they ran the ``same_tests``, a test may have been renamed."""
    ran_before = Counts()
    ran_after = Counts()
    for old, new in zip(before.checks, after.checks, strict=False):
        command = one_line(new.record.command, 80)
        if old.counts and not new.counts:
            yield f"`{command}` no longer reports any tests"
        if not (old.counts and new.counts and new.record.passed):
            continue
        by_name = old.cases is not None and new.has_all_names
        was, now = (old.counted_by_name, new.counted_by_name) if by_name else (old.printed, new.printed)
        if by_name:
            yield from _shortfalls_by_name(old, new, same_tests)
        elif was and now and now.skipped > was.skipped and not may_skip_more:
            yield f"{counted(now.skipped - was.skipped, 'more test')} skipped"
        if was and now:
            if now.failed + now.errors > (was.failed + was.errors if old.record.passed else 0):
                yield f"`{command}` exits with 0 although tests fail"
            if was.errors and not now.ran:
                yield f"`{command}` ran no test"
            ran_before = Counts.total_of([ran_before, was])
            ran_after = Counts.total_of([ran_after, now])
    if ran_after.ran < ran_before.ran:
        gone = some_of([name for name in before.named("passed", "failed") if name not in after.cases], 3)
        yield f"fewer tests ran, {ran_after.ran} instead of {ran_before.ran}" + (gone and f", without {gone}")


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
