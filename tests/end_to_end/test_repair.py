"""`--attempts`: a failure goes back to the agent."""

import pytest

from evals.aftermath import leftovers
from evals.rig import journal_steps
from runner.features.demo.model import Say, Shell, hand_off

CHECK = ("--verify", "echo the file says $(cat a.txt); grep -q right a.txt")


def write(text, name="a.txt"):
    return Shell(f"echo {text} > {name}")


@pytest.mark.promise(4, 7)
def test_failures_go_back_to_the_same_thread_until_the_result_is_verified(rig):
    steps = [write("wrong"), hand_off("a.txt"), write("right"), Say("Done!"), hand_off("a.txt")]
    record = rig.start(*steps, args=(*CHECK, "--verify", "test -e src", "--attempts", "5"))
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "handoff_invalid", "verified"]
    [conversation] = rig.model.conversations.values()
    *_, first_repair, second_repair = conversation.messages
    assert "the file says wrong" in first_repair
    assert "not JSON" in second_repair
    first_attempt, *_ = record["attempts"]
    [failed] = [check for check in first_attempt["checks"] if not check["passed"]]
    assert failed["fails_on_base"] is True
    assert rig.git("show", f"{record['branch']}:a.txt") == "right"
    assert record["usage"]["input_tokens"] == 500
    assert rig.git("branch", "--format=%(refname:short)").split() == ["main", record["branch"]]
    one_attempt = ["login.crossing", "login.released", "verify.ended"]
    order = [step for step in journal_steps(record) if step in one_attempt]
    until_the_repair = [*one_attempt, "login.crossing"]
    assert order[: len(until_the_repair)] == until_the_repair
    assert record["warnings"] == []
    assert list(leftovers(rig)) == []


def test_attempts_run_out_and_the_failure_is_set_beside_the_base(rig):
    steps = [write("wrong"), hand_off("a.txt"), hand_off("a.txt")]
    record = rig.start(*steps, args=("--verify", "grep one a.txt", "--attempts", "2"))
    assert record["outcome"] == "checks_failed"
    assert len(record["attempts"]) == 2
    [check] = record["checks"]
    assert check["fails_on_base"] is False
    assert "passes on the base" in record["reason"]


@pytest.mark.promise(9)
def test_a_kill_during_a_later_attempt_keeps_its_work(rig):
    rig.model.script(write("wrong"), hand_off("a.txt"), write("better"), Shell("touch ready; sleep 600"))
    child = rig.spawn("start", "--trusted", *CHECK, "--attempts", "2", "Task")
    rig.wait_for_file("ready")
    child.kill()
    child.wait()
    record = rig.runner("recover", "last", "--json").json
    assert record["outcome"] == "cancelled"
    assert rig.git("show", f"{record['branch']}:a.txt") == "better"
    assert list(leftovers(rig)) == []


def test_a_repair_that_cannot_reach_the_model_leaves_the_first_verdict(rig):
    def log_out_and_hand_off(conversation):
        rig.login.unlink()
        return hand_off("a.txt")(conversation)

    record = rig.start(write("wrong"), log_out_and_hand_off, args=(*CHECK, "--auth", "broker", "--attempts", "2"))
    assert record["outcome"] == "checks_failed"
    assert len(record["attempts"]) == 1
