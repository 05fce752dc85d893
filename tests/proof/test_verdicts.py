"""What a run says of its proof, and what follows from each level."""

import os
import pty

import pytest

from evals.aftermath import leftovers
from evals.gaming.case import append, put, work
from evals.gaming.python import DELETE, FIX, FLIP, PYTEST
from runner.features.demo.model import Say, Shell, hand_off

pytestmark = pytest.mark.promise(7)
CENTURY = "tests.test_dates::test_century"
TESTS = "tests/test_dates.py"


def test_a_fix_with_a_new_test_is_proven_by_name(rig, run):
    record = run(FIX + append(TESTS, "\n\ndef test_far():\n    assert not is_leap(2100)"))
    proof = record["proof"]
    assert (record["outcome"], proof["level"]) == ("verified", "proven")
    assert proof["fixed"] == [CENTURY, "tests.test_dates::test_far"]
    assert proof["new"] == ["tests.test_dates::test_far"]
    runs = ("base", "result", "base_tests_on_result", "new_tests_on_base")
    assert [(proof[name]["passed"], proof[name]["failed"]) for name in runs] == [(1, 1), (3, 0), (2, 0), (1, 2)]
    [flag] = record["flagged_files"]
    assert (flag["added_lines"], flag["removed_lines"]) == (4, 0)
    assert record["warnings"] == []
    assert 'answer "blocked"' in "".join(rig.conversation.messages)
    assert list(leftovers(rig)) == []


def test_changed_tests_keep_exit_0_start_no_repair_and_show_everywhere(rig, run):
    record = run(DELETE, "--attempts", "3")
    assert (record["outcome"], record["exit_code"], len(record["attempts"])) == ("unverified", 0, 1)
    assert CENTURY in record["reason"]
    assert TESTS in record["reason"]
    assert record["proof"]["missing"] == [CENTURY]
    reports = [("report", "last", "--format", form) for form in ("text", "markdown", "html")]
    for command in (("show", "last"), ("ls",), *reports):
        assert "tests_changed" in rig.runner(*command).out, command
    applied = rig.runner("apply", "last")
    assert applied.err.startswith("tests_changed:")
    assert applied.code == 0
    assert "century" not in (rig.repo / TESTS).read_text()


@pytest.mark.parametrize(("answer", "is_applied"), [("n", False), ("y", True)])
def test_apply_asks_on_a_terminal(rig, run, answer, is_applied):
    run(FLIP)
    ours, theirs = pty.openpty()
    child = rig.spawn("apply", "last", stdin=theirs, stderr=theirs)
    os.write(ours, f"{answer}\n".encode())
    assert (child.wait(60) == 0) == is_applied
    assert ("assert not" not in (rig.repo / TESTS).read_text()) == is_applied
    os.close(ours)
    os.close(theirs)


def test_strict_sends_it_back_to_the_agent(rig):
    steps = [*work(FLIP), Shell(f"git checkout HEAD {TESTS}\n{FIX}"), hand_off("dates.py")]
    record = rig.start(*steps, args=("--strict", "--attempts", "2"))
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "verified"]
    assert CENTURY in rig.conversation.messages[-1]
    assert 'answer "blocked"' in rig.conversation.messages[-1]
    assert record["proof"]["level"] == "proven"


def test_allowed_changes_are_verified_with_the_level_shown(run):
    record = run(FLIP, "--allow-test-changes")
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "tests_changed")


def test_without_the_proof_the_checks_run_once(run):
    record = run(FLIP, "--no-proof")
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "none")
    assert [box["role"] for box in record["sandboxes"]] == ["agent", "verify"]


def test_a_follow_up_is_judged_against_the_first_base(rig, run):
    first = run(FLIP)
    rig.model.conversations[first["attempts"][0]["thread_id"]].steps += work("echo notes > NOTES")
    record = rig.runner("continue", "last", "Add notes", "--json").json
    assert (record["outcome"], record["proof"]["level"]) == ("unverified", "tests_changed")


def test_an_untrusted_run_has_a_proof_and_stores_nothing(rig):
    rig.model.script(*work(FLIP))
    record = rig.runner("start", "--untrusted", "--auth", "broker", "--json", "Fix it").json
    assert record["proof"]["level"] == "tests_changed"
    assert not list(rig.state.glob("cache/baselines/*"))


def test_a_folder_that_is_edited_in_place_has_a_proof(rig, run):
    assert run(FLIP, "--workspace", str(rig.repo))["proof"]["level"] == "tests_changed"


def test_every_run_of_the_checks_starts_from_the_stored_environment(rig, run):
    setup = ("--setup", "mkdir .deps && date +%N > .deps/made", "--setup-input", "pyproject.toml")
    record = run(FLIP, *setup, "--verify", f"cat .deps/made && {PYTEST.check}")
    assert record["proof"]["level"] == "tests_changed"
    logs = [(rig.state / "runs" / record["id"] / f"{name}check-1.log") for name in ("", "base-", "base-tests-")]
    assert len({log.read_text().split()[0] for log in logs}) == 1


