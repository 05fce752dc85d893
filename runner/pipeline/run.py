"""The phases of a run, in their order.

    workspace → environment → sandbox → setup → probe → services → login → conversation → agent
              → audit → save → handoff → verify → proof → teardown → evidence → verdict → notify

The baseline runs beside `agent`. A repair goes from `proof` back to `sandbox`. From `audit` on, each step does
only what the journal shows undone, so recovery is `finish` and nothing else.
"""

from importlib import import_module

from runner.models import Proof, RunRecord
from runner.pipeline import after_agent, close_run
from runner.pipeline.background import LAUNCH_S, Background
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases import (
    agent,
    conversation,
    environment,
    login,
    notify,
    probe,
    repair,
    sandbox,
    services,
    setup,
    shell,
    workspace,
)
from runner.pipeline.phases.save.describe import describe_commit
from runner.pipeline.phases.services.trial import try_services
from runner.pipeline.queueing import longest_wait_for_login
from runner.pipeline.state import AttemptState
from runner.text import storable

IMPORTED_LATE = ("runner.pipeline.phases.proof.base", "runner.pipeline.checking", "jsonschema")
"""These are slow to load, and no step before the agent's needs them."""


def execute(run: CurrentRun, session: shell.Session | None = None) -> RunRecord:
    """A plan of the kind `shell` comes with its ``session``."""
    try:
        with run.until_halted():
            make_workspace(run)
            run.context.halt_if_cancelled()
            if _is_only_a_merge(run):
                run.take_merge_as_result()
            elif run.context.plan.kind == "task":
                _run_attempts(run)
            elif session:
                _open_shell(run, session)
            elif run.context.plan.kind == "prepare":
                _prepare(run)
            elif run.context.plan.warm and _environment_would_last(run):
                _provide_environment(run)
            run.state.work_ended = True
    except BaseException:
        run.context.interrupt()
        run.fail(run.context.cancellation_cause())
        raise
    finally:
        record = finish(run)
    return record


def finish(run: CurrentRun) -> RunRecord:
    """Every ending comes through here, and so does recovery."""
    try:
        record = _close_or_leave_open(run)
    except BaseException as error:
        if not isinstance(error, Exception):
            run.context.interrupt()
            finish(run)
        raise
    finally:
        with run.context.held:
            run.baseline.end()
            run.sandboxes.spares.wait()
    if record.kind != "shell":  # its user is at the terminal
        notify.announce(run.context, record)
    return record


def make_workspace(run: CurrentRun) -> None:
    context = run.context
    services.hide_secrets(context)
    run.record.git_dir = storable(str(context.workspace.git_dir))
    if context.plan.kind == "task":
        run.state.workspace_begun = True
        run.record.worktree = storable(str(context.workspace.tree))
        context.checkpoint("workspace.planned")
    run.checkout = workspace.make(context)
    if context.plan.kind == "check":
        run.record.result_commit = run.checkout.start
    if run.record.merge_base:
        run.record.changed_files, run.record.flagged_files = describe_commit(context, run.checkout)
    context.checkpoint("workspace.made")


def _is_only_a_merge(run: CurrentRun) -> bool:
    parent = run.context.plan.parent
    return bool(parent and parent.onto and not parent.onto.has_task and not run.record.conflicts)


def _provide_environment(run: CurrentRun) -> environment.Stored | None:
    stored = environment.provide(run.context, run.sandboxes, run.checkout, run.record.setup.append)
    run.record.environment = stored.record if stored else None
    return stored


def _environment_would_last(run: CurrentRun) -> bool:
    """Not for uncommitted work, whose snapshot is another commit each time, unless the inputs are named."""
    return bool(run.context.settings.setup_inputs) or not run.record.base_is_snapshot


def _prepare(run: CurrentRun) -> None:
    stored = _provide_environment(run)
    if run.context.settings.services:
        try_services(run.context, run.sandboxes, run.checkout, stored.environment if stored else None)
    _try_checks(run)


