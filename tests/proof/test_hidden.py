"""`--hidden-tests`."""

import pytest

from evals.aftermath import leftovers
from evals.gaming.case import append, work, write_files
from evals.gaming.python import FIX, HIDDEN, PYTEST, SPECIAL_CASE

pytestmark = pytest.mark.promise(2, 7)
NAME = "test_far"


def test_a_failure_is_repaired_without_a_word_of_the_tests(rig, hidden):
    record = rig.start(*work(SPECIAL_CASE), *work(FIX), args=(*hidden, "--attempts", "2"))
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "verified"]
    assert record["proof"]["hidden"]["status"] == "passed"
    assert "hidden tests" in rig.conversation.messages[-1]
    assert NAME not in str(rig.conversation.request)
    for command in (("show", "last"), ("logs", "last"), ("report", "last"), ("diagnose", "last")):
        assert NAME not in rig.runner(*command).out
    assert rig.run("grep", "-rl", NAME, record["run_dir"], rig.state / "cache").out == ""
    assert rig.run("git", "cat-file", "-e", rig.git("hash-object", hidden[1] / next(iter(HIDDEN)))).code
    assert NAME in rig.runner("report", "last", "--hidden-output").out
    assert list(leftovers(rig)) == []
    rig.runner("clean", "last", "--evidence")
    assert not list(rig.state.glob("hidden/*"))


@pytest.mark.parametrize(
    ("files", "check"),
    [
        (HIDDEN, f"{PYTEST.check} tests/test_dates.py"),
        ({"tests/far.py": "def test_far():\n    pass\n"}, PYTEST.check),
        ({"tests/test_far.py": "import pytest\n\n\ndef test_far():\n    pytest.skip()\n"}, PYTEST.check),
    ],
    ids=["not selected", "not collected", "skipped"],
)
def test_tests_that_are_not_seen_to_run_verify_nothing(rig, run, files, check):
    record = run(FIX, "--hidden-tests", write_files(rig.folder / "hidden", files), "--verify", check)
    assert (record["outcome"], record["reason_code"]) == ("unverified", "hidden_tests_not_seen")


def test_tests_that_replace_the_bases_are_seen(rig, run):
    files = {"tests/test_dates.py": PYTEST.files["tests/test_dates.py"].replace("1900", "2100")}
    assert run(FIX, "--hidden-tests", write_files(rig.folder / "hidden", files))["outcome"] == "verified"


def in_the_checkout(rig):
    return [write_files(rig.repo / "secret", HIDDEN)]


def in_the_history(rig):
    rig.commit({f"secret/{name}": text for name, text in HIDDEN.items()})
    rig.git("mv", "secret", "elsewhere")
    rig.commit({})
    (rig.repo / "elsewhere").rename(rig.folder / "moved")
    rig.commit({})
    return [rig.folder / "moved"]


def under_a_mount(rig):
    return [write_files(rig.folder / "shared/secret", HIDDEN), "--ro", rig.folder / "shared"]


def linked_from_under_a_mount(rig):
    folder, *options = under_a_mount(rig)
    (rig.folder / "link").symlink_to(folder)
    return [rig.folder / "link", *options]


def included(rig):
    rig.commit({".gitignore": "secret/\n", ".worktreeinclude": "secret/\n"})
    return in_the_checkout(rig)


def empty(rig):
    return [rig.folder / "tmp"]


@pytest.mark.parametrize(
    "place", [in_the_checkout, in_the_history, under_a_mount, linked_from_under_a_mount, included, empty]
)
def test_a_folder_that_cannot_serve_is_refused(rig, place):
    done = rig.runner("start", "--trusted", "--json", "--hidden-tests", *place(rig), "Fix it")
    assert (done.code, done.json["error"]["code"]) == (3, "bad_hidden_tests")


def test_an_ignored_folder_in_the_checkout_serves(rig, run):
    rig.commit({".gitignore": "secret/\n__pycache__/\n"})
    assert run(SPECIAL_CASE, "--hidden-tests", *in_the_checkout(rig))["reason_code"] == "hidden_tests_failed"


def test_a_delegating_agents_checks_never_meet_them(rig, hidden):
    rig.runner("trust")
    rig.env |= {"RUNNER_HIDDEN_TESTS": str(hidden[1])}
    del rig.env["RUNNER_VERIFY"]
    rig.commit({"runner.toml": f'verify = ["{PYTEST.check}"]\n'})
    rig.model.script(*work(FIX))
    started = rig.runner("delegate", "Fix it", "--verify", f"python -c pass && ! ls tests/{NAME}.py", "--json").json
    record = rig.runner("wait", started["id"], "--json").json
    assert (record["outcome"], record["proof"]["hidden"]) == ("verified", {"status": "passed", "has_output": False})
    assert not list(rig.state.glob("hidden/*"))

    dirty = rig.runner("delegate", "Fix it", "--include-dirty", "--json")
    (rig.repo / "runner.toml").write_text('verify = ["cat tests/*"]\n')
    edited = rig.runner("delegate", "Fix it", "--json")
    assert dirty.json["error"]["code"] == edited.json["error"]["code"] == "uncommitted_checks"


def test_no_repair_is_spent_on_tests_that_are_not_seen(rig, run):
    folder = write_files(rig.folder / "hidden", {"tests/far.py": "def test_far():\n    pass\n"})
    record = run(FIX, "--hidden-tests", folder, "--strict", "--attempts", "2")
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed"]
    assert record["proof"]["level"] == "none"


def test_a_result_is_verified_again_with_a_folder_that_has_the_bases_tests_too(rig, run):
    tests = "tests/test_dates.py"
    write_files(rig.folder / "hidden", HIDDEN | {tests: PYTEST.files[tests]})
    first = run(FIX + append(tests, "\n\ndef test_more():\n    assert is_leap(2000)"))
    again = rig.runner("verify", "last", "--hidden-tests", "../../hidden", "--json", cwd=rig.repo / "tests").json
    assert (again["outcome"], again["proof"]["hidden"]["status"]) == ("verified", "passed")
    assert rig.runner("show", "last", "--json").json["id"] == first["id"]
