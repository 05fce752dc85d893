"""Every run can be closed, whatever has become of its repository, its disk or its caller."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from evals.aftermath import guest_processes, leftovers
from evals.faults import PROGRAM
from evals.rig import ROOT
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until
from runner.store.journal import Journal

pytestmark = pytest.mark.promise(9)
EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
CHECK = ("--verify", "grep -q two a.txt")


def with_fault(rig, kind, where, *arguments):
    return rig.run(*PROGRAM, kind, where, *arguments, env={"PYTHONPATH": str(ROOT)})


def killed_after_the_agent(rig, *args, steps=EDIT):
    rig.model.script(*steps)
    with_fault(rig, "after", "agent.ended", "start", "--trusted", *CHECK, *args, "Edit")
    return rig.runner("show", "last", "--json").json["id"]


def holds_no_login(rig):
    return rig.run("grep", "-rqF", *(f"-e{token}" for token in rig.tokens), rig.state, cwd=rig.folder).code == 1


@pytest.mark.promise(4)
@pytest.mark.parametrize("slow", ["agent", "check"])
def test_keyboard_interrupt_in_python_closes_the_run_and_is_raised_again(rig, slow):
    wait = "touch ready; sleep 600"
    rig.model.script(Shell("echo two > a.txt"), Shell(wait if slow == "agent" else "true"), hand_off("a.txt"))
    check = "grep -q two a.txt && touch ready; sleep 600"  # on the base, it only waits
    call = f"runner.start('Edit', trusted=True, verify=[{check!r}], cancellation=runner.Cancellation())"
    code = f"import runner, signal; signal.signal(signal.SIGINT, signal.default_int_handler); {call}"
    child = rig.spawn("-c", code, program=(sys.executable,))
    folder = "worktrees/*" if slow == "agent" else "private/*/*/workspace"
    assert wait_until(lambda: any(rig.state.glob(f"{folder}/ready")), 90)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == -signal.SIGINT
    [record] = rig.records()
    assert record["outcome"] == "cancelled"
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert list(leftovers(rig)) == []


@pytest.mark.parametrize("phase", ["workspace", "login", "save", "teardown"])
def test_a_listener_that_exits_leaves_no_run_open(rig, phase):
    rig.model.script(*EDIT)
    listener = f"lambda event: event.text == {phase!r} and sys.exit(7)"
    done = rig.run(sys.executable, "-c", f"import runner, sys; runner.start('Edit', trusted=True, on_event={listener})")
    assert done.code == 7
    assert [record["state"] for record in rig.records()] == ["finished"]
    assert list(leftovers(rig)) == []


def test_the_base_outlasts_a_gc_while_the_run_is_open(rig):
    rig.git("switch", "-qc", "passing")
    rig.commit({"c.txt": "only here\n"})
    rig.git("switch", "-q", "main")
    run_id = killed_after_the_agent(rig, "--base", "passing")
    rig.git("branch", "-D", "passing")
    shutil.rmtree(rig.repo / ".git/worktrees")
    rig.git("reflog", "expire", "--expire=now", "--all")
    rig.git("gc", "-q", "--prune=now")
    record = rig.runner("recover", run_id, "--json").json
    assert record["outcome"] == "verified"
    assert rig.git("show", f"{record['branch']}:c.txt") == "only here"
    assert rig.git("for-each-ref", "refs/runner") == ""


@pytest.mark.promise(3)
def test_an_open_runs_ref_does_not_make_a_strangers_commit_the_users_own(rig):
    theirs = rig.git("commit-tree", "-m", "Theirs", "-p", "HEAD", "HEAD^{tree}")
    rig.git("update-ref", "refs/pull/7/head", theirs)
    rig.runner("trust", "--yes")
    with_fault(rig, "after", "workspace.made", "check", "--base", theirs, "--verify", "true")
    assert theirs in rig.git("for-each-ref", "refs/runner")
    assert rig.runner("start", "--base", theirs, "--json", "Edit").json["error"]["code"] == "untrusted_base"


def test_a_renamed_repository_is_recognised_by_open_and_by_finished_runs(rig):
    finished = rig.start(Shell("echo new > b.txt"), hand_off("b.txt"))
    run_id = killed_after_the_agent(rig)
    rig.repo = rig.repo.rename(rig.folder / "renamed")

    lost = rig.runner("recover", run_id, "--json", cwd=rig.folder).json
    assert "is gone" in lost["reason"]
    assert lost["next"] == [f"runner recover {run_id} --abandon"]

    assert len(rig.runner("ls", "--json").json) == 2
    [record] = rig.runner("recover", "--json").json
    assert record["outcome"] == "verified"
    assert rig.git("status", "--porcelain", cwd=record["worktree"]) == ""
    assert "+new" in rig.runner("diff", finished["id"]).out
    assert rig.runner("apply", finished["id"]).code == 0
    assert rig.runner("clean", "--json").json["refused"] == []
    assert list(leftovers(rig)) == []


def test_a_copy_of_the_repository_does_not_take_the_run_over(rig):
    run_id = killed_after_the_agent(rig)
    copy = shutil.copytree(rig.repo, rig.folder / "copy")
    record = rig.runner("recover", run_id, "--json", cwd=copy).json
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"


def test_abandon_keeps_the_files_of_a_run_whose_repository_is_gone_but_not_its_login(rig):
    steps = (Shell("echo two > a.txt; cp $CODEX_HOME/auth.json copy.json; git init -q nested"), hand_off("a.txt"))
    run_id = killed_after_the_agent(rig, steps=steps)
    shutil.rmtree(rig.repo)
    done = rig.runner("recover", run_id, "--abandon", "--json", cwd=rig.folder)
    kept = Path(done.json["kept_dir"], "abandoned")
    assert done.code == 0
    assert done.json["state"] == "finished"
    assert (kept / "a.txt").read_text() == "two\n"
    assert not any(kept.glob("**/.git"))
    assert holds_no_login(rig)
    assert rig.runner("clean", run_id, "--json", cwd=rig.folder).json["error"]["code"] == "unsaved_work"


def test_a_recovery_that_fails_again_names_only_abandon(rig):
    run_id = killed_after_the_agent(rig)
    shutil.rmtree(rig.state / "private" / run_id / "vault")
    record = rig.runner("recover", run_id, "--json").json
    assert record["next"] == [f"runner recover {run_id} --abandon"]
    assert rig.runner("diagnose", run_id, "--json").json["next"] == record["next"]
    assert rig.runner("recover", run_id, "--abandon").code == 0
    assert list(leftovers(rig)) == []


@pytest.mark.parametrize("damaged", ["private/*/plan.json", "runs/*/journal.jsonl"])
def test_a_damaged_run_can_be_abandoned(rig, damaged):
    work = "echo two > a.txt; git commit -qam Kept; cp $CODEX_HOME/auth.json copy.json"
    run_id = killed_after_the_agent(rig, steps=(Shell(work), hand_off("a.txt")))
    assert wait_until(lambda: not guest_processes(rig), 30)
    [file] = rig.state.glob(damaged)
    file.write_text("{")
    assert "--abandon" in rig.runner("recover", run_id, "--json").json["error"]["fix"]
    record = rig.runner("recover", run_id, "--abandon", "--json").json
    assert record["state"] == "finished"
    assert Path(record["kept_dir"], "abandoned/a.txt").read_text() == "two\n"
    assert rig.git("--git-dir", f"{record['kept_dir']}/guest-git", "log", "--format=%s").split("\n") == [
        "Kept",
        "Add files",
    ]
    assert holds_no_login(rig)
    assert rig.git("for-each-ref", "refs/runner") == ""
    assert rig.start(*EDIT)["outcome"] == "unverified"


def test_a_plan_of_a_newer_format_is_not_touched(rig):
    run_id = killed_after_the_agent(rig)
    [file] = rig.state.glob("private/*/plan.json")
    plan = file.read_text()
    file.write_text(json.dumps(json.loads(plan) | {"format": 99}))
    assert rig.runner("recover", run_id, "--abandon", "--json").json["error"]["code"] == "newer_format"
    file.write_text(plan)


@pytest.mark.promise(4)
def test_an_unchanged_login_is_released_though_nothing_can_be_written(rig):
    run_id = killed_after_the_agent(rig)
    with_fault(rig, "full", "1", "recover", run_id)
    assert not any(rig.state.glob("private/*/codex-home/auth.json"))
    assert rig.start(*EDIT)["outcome"] == "unverified"
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "verified"


@pytest.mark.promise(11)
def test_a_changed_login_is_not_dropped_on_a_full_disk(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    run_id = killed_after_the_agent(rig)
    with_fault(rig, "full", "1", "recover", run_id)
    assert with_fault(rig, "full", "1", "recover", run_id, "--abandon").code == 3
    assert rig.runner("auth", "reconcile", run_id, "--adopt").code == 0
    assert rig.account.issued[-1]["refresh_token"] in rig.login.read_text()


@pytest.mark.promise(3)
def test_abandon_drops_commits_that_hold_the_login(rig):
    steps = (Shell("cp $CODEX_HOME/auth.json a.txt; git commit -qam Oops; echo two > a.txt"), hand_off("a.txt"))
    record = rig.runner("recover", killed_after_the_agent(rig, steps=steps), "--abandon", "--json").json
    assert [path.name for path in Path(record["kept_dir"]).iterdir()] == ["abandoned"]
    assert "the guest's own commits held your login, and are dropped" in record["warnings"]


@pytest.mark.promise(3)
def test_a_quarantine_is_deleted_though_its_journal_is_damaged(rig):
    record = rig.start(Shell("cp $CODEX_HOME/auth.json a.txt"), hand_off("a.txt"))
    Path(record["run_dir"], "journal.jsonl").write_text("{")
    record = rig.runner("recover", record["id"], "--abandon", "--json").json
    assert record["outcome"] == "credential_leak"
    assert record["kept_dir"] is None


def test_abandon_keeps_the_commits_of_a_guest_that_cannot_be_confirmed_as_stopped(rig):
    steps = (Shell("echo two > a.txt; git commit -qam Kept"), hand_off("a.txt"))
    run_id = killed_after_the_agent(rig, "--no-proof", steps=steps)
    [init] = rig.state.glob("private/*/*/backend/init.json")
    [sandbox] = Journal.read(rig.state / "runs" / run_id / "journal.jsonl").written["ledger"]["sandboxes"]
    init.write_text("{")
    record = rig.runner("recover", run_id, "--abandon", "--json").json
    for group in filter(os.path.exists, sandbox["handle"]["cgroups"]):
        os.rmdir(group)
    assert rig.git("--git-dir", f"{record['kept_dir']}/guest-git", "show", "HEAD:a.txt") == "two"


def test_abandon_keeps_the_only_copy_of_what_an_agent_overwrote_in_place(rig):
    folder = rig.folder / "plain"
    folder.mkdir()
    (folder / "a.txt").write_text("the only copy\n")
    run_id = killed_after_the_agent(rig, "--workspace", folder)
    record = rig.runner("recover", run_id, "--abandon", "--json").json
    assert rig.git("--git-dir", record["git_dir"], "show", "main:a.txt") == "the only copy"


def test_a_stale_lock_in_the_repository_costs_no_verdict_and_clean_removes_the_refs(rig):
    lock = rig.repo / ".git/packed-refs.lock"
    lock.touch()
    record = rig.start(*EDIT, args=CHECK)
    assert record["outcome"] == "verified"
    lock.unlink()
    assert rig.runner("clean").code == 0
    assert rig.git("for-each-ref", "refs/runner") == ""


@pytest.mark.parametrize("line", [r"*\rworking-tree-encoding", r"* working-tree-encoding\0x"])
def test_attributes_that_would_stop_git_are_kept_out_however_they_are_spelled(rig, line):
    work = f"echo two > a.txt; printf '{line}\\n' > .gitattributes"
    record = rig.start(Shell(work), hand_off("a.txt"), args=("--verify", "grep -q two a.txt"))
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["a.txt"]
