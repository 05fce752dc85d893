"""Phase: what a pass of the checks is worth, from the base, the base's tests, and the hidden ones."""

from runner.models import Proof
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases.proof import hidden
from runner.pipeline.phases.proof.baseline import Baseline
from runner.pipeline.phases.proof.trials import Trials
from runner.pipeline.phases.workspace import Checkout
from runner.proof.level import Evidence, judge
from runner.proof.trial import Trial
from runner.text import counted

NOT_SEEN = "the hidden tests were not seen to run"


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


def prove(
    context: Context, sandboxes: Sandboxes, checkout: Checkout, baseline: Baseline, commit: str, result: Trial
) -> Proof:
    """Raises `Halt` only if the run is cancelled."""
    if not context.settings.proof:
        return Proof(reason="--no-proof was given", result=result.counts, check_runs=1)
    if not result.passed and not (_has_base(context) and any(check.has_failed for check in result.checks)):
        return Proof(reason="the checks failed", result=result.counts, check_runs=1)
    trials = Trials(context, sandboxes, checkout, baseline.steering(checkout), commit, result)
    if _has_base(context):
        proof = judge(_gather(context, trials, baseline.wait(checkout), result))
        proof.baseline_reused = baseline.was_reused
    else:
        proof = Proof(reason="there is no base to compare with", result=result.counts)
    if checkout.hidden_tests and result.passed:
        proof.hidden = hidden.run(context, trials, checkout.hidden_tests)
        if proof.hidden.status == "failed":
            proof.level = "none"
            proof.reason = "the hidden tests failed"
    proof.test_changes_allowed = context.settings.allow_test_changes
    proof.check_runs = 1 + trials.count + int(_has_base(context) and not baseline.was_reused)
    return proof


def failure_of(proof: Proof, *, strict: bool) -> Halt | None:
    if proof.hidden and proof.hidden.status == "failed":
        failed = proof.hidden.counts.failed if proof.hidden.counts else 0
        reason = "the checks fail with the hidden tests" + (f" ({counted(failed, 'failure')})" if failed else "")
        return Halt(Outcome.CHECKS_FAILED, reason, code="hidden_tests_failed")
    if strict and proof.level == "tests_changed":
        return Halt(Outcome.CHECKS_FAILED, f"{proof.reason} (--strict)", code="tests_changed")
    if strict and proof.hidden and proof.hidden.status == "not_seen":
        return Halt(Outcome.CHECKS_FAILED, f"{NOT_SEEN} (--strict)", code="hidden_tests_not_seen")
    return None


def _has_base(context: Context) -> bool:
    return context.plan.kind == "task" or bool(context.plan.merge_base)


def _gather(context: Context, trials: Trials, base: Trial, result: Trial) -> Evidence:
    if not result.passed:
        return Evidence(base, result)
    steering = trials.steering
    changes = trials.changes
    by_setup = set(result.rewritten) - set(base.rewritten)
    rewritten = sorted(path for path in by_setup if steering.steers(path) or steering.is_test(path, trials.result))
    if not changes.paths:
        return Evidence(base, result, rewritten=rewritten)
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
        only_adds_files=not any(path in steering.base for path in changes.paths),
        excused=[position for position in range(len(base_tests.checks)) if position not in failures],
        rewritten=rewritten,
    )
