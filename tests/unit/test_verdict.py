"""The verdict, which follows from the record and the state alone."""

import pytest

from runner.models import AuthRecord, CheckRecord, FlaggedFile, RunRecord
from runner.outcomes import Outcome
from runner.pipeline.phases.verdict import decide, needs_decision
from runner.pipeline.phases.verify import failure_of
from runner.pipeline.state import AttemptState, Cause, RunState

pytestmark = pytest.mark.promise(7)
CHANGED_LOGIN = AuthRecord(mode="copy", changed=True)
TIMED_OUT = Cause(outcome=Outcome.TIMED_OUT, reason="too slow")


def check(command="pytest", exit_code=0, **more):
    return CheckRecord(command=command, exit_code=exit_code, passed=exit_code == 0, duration_s=1, log="1.log", **more)


def record(**changes):
    """Of a run whose one check passed."""
    fields = {"auth": AuthRecord(mode="copy"), "verify_commands": ["pytest"], "checks": [check()]}
    return RunRecord(id="ID", task="Task", run_dir="/run", **fields | changes)


def attempt(**changes):
    return AttemptState(**{"agent_started": True, "saved": True, "checked": True} | changes)


def state(*attempts, **changes):
    return RunState(attempts=attempts or [attempt()], **changes)


def test_a_run_whose_checks_all_passed_is_verified():
    verdict = decide(record(verify_commands=["pytest", "mypy"], checks=[check(), check("mypy")]), state())
    assert verdict.outcome is Outcome.VERIFIED
    assert "2 checks passed" in verdict.reason


def test_a_run_with_no_check_is_unverified_and_says_so():
    verdict = decide(record(verify_commands=[], checks=[]), state())
    assert verdict.outcome is Outcome.UNVERIFIED
    assert "NOTHING WAS CHECKED" in verdict.reason


def test_a_prepare_is_never_verified():
    assert decide(record(kind="prepare"), state()).outcome is Outcome.UNVERIFIED


@pytest.mark.parametrize(
    "checks", [[], [check()], [check(), check("mypy", 1)]], ids=["none ran", "one ran", "one failed"]
)
def test_a_check_that_was_not_seen_to_pass_bars_verified_though_no_cause_was_noted(checks):
    assert decide(record(verify_commands=["pytest", "mypy"], checks=checks), state()).outcome is Outcome.RUNNER_FAILED


def test_checks_count_only_once_the_attempt_is_noted_as_checked():
    assert decide(record(), state(attempt(checked=False))).outcome is Outcome.RUNNER_FAILED


@pytest.mark.parametrize("kind", ["task", "check", "prepare"])
def test_a_noted_cause_beats_checks_that_passed(kind):
    assert decide(record(kind=kind), state(attempt(cause=TIMED_OUT))) == TIMED_OUT


def test_the_verdict_is_that_of_the_last_repair():
    assert decide(record(), state(attempt(cause=TIMED_OUT), attempt())).outcome is Outcome.VERIFIED


def test_a_repair_whose_agent_never_started_leaves_the_verdict_before_it():
    assert decide(record(), state(attempt(cause=TIMED_OUT), AttemptState())) == TIMED_OUT


@pytest.mark.promise(11)
@pytest.mark.parametrize(
    ("doubts", "outcome"),
    [
        ({}, Outcome.AUTH_CHANGED),
        ({"leak": "a.txt"}, Outcome.CREDENTIAL_LEAK),
        ({"leak": "a.txt", "unconfirmed": "the sandbox"}, Outcome.OWNERSHIP_AMBIGUOUS),
    ],
)
def test_the_gravest_open_question_beats_the_others_and_any_cause(doubts, outcome):
    assert decide(record(auth=CHANGED_LOGIN), state(attempt(cause=TIMED_OUT), **doubts)).outcome is outcome


def test_a_failed_run_needs_no_decision():
    assert needs_decision(record(), state(attempt(cause=TIMED_OUT))) is None


@pytest.mark.parametrize("choice", ["adopted", "discarded"])
def test_a_changed_login_that_is_reconciled_lets_the_checks_decide(choice):
    auth = AuthRecord(mode="copy", changed=True, reconciled=choice)
    assert decide(record(auth=auth), state()).outcome is Outcome.VERIFIED


@pytest.mark.parametrize(
    ("latest", "is_held_back"),
    [(attempt(), False), (attempt(saved=False), True), (attempt(leak_in_other_work="a stash"), True)],
    ids=["all saved", "result not saved", "leak in other work"],
)
def test_a_leak_speaks_of_quarantine_only_where_work_is_held_back(latest, is_held_back):
    assert ("quarantine" in decide(record(), state(latest, leak="a.txt")).reason) is is_held_back


def test_a_leak_names_its_place_and_hides_no_changed_login():
    reason = decide(record(auth=CHANGED_LOGIN), state(leak="a.txt")).reason
    assert "a.txt" in reason
    assert "login changed too" in reason


@pytest.mark.parametrize("doubt", ["leak", "unconfirmed"])
def test_a_reason_that_quotes_a_name_which_is_not_utf8_can_be_stored(doubt):
    doubting = state()
    setattr(doubting, doubt, "bad\udcff")
    assert "bad" in decide(record(), doubting).model_dump_json()


def test_checks_that_pass_are_no_failure_whatever_else_is_flagged():
    assert failure_of([check()], [FlaggedFile(path=".envrc", kind="runs_on_host", reason="")], 60) is None


def test_a_protected_path_fails_a_result_whose_checks_pass():
    failure = failure_of([check()], [FlaggedFile(path="tests/test_a.py", kind="protected", reason="")], 60)
    assert failure.outcome is Outcome.CHECKS_FAILED
    assert "tests/test_a.py" in failure.reason


def test_a_failure_names_each_check_that_failed_and_no_other():
    failure = failure_of([check("ruff", 1), check("pytest"), check("mypy", 2)], [], 60)
    assert failure.outcome is Outcome.CHECKS_FAILED
    assert failure.reason == "`ruff` exited with 1; `mypy` exited with 2"


def test_a_check_that_ran_out_of_time_names_the_flag_that_gives_it_more():
    assert "--verify-timeout 45s" in failure_of([check(exit_code=None, timed_out=True)], [], 45).reason


@pytest.mark.parametrize(
    ("fails_on_base", "ending"), [(True, "fails on the base too"), (False, "passes on the base"), (None, "with 1")]
)
def test_a_failure_is_set_beside_the_base_where_that_is_known(fails_on_base, ending):
    assert failure_of([check(exit_code=1, fails_on_base=fails_on_base)], [], 60).reason.endswith(ending)
