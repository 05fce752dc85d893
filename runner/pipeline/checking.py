"""The step that runs the checks and the proof, unless the journal shows it done.

With all that it imports, it takes a tenth of a run's start. So `run` loads it while the agent works.
"""

from functools import partial

from runner.meanwhile import meanwhile
from runner.models import Proof
from runner.outcomes import Halt, Outcome
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases import handoff, proof, verify
from runner.pipeline.phases.proof.trials import Difference, Trials
from runner.proof.trial import Trial


def run_checks(run: CurrentRun) -> None:
    context = run.context
    record = run.record
    attempt = run.state.attempt
    # Another machine has run the checks of a bad handoff already.
    has_only_bad_handoff = attempt.cause and attempt.cause.outcome is Outcome.HANDOFF_INVALID and not run.state.remote
    if (attempt.cause and not has_only_bad_handoff) or attempt.checked or context.plan.kind == "prepare":
        return
    if context.settings.verify and not _remote_checks_stand(run):
        try:
            _check(run)
        finally:
            run.state.unconfirmed = run.sandboxes.stop_all()
    run.fail(handoff.disproved_claim(context, attempt.doubted_checks, record.checks))
    run.fail(verify.failure_of(record.checks, record.flagged_files, context.settings.verify_timeout))
    run.fail(proof.failure_of(record.proof, strict=context.settings.strict))
    if attempt.cause and attempt.cause.outcome is Outcome.CHECKS_FAILED:
        record.proof = proof.after_failure(record.proof, attempt.cause.reason)
    if record.attempts:
        record.attempts[-1].checks = record.checks
    attempt.checked = True
    context.checkpoint("verify.ended")


def _remote_checks_stand(run: CurrentRun) -> bool:
    """Another machine's checks count only if they are this run's, and all passed on this very commit."""
    record = run.record
    if not run.state.remote or run.state.remote.commit != record.result_commit or run.state.hidden_tests:
        return False
    commands = [check.command for check in record.checks]
    return commands == run.context.settings.verify and all(check.passed for check in record.checks)


def _check(run: CurrentRun) -> None:
    context = run.context
    commit = run.record.result_commit
    assert commit
    with meanwhile(partial(proof.find_difference, context, run.checkout, run.baseline, commit)) as difference:
        ran = verify.check_result(context, run.sandboxes, run.checkout, commit)
        _record_checks(run, ran)
        if ran.halt:
            run.fail(ran.halt)
        else:
            _prove(run, difference(), ran.trial)


def _record_checks(run: CurrentRun, ran: verify.CheckRun) -> None:
    context = run.context
    record = run.record
    # An interrupted try may have left its own.
    record.setup = [old for old in record.setup if not old.log.startswith(context.log_name("verify-setup"))] + ran.setup
    if environment := record.environment or ran.environment:
        record.environment = environment.model_copy(update={"reused_for_checks": ran.environment is not None})
    record.checks = ran.checks
    rewritten = ran.trial.rewritten
    record.flagged_files = verify.flag_rewritten(context, rewritten, record.changed_files, record.flagged_files)
    record.proof = Proof()


def _prove(run: CurrentRun, difference: Difference | None, result: Trial) -> None:
    context = run.context
    trials = Trials(context, run.sandboxes, run.checkout, difference, result) if difference else None
    try:
        run.state.attempt.unstartable = proof.compare_failures(context, run.checkout, run.baseline, result)
        run.record.proof = proof.prove(context, run.checkout, run.baseline, trials, result)
    except Halt as halt:
        if result.passed:  # checks that have failed need nothing more to say so
            run.fail(halt)
