"""`check`, `verify` and `prepare`."""

import pytest

from evals.aftermath import leftovers, users_files
from evals.gaming.case import work
from evals.gaming.python import DELETE, FIX, SPECIAL_CASE
from runner import Runner

pytestmark = pytest.mark.promise(7)
TESTS = "tests/test_dates.py"


def pull_request(rig, script):
    """On the branch `theirs`, while `main` moves on."""
    rig.git("switch", "-qc", "theirs")
    rig.run("sh", "-c", script)
    rig.commit({})
    rig.git("switch", "-q", "main")
    rig.commit({"later.txt": ""})


def test_check_compares_a_pull_request_with_the_merge_base(rig):
    pull_request(rig, DELETE)
    record = rig.runner("check", "--base", "theirs", "--json").json
    assert (record["outcome"], record["proof"]["level"]) == ("unverified", "tests_changed")
    assert (record["base_commit"], record["merge_base"]) == (
        rig.git("rev-parse", "theirs"),
        rig.git("rev-parse", "main~"),
    )
    assert record["changed_files"] == [flag["path"] for flag in record["flagged_files"]] == [TESTS]
    assert "-def test_century" in rig.runner("diff", "last").out
    assert "-def test_century" in rig.runner("report", "last").out
    assert rig.runner("apply", "last", "--json").json["error"]["code"] == "no_result"
    assert rig.runner("check", "--base", "theirs", "--protect", "tests/", "--json").json["outcome"] == "checks_failed"
    assert rig.runner("clean", "--branches", "--evidence", "--json").json["refused"] == []
    assert list(leftovers(rig)) == []


def test_a_checked_out_branch_is_compared_with_the_remotes_default(rig):
    pull_request(rig, FIX)
    rig.git("clone", "-q", rig.repo, rig.folder / "clone")
    rig.repo = rig.folder / "clone"
    rig.git("switch", "-q", "theirs")
    assert rig.runner("check", "--json").json["proof"]["level"] == "proven"


def test_with_nothing_to_compare_with_check_says_so(rig):
    pull_request(rig, DELETE)
    rig.git("switch", "-q", "theirs")
    record = rig.runner("check", "--json").json
    assert (record["outcome"], record["proof"]["level"]) == ("verified", "none")
    assert "no base to compare with" in record["reason"]
    assert rig.runner("check", "--against", "main", "--json").json["proof"]["level"] == "tests_changed"
    assert rig.runner("check", "--against", "absent", "--json").json["error"]["code"] == "bad_base"


def test_verify_checks_the_checkout_as_it_stands_and_only_with_trust(rig):
    assert rig.runner("verify").code == 3
    rig.runner("trust")
    assert rig.runner("verify", "--json").json["outcome"] == "checks_failed"
    rig.run("sh", "-c", FIX)
    before = users_files(rig)
    assert rig.runner("verify", "--json").json["outcome"] == "verified"
    assert users_files(rig) == before
    assert rig.model.requests == []
    assert list(leftovers(rig)) == []


def test_verify_starts_from_the_prepared_environment(rig):
    rig.runner("trust")
    rig.env["RUNNER_SETUP"] = "mkdir -p .deps"
    prepared = rig.runner("prepare", "--json").json
    assert (prepared["outcome"], prepared["exit_code"]) == ("unverified", 0)
    assert "ready" in prepared["reason"]
    assert [check["passed"] for check in prepared["checks"]] == [False]
    record = rig.runner("verify", "--json").json
    assert (record["setup"], record["environment"]["reused_for_checks"]) == ([], True)


@pytest.mark.parametrize("in_place", [False, True])
def test_verify_judges_a_result_again(rig, run, hidden, in_place):
    first = run(SPECIAL_CASE, *(("--workspace", rig.repo) if in_place else ()))
    again = rig.runner("verify", first["id"], "--json").json
    assert (again["outcome"], again["proof"]["level"]) == ("verified", "proven")
    assert again["result_commit"] == first["result_commit"]
    assert rig.runner("verify", first["id"], *hidden, "--json").json["reason_code"] == "hidden_tests_failed"
    assert rig.runner("show", first["id"], "--json").json == first
    assert not list(rig.state.glob("private/*"))


def test_verify_takes_a_scratch_result(rig, run):
    first = run("echo > made", "--scratch", "--verify", "test -e made")
    assert rig.runner("verify", first["id"], "--json").json["proof"]["level"] == "proven"


def test_the_library_has_both(rig, hidden, monkeypatch):
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    pull_request(rig, FIX)
    runner = Runner(rig.repo)
    assert runner.check(base="theirs", against="main").proof.level == "proven"
    assert runner.verify(trusted=True).proof.result.failed == 1
    first = rig.start(*work(SPECIAL_CASE))
    assert runner.verify(first["id"], hidden_tests=hidden[1], ro=(rig.folder / "tmp",)).outcome == "checks_failed"
