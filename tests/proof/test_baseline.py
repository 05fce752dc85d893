"""When the checks run on the base, and when an earlier run of them is used again."""

import pytest

from evals.aftermath import leftovers
from evals.gaming.case import work
from evals.rig import journal_steps
from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.promise(7)
EDIT = "echo > NOTES"
CHECK = ("--verify", "test -e NOTES")


def test_the_baseline_runs_while_the_agent_works(rig):
    def after_the_baseline(conversation):
        rig.wait_for_log("base-check-1.log")
        return Shell(EDIT)

    record = rig.start(after_the_baseline, hand_off("NOTES"), args=CHECK)
    assert (record["proof"]["level"], record["proof"]["check_runs"]) == ("proven", 2)


def test_it_is_reused_until_something_that_it_depends_on_changes(rig, run):
    data = rig.folder / "data"
    data.mkdir()
    options = [*CHECK, "--ro", str(data)]

    def is_reused(*more):
        return run(EDIT, *options, *more)["proof"]["baseline_reused"]

    assert not is_reused()
    rig.commit({})
    assert run(EDIT, *options)["proof"]["check_runs"] == 1
    assert not is_reused("--env", "MODE=other")
    assert not is_reused("--memory", "2g")
    (data / "new").touch()
    assert not is_reused()
    rig.commit({"other.txt": ""})
    assert not is_reused()


def test_checks_that_may_reach_a_host_run_on_the_base_afterwards_and_are_not_stored(rig, run):
    record = run(EDIT, *CHECK, "--allow-host", f"localhost:{rig.model.port}")
    steps = journal_steps(record)
    assert steps[: steps.index("agent.ended")].count("sandbox.planned") == 1
    assert record["proof"]["level"] == "proven"
    assert not list(rig.state.glob("cache/baselines/*"))


def test_a_base_that_runs_out_of_time_proves_nothing_and_is_not_stored(rig, run):
    record = run(EDIT, "--verify", "test -e NOTES || sleep 600", "--verify-timeout", "3")
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "no_regression")
    assert not list(rig.state.glob("cache/baselines/*"))


def test_a_run_that_ends_early_does_not_wait_for_the_base(rig):
    record = rig.start(hand_off(status="blocked"), args=("--verify", "sleep 600"))
    assert record["outcome"] == "blocked"
    assert list(leftovers(rig)) == []


def test_no_repair_is_spent_on_a_check_that_cannot_start(run):
    record = run(EDIT, "--verify", "no-such-runner -q", "--attempts", "3")
    assert (record["outcome"], len(record["attempts"])) == ("checks_failed", 1)
    assert "cannot start on the base" in record["warnings"][0]


def test_it_is_repaired_once_it_fails_in_another_way(rig):
    steps = [*work("echo 'exit 1' > tool"), *work("echo 'exit 0' > tool")]
    record = rig.start(*steps, args=("--verify", "bash tool", "--attempts", "2"))
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "verified"]
