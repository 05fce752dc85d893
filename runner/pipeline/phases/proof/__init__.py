"""Phase: what a pass of the checks is worth, from the base, the base's tests, and the hidden ones."""

from runner.models import Proof
from runner.outcomes import Halt, Outcome
from runner.pipeline.baseline import Baseline
from runner.pipeline.context import Context
from runner.pipeline.phases.proof import hidden
from runner.pipeline.phases.proof.trials import Difference, Trials
from runner.pipeline.phases.verdict import NOT_SEEN
from runner.pipeline.phases.workspace import Checkout
from runner.proof.level import Evidence, judge
from runner.proof.new_programs import new_programs
from runner.proof.steering import Steering
from runner.proof.suite import holds_tests
from runner.proof.summaries import KNOWN_RUNNERS
from runner.proof.trial import Trial

REASON_CODES = ("tests_changed", "hidden_tests_failed", "hidden_tests_not_seen")


def compare_failures(context: Context, checkout: Checkout, baseline: Baseline, result: Trial) -> list[int]:
    """Mark each failed check with how it does on the base. Return the positions of those that start on neither.

    A base is not waited for on account of a check that ran out of time.
    """
    if not _has_base(context) or context.plan.source.kind == "scratch":
        return []
    if not any(check.has_failed for check in result.checks):
        return []
    unstartable = []
    for position, (check, on_base) in enumerate(zip(result.checks, baseline.wait(checkout).checks, strict=False)):
        if check.has_failed and not on_base.record.timed_out:
            check.record.fails_on_base = on_base.has_failed
        if check.cannot_start and on_base.cannot_start and check.complaint == on_base.complaint:
            unstartable.append(position)
    return unstartable


def find_difference(context: Context, checkout: Checkout, baseline: Baseline, commit: str) -> Difference | None:
    if not context.settings.proof:
        return None
    return Difference.find(context.workspace.staging, baseline.base.steering(checkout), commit)


def prove(context: Context, checkout: Checkout, baseline: Baseline, trials: Trials | None, result: Trial) -> Proof:
    """Raises `Halt` only if the run is cancelled."""
    if not trials:
        return Proof(reason="--no-proof was given", result=result.counts, check_runs=1)
    if not result.passed and not (_has_base(context) and any(check.has_failed for check in result.checks)):
        return Proof(reason="the checks failed", result=result.counts, check_runs=1)
    if _has_base(context):
        proof = judge(_gather(context, trials, baseline.wait(checkout), result))
        proof.baseline_reused = baseline.base.was_reused
    else:
        proof = Proof(reason="there is no base to compare with", result=result.counts)
    if checkout.hidden_tests and result.passed:
        proof.hidden = hidden.run(context, trials, checkout.hidden_tests)
    proof.test_changes_allowed = context.settings.allow_test_changes
    proof.check_runs = 1 + trials.count + int(_has_base(context) and not baseline.base.was_reused)
    return proof


def failure_of(proof: Proof, *, strict: bool) -> Halt | None:
    if proof.hidden and proof.hidden.status == "failed":
        return Halt(Outcome.CHECKS_FAILED, "the checks fail with the hidden tests", code="hidden_tests_failed")
    if strict and proof.level == "tests_changed":
        return Halt(Outcome.CHECKS_FAILED, f"{proof.reason} (--strict)", code="tests_changed")
    if strict and proof.hidden and proof.hidden.status == "not_seen":
        return Halt(Outcome.CHECKS_FAILED, f"{NOT_SEEN} (--strict)", code="hidden_tests_not_seen")
    return None


def after_failure(proof: Proof, reason: str) -> Proof:
    """A good level would vouch for a result that was not accepted."""
    has_failed_hidden_tests = proof.hidden and proof.hidden.status == "failed"
    if proof.level in ("proven", "no_regression") or has_failed_hidden_tests:
        return proof.model_copy(update={"level": "none", "reason": reason})
    return proof


def _has_base(context: Context) -> bool:
    return context.plan.kind == "task" or bool(context.plan.merge_base)


def _gather(context: Context, trials: Trials, base: Trial, result: Trial) -> Evidence:
    if not result.passed:
        return Evidence(base, result)
    steering = trials.steering
    changes = trials.changes
    by_setup = set(result.rewritten) - set(base.rewritten)
    rewritten = sorted(path for path in by_setup if steering.steers(path) or steering.is_test(path, trials.result))
    rewritten += sorted(new_programs(base, result, steering.reach))
    known = [position for position, reach in enumerate(steering.reaches) if reach.commands & KNOWN_RUNNERS]
    if base.problem or any(check.record.timed_out for check in base.checks):
        cause = base.problem or "they passed their deadline"
        context.warn(f"the checks did not finish on the base, so less can be compared: {cause}")
    if not changes.paths:
        return Evidence(base, result, rewritten=rewritten, with_known_runner=known)
    context.enter("proof")
    base_tests = trials.on(trials.variants.with_base_tests(), "base-tests")
    failures = trials.failures_in(base_tests, range(len(base_tests.checks)))
    has_new_tests = any(path in trials.result for path in changes.tests) or any(
        path.endswith(".rs") for path in changes.manifests
    )
    new_tests = trials.on(trials.variants.with_new_tests(), "new-tests", gives_verdict=False) if has_new_tests else None
    return Evidence(
        base,
        result,
        base_tests=base_tests,
        new_tests=new_tests,
        put_back=changes.paths,
        base_has_tests=_has_tests(steering, base),
        excused=[position for position in range(len(base_tests.checks)) if position not in failures],
        rewritten=rewritten,
        with_known_runner=known,
    )


def _has_tests(steering: Steering, base: Trial) -> bool:
    if not any(check.found_no_tests for check in base.checks):
        return True
    files = steering.base
    return any(steering.is_test(path, files) and holds_tests(path, files) for path in files.entries)
