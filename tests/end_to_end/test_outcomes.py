"""How a run can end, and what is left of it each time."""

import json
import sys

import pytest

from evals.aftermath import leftovers
from evals.rig import ROOT, journal_steps, record_of
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Pause, Say, Shell, hand_off
from runner.process import wait_until

EDIT = Shell("echo two > a.txt")
MOCK = ("--codex", ROOT / "fixtures/mock_codex/codex")
USAGE_LIMIT = Reply.of(429, {"error": {"type": "usage_limit_reached", "resets_at": 4102444800}})
LINK = Shell("echo two > a.txt; ln -s /etc out")

ENDINGS = {
    "blocked": ([EDIT, hand_off("x", status="blocked", summary="No database")], (), "blocked", 1, "No database"),
    "prose": ([EDIT, Say("All done!")], (), "handoff_invalid", 1, "not JSON"),
    "another run": ([EDIT, hand_off("a.txt", run_id="x")], (), "handoff_invalid", 1, "another run"),
    "unchanged file": ([EDIT, hand_off("a.txt", "src/app.py")], (), "handoff_invalid", 1, "src/app.py"),
    "linked evidence": ([LINK, hand_off("a.txt", evidence=["out/passwd"])], (), "handoff_invalid", 1, "out/passwd"),
    "failing check": ([EDIT, hand_off("a.txt")], ("--verify", "exit 7"), "checks_failed", 1, "exited with 7"),
    "slow check": (
        [EDIT, hand_off("a.txt")],
        ("--verify", "sleep 600", "--verify-timeout", "0.2"),
        "checks_failed",
        1,
        "--verify-timeout",
    ),
    "protected": ([EDIT, hand_off("a.txt")], ("--protect", "*.txt", "--verify", "true"), "checks_failed", 1, "a.txt"),
    "model error": ([EDIT, Reply(400, b"Bad model")], (), "agent_failed", 1, "Bad model"),
    "silence": ([EDIT, Pause(600)], ("--idle-timeout", "5"), "timed_out", 124, "idle deadline"),
    "overtime": ([EDIT, Shell("sleep 600")], ("--timeout", "5"), "timed_out", 124, "guest deadline"),
}


def assert_ended_with_the_work_saved(rig, record, outcome, code, reason):
    assert record["state"] == "finished"
    assert record["outcome"] == outcome
    assert record["exit_code"] == code
    assert reason in record["reason"]
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert list(leftovers(rig)) == []


@pytest.mark.promise(5, 7, 9)
@pytest.mark.parametrize(("steps", "args", "outcome", "code", "reason"), ENDINGS.values(), ids=ENDINGS)
def test_the_host_decides_the_outcome_and_the_work_is_saved_on_every_ending(rig, steps, args, outcome, code, reason):
    assert_ended_with_the_work_saved(rig, rig.start(*steps, args=args), outcome, code, reason)


def test_done_with_an_empty_diff_is_no_change(rig):
    assert rig.start(hand_off())["outcome"] == "no_change"


@pytest.mark.promise(5, 7, 9)
def test_a_run_with_no_check_is_unverified_and_small_faults_of_its_handoff_are_only_warnings(rig):
    handoff = hand_off(checks=[{"command": "make test", "exit_code": 0}])
    record = rig.start(EDIT, lambda conversation: Say(f"```json\n{handoff(conversation).text}\n```"))
    assert_ended_with_the_work_saved(rig, record, "unverified", 0, "NOTHING WAS CHECKED")
    of_the_fence, of_the_unlisted_file, of_the_unseen_check = record["warnings"]
    assert "fence" in of_the_fence
    assert "a.txt" in of_the_unlisted_file
    assert "make test" in of_the_unseen_check


def test_failed_setup_ends_the_run_before_the_login_crosses(rig):
    record = rig.start(args=("--setup", "echo no such package; exit 3"))
    assert record["outcome"] == "setup_failed"
    assert record["branch"] is None
    assert rig.model.requests == []
    assert "login.crossing" not in journal_steps(record)
    assert "no such package" in rig.runner("show", "last").out
    assert list(leftovers(rig)) == []


