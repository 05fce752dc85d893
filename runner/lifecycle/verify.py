"""Phase: the checks that were fixed before the run, on the result commit alone, in a fresh sandbox with no login."""

from collections.abc import Iterator, Sequence

from runner.lifecycle import environment, guests, network, probe
from runner.lifecycle.commands import describe_failure, run_each
from runner.lifecycle.context import Halt, Run
from runner.lifecycle.setup import run_setup
from runner.models import CheckRecord, CommandRecord
from runner.outcomes import Outcome
from runner.text import some_of

_ON_BASE = {True: ", and fails on the base too", False: ", but passes on the base", None: ""}


def run_checks(run: Run) -> None:
    if run.ledger.cause or run.ledger.verified or run.plan.kind == "prepare":
        return
    record = run.record
    try:
        if run.settings.verify:
            run.enter("verify")
            _check_result(run)
            _compare_with_base(run)
    except Halt as halt:
        run.ledger.cause = halt.cause
    finally:
        guests.stop_all(run)
    if protected := [flag.path for flag in record.flagged_files if flag.kind == "protected"]:
        run.fail(Outcome.CHECKS_FAILED, f"a protected path changed: {some_of(protected)}")
    if failed := [check for check in record.checks if not check.passed]:
        timeout = run.settings.verify_timeout
        reasons = (describe_failure(c, timeout, "--verify-timeout") + _ON_BASE[c.fails_on_base] for c in failed)
        run.fail(Outcome.CHECKS_FAILED, "; ".join(reasons))
    if record.attempts:
        record.attempts[-1].checks = record.checks
    run.ledger.verified = True
    run.note("verify.ended")


def _check_result(run: Run) -> None:
    record, setup_logs = run.record, run.log_name("verify-setup")
    assert record.result_commit
    # An interrupted try may have left some results.
    record.checks, record.setup = [], [ran for ran in record.setup if not ran.log.startswith(setup_logs)]
    for ran in _checks_on(run, record.result_commit, run.settings.verify, setup_logs, run.log_name("check")):
        record.checks.append(CheckRecord(**dict(ran)))


def _compare_with_base(run: Run) -> None:
    """Say of each failed check whether the agent broke it. One that ran out of time is not waited for twice."""
    checks, known, base = run.record.checks, run.ledger.fails_on_base, run.record.base_commit
    failed = [number for number, check in enumerate(checks) if not check.passed and not check.timed_out]
    if not failed or not base or run.plan.kind != "task" or run.plan.source.kind == "scratch":
        return
    if len(known) <= failed[-1]:
        setups = list(run.record.setup)
        try:
            # The earlier ones too, since a check can need what another has built.
            ran = list(_checks_on(run, base, run.settings.verify[: failed[-1] + 1], "base-setup", "base-check"))
            known[:] = [None if check.timed_out else not check.passed for check in ran]
        except Halt:
            return  # the verdict stands without the comparison
        finally:
            run.record.setup = setups
    for number in failed:
        checks[number].fails_on_base = known[number] if number < len(known) else None


def _checks_on(run: Run, commit: str, checks: Sequence[str], setup_logs: str, logs: str) -> Iterator[CommandRecord]:
    settings = run.settings
    run.halt_if_cancelled()
    guest = guests.start_on_commit(run, commit, "verify", environment.find(run, commit))
    if run.plan.kind == "check":
        probe.prove_boundary(run, guest)
        run.enter("verify")
    if guest.needs_setup:
        run_setup(run, guest, logs=setup_logs, where=" before the checks")
    with network.gateway(run, "verify", network.policy_for(run, settings.allow_host)) as gateway:
        folder, timeout = run.plan.verify_folder, settings.verify_timeout
        yield from run_each(run, guest, checks, folder=folder, logs=logs, timeout=timeout, gateway=gateway)
