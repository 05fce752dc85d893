"""The lifecycle."""

from runner.lifecycle import agent, guests, handoff, login, probe, result, setup, teardown, verdict, verify, workspace
from runner.lifecycle.context import Run
from runner.models import RunRecord


def carry_out(run: Run) -> RunRecord:
    with run.until_halted():
        workspace.make(run)
        guest = guests.start_for_agent(run)
        setup.before_agent(run, guest)
        probe.prove_boundary(run, guest)
        login.hand_in(run, guest)
        agent.work(run, guest)
    return finish(run)


def finish(run: Run) -> RunRecord:
    """Every ending comes through here, and so does recovery. Each step does only what the journal shows undone."""
    try:
        if guests.stop_all(run):
            login.audit(run)
            agent.read_ending(run)
            login.release(run)
            result.save(run)
        if not run.needs_decision:
            handoff.judge(run)
            verify.run_checks(run)
        if not run.needs_decision:
            teardown.tear_down(run)
        return verdict.close(run)
    except Exception as error:
        return verdict.leave_open(run, error)
