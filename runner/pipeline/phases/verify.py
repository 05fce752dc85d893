"""Phase: the checks that were fixed before the run, on the result commit alone, in a fresh sandbox with no login."""

from collections.abc import Iterator, Sequence

from runner.models import CheckRecord, CommandRecord
from runner.outcomes import Outcome
from runner.pipeline import network, spare_files
from runner.pipeline.commands import describe_failure, run_each
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases import environment, probe, sandbox
from runner.pipeline.phases.setup import report_rewritten, run_setup
from runner.text import some_of

_ON_BASE = {True: ", and fails on the base too", False: ", but passes on the base", None: ""}


def run_checks(run: Run) -> None:
    spare_files.wait(run)  # also where no check will run, since the run's folder is removed next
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
        sandbox.stop_all(run)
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
    guest = _set_up(run, record.result_commit, setup_logs, gives_verdict=True)
    if run.settings.setup:
        report_rewritten(run, guest, record.result_commit)
    for ran in _run(run, guest, run.settings.verify, run.log_name("check")):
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
            guest = _set_up(run, base, "base-setup", gives_verdict=False)
            # The earlier ones too, since a check can need what another has built.
            ran = list(_run(run, guest, run.settings.verify[: failed[-1] + 1], "base-check"))
            known[:] = [None if check.timed_out else not check.passed for check in ran]
        except Halt:
            return  # the verdict stands without the comparison
        finally:
            run.record.setup = setups
    for number in failed:
        checks[number].fails_on_base = known[number] if number < len(known) else None


def _set_up(run: Run, commit: str, logs: str, *, gives_verdict: bool) -> sandbox.Guest:
    run.halt_if_cancelled()
    guest = sandbox.start_on_commit(
        run, commit, "verify", environment.for_checks(run, commit, gives_verdict=gives_verdict)
    )
    if run.plan.kind == "check":
        probe.prove_boundary(run, guest)
        run.enter("verify")
    if guest.needs_setup:
        run_setup(run, guest, logs=logs, where=" before the checks")
    return guest


def _run(run: Run, guest: sandbox.Guest, checks: Sequence[str], logs: str) -> Iterator[CommandRecord]:
    settings = run.settings
    with network.gateway(run, "verify", network.policy_for(run, settings.allow_host)) as gateway:
        folder, timeout = run.plan.verify_folder, settings.verify_timeout
        yield from run_each(run, guest, checks, folder=folder, logs=logs, timeout=timeout, gateway=gateway)