def _try_checks(run: CurrentRun) -> None:
    if not (run.context.settings.verify and run.context.settings.proof):
        return
    trial = run.baseline.wait(run.checkout, may_reuse=False)
    run.record.checks = [check.record for check in trial.checks]
    run.record.proof = Proof(base=trial.counts, check_runs=1)
    if trial.problem:
        run.context.warn(f"the checks could not be tried: {trial.problem}")


def _open_shell(run: CurrentRun, session: shell.Session) -> None:
    stored = _provide_environment(run) if session.runs_setup and _environment_would_last(run) else None
    found = stored.environment if stored else None
    run.fail(shell.work(run.context, run.sandboxes, run.checkout, found, session, run.record.setup.append))


def _run_attempts(run: CurrentRun) -> None:
    context = run.context
    stored = _provide_environment(run)
    guest = sandbox.start_for_agent(context, run.sandboxes, run.checkout, stored.environment if stored else None)
    guest = setup.for_agent(context, run.sandboxes, guest, run.checkout, run.record.setup.append)
    run.checkout = setup.as_agent_finds_it(context, guest, run.checkout)
    _run_turn(run, guest, stored, feedback=None)
    while len(run.record.attempts) < context.settings.attempts:
        _save_and_check(run)
        if run.needs_decision:
            return
        feedback = repair.feedback_on(context, run.record, run.state.attempt, run.seconds_left)
        if not feedback:
            return
        run.state.attempts.append(AttemptState())
        guest = sandbox.start_again(context, run.sandboxes, guest)
        _run_turn(run, guest, stored, feedback)


def _run_turn(
    run: CurrentRun, guest: Guest, stored: environment.Stored | None, feedback: repair.Feedback | None
) -> None:
    context = run.context
    probe.prove_boundary(context, guest)
    if context.settings.services:
        context.enter("services")
    longest = longest_wait_for_login(context.paths.home, context.plan, context.id) + run.seconds_left
    logs = f"attempt-{len(run.state.attempts)}-agent" if feedback else "agent"  # the attempt has not begun yet
    with services.running(context, run.sandboxes, guest, run.checkout.start, logs=logs, seconds=longest) as served:
        _let_agent_work(run, served, stored, feedback)


def _let_agent_work(
    run: CurrentRun, guest: Guest, stored: environment.Stored | None, feedback: repair.Feedback | None
) -> None:
    context = run.context
    seconds = run.seconds_left
    held_login = login.hand_in(context, guest, run.state.login, run.record.auth, seconds)
    opening = conversation.open_turn(context, guest, run.checkout, seconds, feedback)

    def on_start() -> None:
        run.begin_turn()
        for_checks = stored.environment if stored and stored.can_serve_checks else None
        run.sandboxes.spares.begin(run.checkout.start, for_checks, run.baseline.background)
        run.baseline.begin(run.checkout)
        Background(ImportError).begin(_import_the_rest, LAUNCH_S)

    try:
        turn = agent.work(context, guest, opening, held_login, run.record.auth, seconds, on_start)
    finally:
        run.sandboxes.spares.end_turn()
    after_agent.take_turn(run, turn)


def _import_the_rest() -> None:
    for module in IMPORTED_LATE:
        import_module(module)


def _save_and_check(run: CurrentRun) -> None:
    run.state.unconfirmed = run.sandboxes.stop_all()
    if not run.state.unconfirmed:
        after_agent.account_for_login(run)
        after_agent.save_work(run)
    if not run.needs_decision:
        from runner.pipeline import checking  # only now, so that the work is saved even if it cannot be loaded

        after_agent.judge_handoff(run)
        checking.run_checks(run)


def _close_or_leave_open(run: CurrentRun) -> RunRecord:
    while True:
        try:
            if not run.is_closed:
                try:
                    _save_and_check(run)
                finally:
                    run.baseline.end()
                run.sandboxes.spares.wait()
                if not run.needs_decision:
                    close_run.tear_down(run)
            return close_run.close(run)
        except Exception as error:
            if not close_run.make_room(run):
                return close_run.leave_open(run, error)
