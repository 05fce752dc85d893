"""Phase: the checks that were fixed before the run, on the result commit alone, in a fresh sandbox with no login."""

from runner.lifecycle import guests, network
from runner.lifecycle.commands import describe_failure, run_each
from runner.lifecycle.context import Halt, Run
from runner.lifecycle.setup import run_setup
from runner.outcomes import Outcome
from runner.text import some_of

_SETUP_LOGS = "verify-setup"


def run_checks(run: Run) -> None:
    if run.ledger.cause or run.ledger.verified:
        return
    try:
        if run.settings.verify:
            run.enter("verify")
            _check(run)
    except Halt as halt:
        run.ledger.cause = halt.cause
    finally:
        guests.stop_all(run)
    if protected := [flag.path for flag in run.record.flagged_files if flag.kind == "protected"]:
        run.fail(Outcome.CHECKS_FAILED, f"a protected path changed: {some_of(protected)}")
    if failed := [check for check in run.record.checks if not check.passed]:
        reasons = (describe_failure(check, run.settings.verify_timeout, "--verify-timeout") for check in failed)
        run.fail(Outcome.CHECKS_FAILED, "; ".join(reasons))
    run.ledger.verified = True
    run.note("verify.ended")


def _check(run: Run) -> None:
    settings, record = run.settings, run.record
    assert record.result_commit
    # An interrupted try may have left some results.
    record.checks, record.setup = [], [ran for ran in record.setup if not ran.log.startswith(_SETUP_LOGS)]
    run.halt_if_cancelled()
    guest = guests.start_for_checks(run, record.result_commit)
    if settings.setup:
        run_setup(run, guest, logs=_SETUP_LOGS, where=" on the result commit")
    with network.gateway(run, "verify", network.policy_for(run, settings.allow_host)) as gateway:
        folder, timeout = run.plan.verify_folder, settings.verify_timeout
        for ran in run_each(run, guest, settings.verify, folder=folder, logs="check", timeout=timeout, gateway=gateway):
            record.checks.append(ran)
