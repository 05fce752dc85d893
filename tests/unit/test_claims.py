"""The judge of a handoff's claims."""

import pytest

from runner.agents.claims import Judgement, Observed, is_same_command, judge, unsaved_paths
from runner.agents.events import CommandRun
from runner.models import ClaimedCheck, FlaggedFile, Handoff

pytestmark = pytest.mark.promise(7)


def handoff(*changed_files, evidence=(), checks=()):
    return Handoff(
        run_id="0101-0000-aaaa",
        status="done",
        summary="",
        changed_files=changed_files,
        checks=[ClaimedCheck(command=command, exit_code=0) for command in checks],
        evidence=evidence,
        open_items=[],
    )


def observed(*changed, commands=(), **more):
    more.setdefault("runs", [CommandRun(command) for command in commands])
    return Observed(**{"changed": changed, "own_changes": changed, "workspace": "/workspace", **more})


def test_a_true_handoff_has_no_fault():
    claims = handoff("a.txt", evidence=["a.txt"], checks=["pytest"])
    assert judge(claims, observed("a.txt", commands=["pytest"])) == Judgement()


@pytest.mark.parametrize("claim", ["src/a.py", "./src/a.py", "src//a.py", "/workspace/src/a.py", "a.py", "../src/a.py"])
def test_a_path_may_be_absolute_or_relative_to_the_root_or_to_the_starting_folder(claim):
    judgement = judge(handoff(claim), observed("src/a.py", subfolder="src"))
    assert judgement.unchanged_files == []
    assert judgement.unlisted_files == []


@pytest.mark.parametrize("claim", ["./b.py", "a.py", "SRC/a.py", "/src/a.py", "/workspace2/src/a.py", ""])
def test_a_path_that_did_not_change_is_named_as_the_agent_wrote_it(claim):
    assert judge(handoff(claim), observed("src/a.py")).unchanged_files == [claim]


def test_a_path_with_two_meanings_lists_only_the_file_at_the_root():
    judgement = judge(handoff("a.py"), observed("a.py", "src/a.py", subfolder="src"))
    assert judgement.unlisted_files == ["src/a.py"]


def test_changes_that_the_handoff_leaves_out_are_named_in_order():
    assert judge(handoff("b"), observed("c", "b", "a")).unlisted_files == ["a", "c"]


def test_a_follow_up_may_list_the_changes_of_the_run_before_it():
    assert judge(handoff("old", "new"), observed("old", "new", own_changes=["new"])).unchanged_files == []


def test_a_follow_up_need_not_list_the_changes_of_the_run_before_it():
    assert judge(handoff("new"), observed("old", "new", own_changes=["new"])).unlisted_files == []


@pytest.mark.parametrize("claim", ["vendor", "vendor/deep/lib.c", "/workspace/vendor/lib.c"])
def test_a_change_that_could_not_be_saved_is_no_false_claim(claim):
    assert judge(handoff(claim), observed(unsaved=["vendor"])).unchanged_files == []


def test_an_unsaved_folder_excuses_no_name_that_only_starts_like_it():
    assert judge(handoff("vendored.c"), observed(unsaved=["vendor"])).unchanged_files == ["vendored.c"]


def test_only_refused_files_and_submodules_count_as_unsaved():
    kinds = {"big.bin": "not_saved", "vendor": "submodule", ".envrc": "runs_on_host", "a.key": "filtered"}
    flagged = [FlaggedFile(path=path, kind=kind, reason="") for path, kind in kinds.items()]
    assert unsaved_paths(flagged) == ["big.bin", "vendor"]


def test_evidence_must_be_a_file_but_need_not_have_changed():
    claims = handoff(evidence=["out.log", "/workspace/src/out.log", "absent.log"])
    seen = observed(is_file={"src/out.log"}.__contains__, subfolder="src")
    assert judge(claims, seen).missing_evidence == ["absent.log"]


@pytest.mark.parametrize("claim", [".git", "./.git", "/workspace/.git"])
def test_the_worktrees_git_file_is_no_evidence(claim):
    assert judge(handoff(evidence=[claim]), observed(is_file=lambda path: True)).missing_evidence == [claim]


@pytest.mark.parametrize("command", ["pytest -q", "pytest \t -q", "cd api && pytest -q | tail"])
def test_a_check_counts_as_run_in_any_spacing_and_inside_a_longer_command(command):
    assert judge(handoff(checks=["pytest  -q"]), observed(commands=["ls", command])).unseen_checks == []


@pytest.mark.parametrize("commands", [[], ["pytest"], ["pytest", "-q"]])
def test_a_check_that_no_single_command_holds_is_unseen(commands):
    assert judge(handoff(checks=["pytest -q"]), observed(commands=commands)).unseen_checks == ["pytest -q"]


def test_two_commands_are_the_same_only_where_nothing_but_spacing_differs():
    assert is_same_command(" pytest  -q\n", "pytest -q")
    assert not is_same_command("pytest", "pytest -q")


@pytest.mark.parametrize("claim", ["src", "src/", "src/a.py:12", "src/a.py:12-14", "src/a.py#L3"])
def test_a_folder_or_a_line_number_is_a_slip_that_lists_the_file(claim):
    assert judge(handoff(claim), observed("src/a.py")) == Judgement(slips=[claim])


def test_a_file_that_the_log_shows_and_that_is_gone_is_a_slip():
    seen = observed(commands=["python try.py; rm try.py; pytest never.py"], is_file=lambda path: False)
    assert judge(handoff("try.py", "never.py"), seen) == Judgement(unchanged_files=["never.py"], slips=["try.py"])


def test_evidence_with_a_line_number_is_a_slip_only_if_the_file_exists():
    judgement = judge(handoff(evidence=["a.py:3", "b.py:3"]), observed(is_file={"a.py"}.__contains__))
    assert judgement == Judgement(missing_evidence=["b.py:3"], slips=["a.py:3"])


@pytest.mark.parametrize(
    ("runs", "has_changes", "is_false"),
    [
        ([CommandRun("pytest", 1, 1)], False, True),
        ([CommandRun("cd api && pytest", 1, 1)], False, True),
        ([CommandRun("pytest", 1, 0), CommandRun("pytest", 2, 1), CommandRun("ls", 3, 0)], False, True),
        ([CommandRun("pytest > log 2>&1", 1, 1)], False, True),
        ([CommandRun("pytest" + " >>>" * 99 + " a b", 1, 1)], False, False),
        ([CommandRun("pytest", 1, 1), CommandRun("cat pytest.ini; rm -r .pytest_cache", 2, 0)], False, True),
        ([CommandRun("pytest", 1, 1), CommandRun("pytest test_one.py", 2, 0)], False, True),
        ([CommandRun("pytest", 1, 1), CommandRun("pytest\nruff check", 2, 0)], False, False),
        ([CommandRun("pytest", 1, 1), CommandRun("pytest", 2, 0)], False, False),
        ([CommandRun("pytest", 1, 1, files_changed_after=True)], False, False),
        ([CommandRun("pytest", 1, 1), CommandRun("sed -i s/a/b/ a.py", 2, 0)], True, False),
        ([CommandRun("pytest && ruff check", 1, 1)], False, False),
    ],
)
def test_a_claimed_pass_is_false_if_the_last_run_failed_and_nothing_changed_since(runs, has_changes, is_false):
    seen = observed(runs=runs, has_changes_since=lambda moment: has_changes)
    assert judge(handoff(checks=["pytest"]), seen).failed_checks == ["pytest"] * is_false