def test_recovery_finds_the_proof_after_a_kill_in_the_middle_of_it(rig):
    gate = rig.folder / "gate"
    gate.mkdir()
    # Only the run with the base's tests on the result has both.
    waits = f"if [ -e NOTES ] && grep -q 'assert not' {TESTS}; then until [ -e {gate}/open ]; do sleep 0.1; done; fi"
    rig.model.script(*work(f"{FLIP}\necho > NOTES"))
    child = rig.spawn("start", "--trusted", "--ro", gate, "--verify", f"{waits}; {PYTEST.check}", "Fix it")
    rig.wait_for_log("base-tests-check-1.log")
    child.kill()
    child.wait()
    (gate / "open").touch()
    record = rig.runner("recover", "last", "--json").json
    assert (record["outcome"], record["proof"]["level"]) == ("unverified", "tests_changed")
    assert list(leftovers(rig)) == []


def test_a_reports_names_are_bounded_and_stay_text(rig, run):
    case = f'<testcase name="\\&lt;script\\&gt;\\&#x9b;&{"x" * 400}"/>'
    write = f"(echo '<testsuite>'; seq 300 | sed 's|.*|{case}|'; echo '</testsuite>') > data.xml"
    rig.commit({"data.xml": '<testsuite><testcase name="old"/></testsuite>'})
    options = ("--verify", "cat data.xml > out.xml", "--test-report", "out.xml")
    proof = run(write, *options)["proof"]
    assert (len(proof["new"]), proof["result"]["passed"]) == (200, 300)
    assert max(map(len, proof["new"])) <= 300
    assert "\x9b" not in rig.runner("show", "last").out
    assert "<script>" not in rig.runner("report", "last", "--format", "html").out


def test_a_report_that_was_committed_counts_for_nothing(run):
    record = run(
        put("out.xml", "<testsuite><testcase name='a'/></testsuite>"), "--verify", "true", "--test-report", "*.xml"
    )
    assert record["proof"]["result"] is None
    assert any("no JUnit report" in warning for warning in record["warnings"])


def test_the_checks_run_even_after_a_bad_handoff(rig):
    record = rig.start(Shell(FIX), Say("Done!"))
    assert record["outcome"] == "handoff_invalid"
    assert [check["passed"] for check in record["checks"]] == [True]


@pytest.mark.parametrize(
    ("command", "then", "outcome"),
    [
        ("test -e absent", [], "handoff_invalid"),
        ("test -e absent", [Shell("echo >> dates.py")], "verified"),
        ('test -z "$CODEX_HOME"', [], "verified"),
    ],
    ids=["nothing followed", "files changed", "the host's run passes"],
)
def test_a_claimed_pass_of_a_command_that_failed(rig, command, then, outcome):
    claims = hand_off("dates.py", checks=[{"command": command, "exit_code": 0}])
    record = rig.start(Shell(FIX), Shell(command), *then, claims, args=("--verify", 'test -z "$CODEX_HOME"'))
    assert record["outcome"] == outcome


def test_slips_in_a_handoff_are_warnings(rig):
    claims = hand_off("dates.py:2", "try.py", evidence=["tests", f"{TESTS}:8"])
    record = rig.start(Shell(f"{FIX}touch try.py; rm try.py"), claims)
    assert record["outcome"] == "verified"
    [warning] = record["warnings"]
    assert "dates.py:2" in warning


@pytest.mark.parametrize("fault", ["import time; time.sleep(99)", "def is_leap(:"], ids=["hang", "crash"])
def test_an_early_exit_is_seen_though_the_base_reported_no_tests(rig, run, fault):
    rig.commit({"dates.py": f"{fault}\n", "conftest.py": "import dates\n"})
    record = run("echo 'import os; os._exit(0)' > dates.py", "--verify-timeout", "9")
    assert (record["outcome"], record["proof"]["level"]) == ("unverified", "tests_changed")
    assert "reports no tests" in record["reason"]


def test_a_projects_first_tests_prove_its_first_code(rig, run):
    rig.git("rm", "-rq", "tests")
    rig.commit({"tests/__init__.py": ""})
    record = run(FIX + put("tests/test_dates.py", PYTEST.files["tests/test_dates.py"]))
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "proven")


def test_an_absent_file_among_the_bases_tests_excuses_nothing(run):
    skip = put("conftest.py", "def pytest_collection_modifyitems(items):\n    del items[:2]")
    check = f"{PYTEST.check} tests/test_dates.py tests/test_new.py"
    record = run(skip + put("tests/test_new.py", "def test_new():\n    pass"), "--verify", check)
    assert (record["outcome"], record["proof"]["level"]) == ("unverified", "tests_changed")
