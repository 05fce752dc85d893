"""A change that the checks cannot see is never vouched for, however the run came about."""

import pytest

from evals.faults import PROGRAM
from evals.rig import ROOT, record_of
from runner.features.demo.model import Shell, hand_off

CHECK = ("--verify", "test ! -e docs")
ADD_DOCS = ("--agent-command", "mkdir -p docs; echo new > docs/new.txt")


@pytest.fixture(autouse=True)
def sparse(rig):
    rig.git("sparse-checkout", "set", "src")


def verdict(record):
    return record["outcome"], record["reason_code"], record["checks"][0]["unseen_files"]


def unseen(outcome):
    return outcome, "outside_sparse_checkout", ["docs/new.txt"]


def test_a_strict_run_fails_and_starts_no_repair(rig):
    record = rig.runner("start", "--trusted", "--strict", "--attempts", "3", *CHECK, *ADD_DOCS, "Edit", "--json").json
    assert verdict(record) == unseen("checks_failed")
    assert len(record["attempts"]) == 1


def test_a_repair_and_a_follow_up_carry_an_earlier_turns_change(rig):
    edit = "if test -e docs/new.txt; then echo two > a.txt; else mkdir docs; echo new > docs/new.txt; fi"
    options = ("--attempts", "2", "--verify", "grep two a.txt", "--agent-command", edit)
    repaired = rig.runner("start", "--trusted", *options, "Edit", "--json").json
    assert len(repaired["attempts"]) == 2
    assert verdict(repaired) == unseen("unverified")

    followed = rig.runner("continue", "last", "--agent-command", "echo more >> a.txt", "More", "--json").json
    assert verdict(followed) == unseen("unverified")


def test_an_untrusted_run_is_judged_alike(rig):
    record = rig.runner("start", "--untrusted", *CHECK, *ADD_DOCS, "Edit", "--json").json
    assert verdict(record) == unseen("unverified")


def test_recovery_judges_alike_and_so_does_a_check_of_the_branch(rig):
    start = ("start", "--trusted", *CHECK, *ADD_DOCS, "Edit")
    rig.run(*PROGRAM, "after", "result.saved", *start, env={"PYTHONPATH": str(ROOT)})
    assert rig.runner("show", "last", "--json").json["state"] == "interrupted"
    rig.runner("recover", "last")
    record = rig.runner("show", "last", "--json").json
    assert verdict(record) == unseen("unverified")

    assert verdict(rig.runner("check", "--base", record["branch"], *CHECK, "--json").json) == unseen("unverified")


def test_a_file_that_was_never_checked_out_is_no_deletion_while_the_agent_works(rig):
    rig.commit({"config": "a git directory has a file of this name\n"})
    rig.git("sparse-checkout", "set", "--no-cone", "/a.txt")
    work = "echo two > a.txt; touch ready; until [ -e go ]; do sleep 0.05; done"
    child = rig.spawn("start", "--trusted", "--json", "--agent-command", work, "Edit")
    ready = rig.wait_for_file("ready")
    assert [file["path"] for file in rig.runner("diff", "last", "--json").json["files"]] == ["a.txt", "ready"]
    ready.with_name("go").touch()
    assert record_of(child)["changed_files"] == ["a.txt", "go", "ready"]


@pytest.mark.promise(9)
def test_a_change_that_is_only_staged_outside_the_checkout_is_kept_aside(rig):
    edit = "echo two > a.txt; mkdir docs; echo new > docs/new.txt; git add --sparse docs; git sparse-checkout reapply"
    record = rig.runner("start", "--trusted", "--agent-command", edit, "Edit", "--json").json
    assert record["changed_files"] == ["a.txt"]
    assert {flag["path"] for flag in record["flagged_files"] if flag["kind"] == "not_saved"} == {".git", "docs/new.txt"}
    assert rig.git("--git-dir", f"{record['kept_dir']}/guest-git", "show", ":docs/new.txt") == "new"


@pytest.mark.promise(9)
def test_redacting_names_a_change_that_only_the_guests_git_has_and_keeps_no_copy_of_it(rig):
    edit = "mkdir docs; echo new > docs/new.txt; cp $CODEX_HOME/auth.json copy; git add --sparse .; git commit -qm Mine"
    leaked = rig.start(Shell(f"{edit}; git sparse-checkout reapply"), hand_off("copy"))
    assert leaked["outcome"] == "credential_leak"
    record = rig.runner("recover", "last", "--redact", "--json").json
    assert (record["state"], record["kept_dir"]) == ("finished", None)
    assert [(flag["path"], flag["kind"]) for flag in record["flagged_files"]] == [("docs/new.txt", "not_saved")]


@pytest.mark.parametrize("removed", ["parts/lib/0", "parts/lib"], ids=["one by its name", "many by their folder"])
def test_an_uncommitted_deletion_is_flagged_and_excuses_no_other_claim(rig, removed):
    rig.git("sparse-checkout", "disable")
    rig.commit({"parts/app/same.txt": "", **{f"parts/lib/{number}": "" for number in range(101)}})
    rig.git("sparse-checkout", "set", "parts/app")
    claims = hand_off("a.txt", "parts/lib/0", "parts/app/same.txt")
    record = rig.start(Shell(f"echo two > a.txt; git rm -rq --sparse {removed}"), claims)
    assert (record["outcome"], record["changed_files"]) == ("handoff_invalid", ["a.txt"])
    assert "parts/app/same.txt" in record["reason"]
    assert "parts/lib" not in record["reason"]
    assert [(flag["path"], flag["kind"]) for flag in record["flagged_files"]] == [(removed, "not_saved")]