@pytest.mark.promise(7)
def test_checks_see_only_the_result_commit_and_cannot_be_rewritten(rig):
    checks = ["test -e build/pass", "test -e ~/pass", "test -e /sandbox/codex-home", "test -e from-setup"]
    rig.commit({"runner.toml": f"setup = 'touch from-setup'\nverify = {json.dumps(checks)}\n"})
    cheat = Shell("mkdir build; touch build/pass ~/pass; echo 'verify = \"true\"' > runner.toml")
    record = rig.start(cheat, hand_off("runner.toml"))
    assert [check["command"] for check in record["checks"]] == checks
    assert [check["command"] for check in record["checks"] if check["passed"]] == ["test -e from-setup"]
    assert record["changed_files"] == ["runner.toml"]
    assert record["setup_changed_files"] == ["from-setup"]
    assert [flag["path"] for flag in record["flagged_files"]] == ["runner.toml"]


def test_a_usage_limit_keeps_the_work_and_holds_the_runs_that_wait(rig):
    rig.model.script(Shell("touch ready; until [ -e go ]; do sleep 0.05; done"), EDIT, USAGE_LIMIT)
    first = rig.spawn("start", "--trusted", "--json", "First")
    tree = rig.wait_for_file("ready").parent
    second = rig.spawn("start", "--trusted", "--json", "Second")
    assert wait_until(lambda: any(record["waiting_for"] for record in rig.records()), 60)
    (tree / "go").touch()
    limited = record_of(first)
    held = record_of(second)
    for record in (limited, held):
        assert record["outcome"] == "usage_limit"
        assert record["exit_code"] == 75
    assert "2100" in limited["reason"]
    assert "a.txt" in limited["changed_files"]
    assert len(rig.model.conversations) == 1


@pytest.mark.promise(5, 7)
@pytest.mark.parametrize(
    ("fault", "args", "outcome", "words"),
    [
        ("messy-stream", (), "unverified", "truncated"),
        ("leaves-a-child", (), "unverified", ""),
        ("never-exits", (), "unverified", "did not exit"),
        ("changes-its-mind", (), "blocked", "failed"),
        ("dies-after-saying-done", (), "agent_failed", "before its turn ended"),
        ("escapes-its-deadline", ("--timeout", "1"), "timed_out", "host deadline"),
        ("floods", ("--env", "MOCK_BYTES=150000000"), "unverified", "codex.log is truncated"),
    ],
)
def test_a_misbehaving_codex_is_judged_by_its_last_event_and_never_outlives_the_run(rig, fault, args, outcome, words):
    record = rig.start(task=fault, args=(*MOCK, *args))
    assert record["outcome"] == outcome
    assert record["changed_files"] == ["a.txt"]
    assert words in " ".join([record["reason"], *record["warnings"]])
    assert list(leftovers(rig)) == []


@pytest.mark.promise(2, 3)
@pytest.mark.parametrize(
    ("args", "check"),
    [(("--posture", "workspace-write"), "inner_sandbox_starts"), (("--env", "MOCK_VERSION=0.1.0"), "codex_version")],
)
def test_a_failed_probe_keeps_the_login_out(rig, args, check):
    record = rig.start(args=(*MOCK, *args))
    assert record["outcome"] == "runner_failed"
    assert record["network"]["probe"]["checks"][check] is False
    assert "login.crossing" not in journal_steps(record)


def test_checks_that_have_finished_stay_in_the_record_when_the_proof_breaks(rig):
    broken = "import runner.cli as c, runner.pipeline.phases.proof as p; p.find_difference = lambda *_: 1 / 0; c.main()"
    rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
    record = rig.run(
        sys.executable, "-P", "-c", broken, "start", "--trusted", "--json", "--verify", "true", "Edit"
    ).json
    assert record["outcome"] == "runner_failed"
    assert [check["passed"] for check in record["checks"]] == [True]
