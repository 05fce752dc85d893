"""The lifecycle."""

from runner.models import RunRecord
from runner.pipeline.context import Run
from runner.pipeline.phases import (
    agent,
    environment,
    handoff,
    login,
    notify,
    probe,
    repair,
    sandbox,
    save,
    setup,
    teardown,
    verdict,
    verify,
    workspace,
)


def carry_out(run: Run) -> RunRecord:
    try:
        with run.until_halted():
            workspace.make(run)
            if run.plan.kind == "task":
                _have_agent_work(run)
            elif run.plan.kind == "prepare":
                environment.provide(run)
            run.ledger.work_ended = True
    except BaseException:
        run.interrupt()
        with run.until_halted():
            run.halt_if_cancelled()
        raise
    finally:
        record = finish(run)
    return record


def _have_agent_work(run: Run) -> None:
    guest = sandbox.start_for_agent(run, environment.provide(run))
    setup.before_agent(run, guest)
    while True:
        probe.prove_boundary(run, guest)
        login.hand_in(run, guest)
        agent.work(run, guest)
        if not repair.has_attempts_left(run):
            return
        _assess(run)
        if not repair.is_due(run):
            return
        guest = sandbox.start_again(run, guest)


def finish(run: Run) -> RunRecord:
    """Every ending comes through here, and so does recovery. Each step does only what the journal shows undone."""
    try:
        record = _close_or_leave_open(run)
    except BaseException as error:
        if not isinstance(error, Exception):
            run.interrupt()
            finish(run)
        raise
    finally:
        run.held.close()
    notify.announce(run, record)
    return record


def _close_or_leave_open(run: Run) -> RunRecord:
    while True:
        try:
            return _close(run)
        except Exception as error:
            teardown.discard_checkouts(run)
            # Git does not say in a way that can be told that the disk is full, so any failure gets the one more try.
            if not run.reserve.release():
                return verdict.leave_open(run, error)


def _close(run: Run) -> RunRecord:
    if not run.is_closed:
        _assess(run)
        if run.spare:
            run.spare.wait()
        if not run.needs_decision:
            teardown.tear_down(run)
    return verdict.close(run)


def _assess(run: Run) -> None:
    if sandbox.stop_all(run):
        try:
            login.audit(run)
            agent.read_ending(run)
        finally:
            login.release(run)
        save.save(run)
    if not run.needs_decision:
        handoff.judge(run)
        verify.run_checks(run)
