"""The verdict, and what to type next."""

import contextlib
import errno
import shlex
import shutil

from runner.errors import describe
from runner.files import remove_tree
from runner.models import RunRecord, now
from runner.outcomes import Outcome, State
from runner.pipeline import evidence
from runner.pipeline.context import Run
from runner.pipeline.state import Cause, Obstacle
from runner.store.reserve import RESERVE_SIZE
from runner.text import counted, storable


def close(run: Run) -> RunRecord:
    if not run.is_closed:
        evidence.publish(run)
        conclude(run)
    elif run.paths.private.exists():  # it was interrupted between its last step and the sweep
        run.publish_record()
    if not run.needs_decision:
        with contextlib.suppress(OSError):  # `recover` finds what stays
            remove_tree(run.paths.private)
    return run.redacted_record()


def conclude(run: Run) -> None:
    run.ledger.obstacle = None
    _decide(run, State.PRESERVED if run.needs_decision else State.FINISHED, _preserving_cause(run) or _cause(run))
    run.note("preserved" if run.needs_decision else "closed")


def leave_open(run: Run, error: Exception) -> RunRecord:
    """The runner itself could not finish. Everything stays as it is, for `recover` to go on from."""
    run.ledger.obstacle = _obstacle(run, error)
    reason = f"during {run.record.phase or 'closing'}: {describe(error)}; nothing more was removed"
    if run.ledger.obstacle == "repository_gone":
        reason = f"the repository {run.record.repo} is gone; if it has moved, `runner recover` finds it from there"
    if preserving := _preserving_cause(run):
        _decide(run, State.PRESERVED, preserving)
        run.warn(reason)
    else:
        _decide(run, State.INTERRUPTED, Cause(outcome=Outcome.RUNNER_FAILED, reason=storable(reason)))
    with contextlib.suppress(OSError):
        run.note("interrupted")
    return run.redacted_record()


def _obstacle(run: Run, error: Exception) -> Obstacle:
    workspace = run.workspace
    if workspace.source.kind == "worktree" and not workspace.git_dir.is_dir():
        return "repository_gone"
    places = [place for place in (run.paths.home.root, workspace.git_dir) if place.is_dir()]
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full or any(shutil.disk_usage(place).free < 2 * RESERVE_SIZE for place in places):
        return "disk_full"
    return "repeated_failure" if run.is_recovering else "failure"


def _decide(run: Run, state: State, cause: Cause) -> None:
    record = run.record
    run.enter(None)
    record.state, record.outcome, record.reason = state, cause.outcome, cause.reason
    record.exit_code = cause.outcome.exit_code(cause.signal)
    record.finished_at = now() if state is State.FINISHED else None
    if record.attempts:
        record.attempts[-1].outcome, record.attempts[-1].reason = cause.outcome, cause.reason
    record.next = next_commands(run)


def _preserving_cause(run: Run) -> Cause | None:
    if run.ledger.doubt:
        return Cause(outcome=Outcome.OWNERSHIP_AMBIGUOUS, reason=storable(run.ledger.doubt))
    if run.ledger.leak:
        also = "; the guest's login changed too" if run.login_unreconciled else ""
        return Cause(outcome=Outcome.CREDENTIAL_LEAK, reason=storable(f"your login is in {run.ledger.leak}{also}"))
    if run.login_unreconciled:
        reason = "the guest's copy of the login changed, so yours may no longer work; the copy is kept safe"
        return Cause(outcome=Outcome.AUTH_CHANGED, reason=reason)
    return None


def _cause(run: Run) -> Cause:
    if run.ledger.cause:
        return run.ledger.cause
    if run.plan.kind == "prepare":
        return Cause(outcome=Outcome.UNVERIFIED, reason="the environment is ready, and later runs start from it")
    if not run.settings.verify:
        return Cause(
            outcome=Outcome.UNVERIFIED, reason="NOTHING WAS CHECKED: give --verify to have the host test the result"
        )
    assert run.ledger.verified and len(run.record.checks) == len(run.settings.verify)
    return Cause(
        outcome=Outcome.VERIFIED, reason=f"{counted(len(run.record.checks), 'check')} passed on the result commit"
    )


def next_commands(run: Run) -> list[str]:
    record, ledger = run.record, run.ledger
    if record.state is not State.FINISHED:
        return _ways_to_close(run)
    commands = list(ledger.advice)
    if failed := [ran for ran in (*record.setup, *record.checks) if not ran.passed]:
        commands.append(shlex.join(["cat", f"{record.run_dir}/{failed[0].log}"]))
    elif record.exit_code and ledger.agent_started:
        commands.append(f"runner logs {run.id}")
    if record.kind == "prepare" and not record.exit_code:
        return ['runner start "your task"']
    if record.kind != "task" or not record.result_commit:
        return commands or [f"runner show {run.id}"]
    if record.changed_files:
        commands += [f"runner report {run.id}", f"runner diff {run.id}"]
    if record.exit_code and not ledger.abandoned:
        commands.append(f'runner continue {run.id} "what to do next"')
    elif record.workspace == "worktree" and record.changed_files and not record.exit_code:
        commands.append(f"runner apply {run.id}")
    return [*commands, f"runner clean {run.id}"]


def _ways_to_close(run: Run) -> list[str]:
    ledger = run.ledger
    recover = f"runner recover {run.id}"
    abandon = f"{recover} --abandon"
    if ledger.doubt:
        return [f"runner diagnose {run.id}", recover, abandon]
    commands = []
    if run.login_unreconciled:
        commands += [f"runner auth reconcile {run.id} --{choice}" for choice in ("adopt", "discard")]
    if ledger.leak:
        return [*commands, abandon] if ledger.redacted else [*commands, f"{recover} --redact", abandon]
    by_obstacle: dict[Obstacle | None, list[str]] = {
        None: [recover],
        "failure": [recover, abandon],
        "disk_full": ["runner clean", recover, abandon],
        "repository_gone": [abandon],
        "repeated_failure": [abandon],
    }
    return commands + by_obstacle[ledger.obstacle]
