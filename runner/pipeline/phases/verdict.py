"""Phase: the verdict, and what to type next. Both follow from the record and the state alone."""

import shlex

from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.state import Cause, Obstacle, RunState
from runner.text import counted, one_line, some_of, storable

NOT_SEEN = "the hidden tests were not seen to run"
OUTSIDE_SPARSE_CHECKOUT = "outside_sparse_checkout"


def outside_sparse_checkout(paths: list[str]) -> str:
    return f"the checks did not see these changes, which lie outside the sparse checkout: {some_of(paths)}"


def needs_decision(record: RunRecord, state: RunState) -> Cause | None:
    """Why the run must be preserved until the user decides."""
    if state.unconfirmed:
        return Cause(outcome=Outcome.OWNERSHIP_AMBIGUOUS, reason=storable(state.unconfirmed))
    if state.leak:
        reason = f"{record.credentials} is in {storable(state.leak)}"
        if not state.attempt.saved or state.attempt.leak_in_other_work:
            reason += "; that stays in quarantine"
        if record.auth.is_unreconciled:
            reason += "; the guest's login changed too"
        return Cause(outcome=Outcome.CREDENTIAL_LEAK, reason=reason)
    if record.auth.is_unreconciled:
        reason = "the guest's copy of the login changed, so yours may no longer work; the copy is kept safe"
        return Cause(outcome=Outcome.AUTH_CHANGED, reason=reason)
    return None


def decide(record: RunRecord, state: RunState) -> Cause:
    if cause := needs_decision(record, state) or state.attempt.cause:
        return cause
    if record.kind == "prepare":
        reason = f"the environment is ready, and later runs start from it{_how_checks_do(record)}"
        return Cause(outcome=Outcome.UNVERIFIED, reason=reason)
    if not record.verify_commands:
        reason = "NOTHING WAS CHECKED: give --verify to have the host test the result"
        return Cause(outcome=Outcome.UNVERIFIED, reason=reason)
    passed = [check for check in record.checks if check.passed]
    if not state.attempt.checked or len(passed) != len(record.verify_commands):
        return Cause(outcome=Outcome.RUNNER_FAILED, reason="not every check was seen to pass")
    proof = record.proof
    if proof.level == "tests_changed" and not proof.test_changes_allowed:
        return Cause(outcome=Outcome.UNVERIFIED, reason=str(proof.reason), code="tests_changed")
    reason = f"{counted(len(passed), 'check')} passed on the result commit"
    if unseen := passed[0].unseen_files:
        reason += f", but {outside_sparse_checkout(unseen)}"
        return Cause(outcome=Outcome.UNVERIFIED, reason=reason, code=OUTSIDE_SPARSE_CHECKOUT)
    if proof.hidden and proof.hidden.status == "not_seen":
        reason += f", but {NOT_SEEN}"
        return Cause(outcome=Outcome.UNVERIFIED, reason=reason, code="hidden_tests_not_seen")
    return Cause(outcome=Outcome.VERIFIED, reason="; ".join(filter(None, [reason, proof.reason])))


def _how_checks_do(record: RunRecord) -> str:
    if not record.checks:
        return ""
    failed = [check for check in record.checks if not check.passed]
    if not failed:
        return f"; {counted(len(record.checks), 'check')} passed there"
    names = [f"`{one_line(it.command, 80)}`" + (" (it passed its deadline)" if it.timed_out else "") for it in failed]
    causes = [f"; `{one_line(check.command, 80)}`: {check.lacked}" for check in failed if check.lacked]
    return f"; failing there: {some_of(names)}{''.join(causes[:1])}"


def next_commands(record: RunRecord, state: RunState) -> list[str]:
    if record.state is not State.FINISHED:
        return _ways_to_close(record, state)
    commands = list(state.advice)
    if failed := next((ran for ran in (*record.setup, *record.checks) if not ran.passed), None):
        commands.append(shlex.join(["cat", f"{record.run_dir}/{failed.log}"]))
    elif (hidden := record.proof.hidden) and hidden.status != "passed" and hidden.has_output:
        commands.append(f"runner report {record.id} --hidden-output")
    elif record.exit_code and state.attempt.agent_started:
        commands.append(f"runner logs {record.id}")
    if record.kind == "prepare" and not record.exit_code:
        return ['runner start "your task"']
    if record.changed_files and record.result_commit:
        commands += [f"runner report {record.id}", f"runner diff {record.id}"]
    if record.kind != "task" or not record.result_commit:
        return commands or [f"runner show {record.id}"]
    with_hosts = _continue_with_hosts(record)
    if not record.exit_code:
        if record.workspace == "worktree" and record.changed_files:
            commands.append(f"runner apply {record.id}")
        commands += with_hosts
    elif with_hosts and not state.abandoned:
        commands = [*state.advice, *with_hosts, *commands[len(state.advice) :]]
    elif not state.abandoned:
        commands.append(f'runner continue {record.id} "what to do next"')
    return [*commands, f"runner clean {record.id}"]


def _continue_with_hosts(record: RunRecord) -> list[str]:
    flags = shlex.join(word for host in record.network.allow_next for word in ("--allow-host", host))
    return [f'runner continue {record.id} {flags} "The blocked host is allowed now. Go on."'] if flags else []


def _ways_to_close(record: RunRecord, state: RunState) -> list[str]:
    recover = f"runner recover {record.id}"
    abandon = f"{recover} --abandon"
    if state.unconfirmed:
        return [f"runner diagnose {record.id}", recover, abandon]
    commands = []
    if record.auth.is_unreconciled:
        commands += [f"runner auth reconcile {record.id} --{choice}" for choice in ("adopt", "discard")]
    if state.leak:
        return [*commands, abandon] if state.redacted else [*commands, f"{recover} --redact", abandon]
    by_obstacle: dict[Obstacle | None, list[str]] = {
        None: [recover],
        "failure": [recover, abandon],
        "disk_full": ["runner clean", recover, abandon],
        "repository_gone": [abandon],
        "repeated_failure": [abandon],
    }
    return commands + by_obstacle[state.obstacle]
