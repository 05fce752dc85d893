"""What a run tells the user to type next."""

import shlex
from typing import get_args

import pytest

from evals.command_line import parse_runner
from runner.models import AuthRecord, CheckRecord, RunRecord
from runner.outcomes import State
from runner.pipeline.phases.verdict import next_commands
from runner.pipeline.state import AttemptState, Obstacle, RunState

LOGS = "runner logs ID"
REVIEW = ["runner report ID", "runner diff ID"]
CONTINUE = 'runner continue ID "what to do next"'
CLEAN = "runner clean ID"
RECOVER = "runner recover ID"
ABANDON = "runner recover ID --abandon"
RECONCILE = ["runner auth reconcile ID --adopt", "runner auth reconcile ID --discard"]
CHANGED_LOGIN = AuthRecord(mode="copy", changed=True)
NO_RESULT = {"result_commit": None, "changed_files": []}


def record(**changes):
    """Of a run that ended well, with a change on its branch."""
    fields = {"state": State.FINISHED, "exit_code": 0, "result_commit": "abc", "changed_files": ["a.txt"]}
    return RunRecord(id="ID", task="Task", **{"run_dir": "/run", "auth": AuthRecord(mode="copy")} | fields | changes)


def open_record(**changes):
    return record(state=State.PRESERVED, exit_code=4, **changes)


def after_the_agent(**changes):
    return RunState(attempts=[AttemptState(agent_started=True)], **changes)


def ran(log, exit_code):
    return CheckRecord(command="make", exit_code=exit_code, passed=exit_code == 0, duration_s=1, log=log)


def test_a_good_result_is_reviewed_applied_and_cleaned():
    assert next_commands(record(), after_the_agent()) == [*REVIEW, "runner apply ID", CLEAN]


@pytest.mark.parametrize("workspace", ["directory", "scratch"])
def test_a_result_with_no_checkout_to_go_to_is_not_applied(workspace):
    assert next_commands(record(workspace=workspace), after_the_agent()) == [*REVIEW, CLEAN]


def test_an_empty_result_is_only_cleaned():
    assert next_commands(record(changed_files=[]), after_the_agent()) == [CLEAN]


def test_a_failed_result_is_continued_and_never_applied():
    assert next_commands(record(exit_code=1), after_the_agent()) == [LOGS, *REVIEW, CONTINUE, CLEAN]


def test_an_abandoned_run_is_neither_continued_nor_applied():
    assert next_commands(record(exit_code=4), after_the_agent(abandoned=True)) == [LOGS, *REVIEW, CLEAN]


def test_the_log_of_the_first_failed_check_takes_the_place_of_the_agents():
    failed = record(exit_code=1, checks=[ran("check-1.log", 0), ran("check-2.log", 1), ran("check-3.log", 1)])
    assert next_commands(failed, after_the_agent()) == ["cat /run/check-2.log", *REVIEW, CONTINUE, CLEAN]


def test_the_path_of_a_failed_setups_log_stays_one_word():
    failed = record(exit_code=1, setup=[ran("setup-1.log", 1)], run_dir="/it's $(here)", **NO_RESULT)
    [command] = next_commands(failed, RunState())
    assert shlex.split(command) == ["cat", "/it's $(here)/setup-1.log"]


def test_a_run_that_ended_before_its_agent_is_shown():
    assert next_commands(record(exit_code=1, **NO_RESULT), RunState()) == ["runner show ID"]


def test_the_advice_of_the_cause_comes_first():
    advised = after_the_agent(advice=["runner auth refresh"])
    assert next_commands(record(exit_code=1, **NO_RESULT), advised) == ["runner auth refresh", LOGS]


def test_a_good_prepare_leads_to_a_start():
    assert next_commands(record(kind="prepare", **NO_RESULT), RunState()) == ['runner start "your task"']


def test_a_check_of_somebody_elses_commit_is_never_applied():
    assert next_commands(record(kind="check"), RunState()) == ["runner report ID", "runner diff ID"]


@pytest.mark.parametrize(
    ("obstacle", "commands"),
    [
        (None, [RECOVER]),
        ("failure", [RECOVER, ABANDON]),
        ("disk_full", ["runner clean", RECOVER, ABANDON]),
        ("repository_gone", [ABANDON]),
        ("repeated_failure", [ABANDON]),
    ],
)
def test_an_open_run_is_offered_only_what_can_still_close_it(obstacle, commands):
    assert next_commands(open_record(), RunState(obstacle=obstacle)) == commands


@pytest.mark.parametrize("obstacle", get_args(Obstacle))
def test_every_obstacle_has_a_way_out_that_the_command_line_takes(obstacle):
    commands = next_commands(open_record(auth=CHANGED_LOGIN), RunState(obstacle=obstacle))
    assert ABANDON in commands
    for command in commands:
        _program, *arguments = shlex.split(command)
        assert parse_runner(arguments).command in {"auth reconcile", "recover", "clean"}


def test_a_changed_login_is_reconciled_before_the_run_is_recovered():
    assert next_commands(open_record(auth=CHANGED_LOGIN), RunState()) == [*RECONCILE, RECOVER]


def test_a_leak_is_redacted_or_abandoned_once_the_login_is_reconciled():
    commands = next_commands(open_record(auth=CHANGED_LOGIN), RunState(leak="a.txt"))
    assert commands == [*RECONCILE, f"{RECOVER} --redact", ABANDON]


def test_a_leak_that_redacting_did_not_remove_can_only_be_abandoned():
    assert next_commands(open_record(), RunState(leak="a.txt", redacted=True)) == [ABANDON]


def test_what_could_not_be_confirmed_is_diagnosed_before_anything_else():
    commands = next_commands(open_record(auth=CHANGED_LOGIN), RunState(unconfirmed="the sandbox", leak="a.txt"))
    assert commands == ["runner diagnose ID", RECOVER, ABANDON]


def test_a_blocked_host_of_setups_is_offered_first_after_a_failure_and_last_after_a_success():
    network = {"allow_next": ["*.example.com"]}
    allowing, *others = next_commands(record(exit_code=1, network=network), after_the_agent())
    assert shlex.split(allowing)[:-1] == ["runner", "continue", "ID", "--allow-host", "*.example.com"]
    assert others == [LOGS, *REVIEW, CLEAN]
    assert next_commands(record(network=network), after_the_agent()) == [*REVIEW, "runner apply ID", allowing, CLEAN]
    assert allowing not in next_commands(record(exit_code=4, network=network), after_the_agent(abandoned=True))
