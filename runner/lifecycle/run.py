"""The lifecycle."""

from runner.lifecycle import (
    agent,
    environment,
    guests,
    handoff,
    login,
    notify,
    probe,
    repair,
    result,
    setup,
    teardown,
    verdict,
    verify,
    workspace,
)
from runner.lifecycle.context import Run
from runner.models import RunRecord


def carry_out(run: Run) -> RunRecord:
    with run.until_halted():
        workspace.make(run)
        if run.plan.kind == "task":
            _have_agent_work(run)
        elif run.plan.kind == "prepare":
            environment.provide(run)
        run.ledger.work_ended = True
    return finish(run)


def _have_agent_work(run: Run) -> None:
    guest = guests.start_for_agent(run, environment.provide(run))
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
        guest = guests.start_again(run, guest)


def finish(run: Run) -> RunRecord:
    """Every ending comes through here, and so does recovery. Each step does only what the journal shows undone."""
    try:
        _assess(run)
        if run.spare:
            run.spare.wait()
        if not run.needs_decision:
            teardown.tear_down(run)
        record = verdict.close(run)
    except Exception as error:
        record = verdict.leave_open(run, error)
    finally:
        run.held.close()
    notify.announce(run, record)
    return record


def _assess(run: Run) -> None:
    if guests.stop_all(run):
        login.audit(run)
        agent.read_ending(run)
        login.release(run)
        result.save(run)
    if not run.needs_decision:
        handoff.judge(run)
        verify.run_checks(run)
