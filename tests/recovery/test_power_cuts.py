"""One run leaves a copy of its disk at every step. Each copy is then started from, as after a power cut."""

import json
import os
from pathlib import Path

import pytest

from evals.aftermath import leftovers, users_files
from evals.faults import PROGRAM
from evals.rig import ROOT, rigged
from runner.features.demo.model import Shell, hand_off

pytestmark = [pytest.mark.timeout(900), pytest.mark.promise(7, 9)]
CHECK = ("--verify", "grep -q two a.txt")
EDIT = (Shell("echo two > a.txt && git commit -qam Edit && echo new > b.txt"), hand_off("a.txt", "b.txt"))


@pytest.fixture
def rig(disk):
    with rigged(under=disk.folder) as made:
        yield made


def cuts_of(rig, disk, *arguments):
    """Yield the name of each moment, with the disk as it was then."""
    rig.run("sync", "-f", rig.folder)
    done = rig.run(*PROGRAM, "cuts", disk.image, *arguments, env={"PYTHONPATH": str(ROOT)})
    assert "Traceback" not in done.err, done
    for copy in sorted(disk.image.parent.glob("cut-*")):
        disk.boot_from(copy)
        yield copy.name


def recovered(rig, moment, untouched=None):
    done = rig.runner("recover", "--all", "--json")
    assert done.code == 0, (moment, done)
    assert list(leftovers(rig)) == [], moment
    if untouched:
        assert users_files(rig) == untouched, moment
    assert rig.run("sh", "-c", "git fsck && git gc -q").code == 0, moment
    return rig.records()


def assert_whole(rig, record, moment):
    assert rig.git("show", f"{record['branch']}:a.txt") == "two", moment
    assert rig.git("show", f"{record['branch']}:b.txt") == "new", moment
    assert record["changed_files"] == ["a.txt", "b.txt"], moment
    for name in ("result.patch", "handoff.json", "events.jsonl", "prompt.md", "typed.json"):
        assert Path(record["run_dir"], name).stat().st_size, (moment, name)
    assert rig.runner("clean", record["id"]).code == 0, moment


def test_after_a_cut_at_any_step_a_verdict_is_true_and_the_repository_is_sound(rig, disk):
    rig.model.script(*EDIT)
    before = users_files(rig)
    agent_has_ended = False
    for moment in cuts_of(rig, disk, "start", "--trusted", *CHECK, "Edit a.txt"):
        agent_has_ended |= moment.endswith("agent.ended")
        for record in recovered(rig, moment, untouched=before):
            assert record["outcome"] in (("verified",) if agent_has_ended else ("verified", "cancelled")), moment
            if record["outcome"] == "verified":
                assert_whole(rig, record, moment)
            else:
                assert set(record["changed_files"]) <= {"a.txt", "b.txt"}, moment
    assert agent_has_ended


def test_a_cut_loses_neither_the_mark_nor_the_work_of_an_untrusted_repair(rig, disk):
    rig.model.script(Shell("echo wrong > a.txt"), hand_off("a.txt"), *EDIT)
    arguments = ("start", "--untrusted", "--auth", "broker", "--attempts", "2", *CHECK, "Edit a.txt")
    after_a_step = ("agent.starting", "result.built", "closed")
    before_a_sync = ("agent.ended-unsynced", "result.built-unsynced", "result.saved-unsynced")
    outcomes = []
    for moment in cuts_of(rig, disk, *arguments):
        if not moment.endswith(after_a_step + before_a_sync):
            continue
        [record] = recovered(rig, moment)
        outcomes.append(record["outcome"])
        assert "untrusted result" in rig.git("reflog", "show", record["branch"]), moment
        if record["outcome"] == "verified":
            assert_whole(rig, record, moment)
    assert {"cancelled", "checks_failed", "verified"} == set(outcomes)


@pytest.mark.promise(4, 11)
def test_a_login_that_was_refreshed_outlasts_a_cut_while_the_agent_works(rig, disk):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    rig.model.script(Shell("true"), Shell("touch ready; sleep 600"))
    child = rig.spawn("start", "--trusted", "Hang")
    run_id = rig.wait_for_file("ready").parent.name
    disk.commit_names()
    copy = disk.copy_to(disk.image.with_name("cut"))
    child.terminate()
    child.wait()
    disk.boot_from(copy)
    assert rig.runner("auth", "reconcile", run_id, "--adopt").code == 0
    assert rig.account.issued[-1]["refresh_token"] in rig.login.read_text()


def test_after_a_restart_work_that_no_step_vouched_for_is_saved_but_not_verified(rig):
    rig.model.script(*EDIT)
    rig.run(*PROGRAM, "before", "agent.ended", "start", "--trusted", *CHECK, "Edit", env={"PYTHONPATH": str(ROOT)})
    [journal] = rig.state.glob("runs/*/journal.jsonl")
    with journal.open("a") as stream:
        print(json.dumps({"format": 1, "step": "rebooted", "ledger": {"owner_started": "another-boot+1"}}), file=stream)
    [record] = recovered(rig, "after a restart")
    assert record["outcome"] == "cancelled"
    assert "restarted" in record["reason"]
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"


@pytest.mark.promise(4)
def test_an_agent_that_fills_the_disk_has_its_work_saved_and_its_run_closed(rig):
    record = rig.start(Shell("echo two > a.txt; mkdir build; cat /dev/zero > build/big"), hand_off("a.txt"))
    assert record["state"] == "finished"
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert list(leftovers(rig)) == []
    assert rig.runner("clean").code == 0
    assert not os.path.exists(record["kept_dir"])


def test_work_that_cannot_be_saved_on_a_full_disk_is_kept_by_abandon(rig):
    fill = "for n in 1 2 3 4 5 6; do head -c 90000000 /dev/urandom > part-$n; done"
    record = rig.start(Shell(f"echo two > a.txt; {fill}"), hand_off("a.txt"))
    assert record["state"] == "interrupted"
    assert not any(rig.state.glob("private/*/codex-home/auth.json"))
    record = rig.runner("recover", record["id"], "--abandon", "--json").json
    assert record["state"] == "finished"
    assert Path(record["kept_dir"], "abandoned/a.txt").read_text() == "two\n"
    assert not any(rig.state.glob("private/*"))


def test_after_a_cut_in_prepare_an_environment_is_whole_or_absent(rig, disk):
    stored = []
    for moment in cuts_of(rig, disk, "prepare", "--trusted", "--setup", "mkdir build && echo ready > build/dep"):
        recovered(rig, moment)
        stored = list(rig.state.glob("cache/environments/*"))
        assert all((folder / "files/build/dep").read_text() == "ready\n" for folder in stored), moment
    assert stored


def test_after_a_cut_in_clean_the_next_one_finishes(rig, disk):
    rig.start(*EDIT)
    moments = []
    for moment in cuts_of(rig, disk, "clean"):
        moments.append(moment)
        assert rig.runner("clean", "--json").json["refused"] == [], moment
        assert list(leftovers(rig)) == [], moment
    assert moments


@pytest.mark.promise(11)
def test_a_changed_login_can_be_reconciled_on_a_full_disk(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    rig.model.script(*EDIT)
    rig.run(*PROGRAM, "after", "agent.ended", "start", "--trusted", "Edit", env={"PYTHONPATH": str(ROOT)})
    rig.run("sh", "-c", "cat /dev/zero > filler; sync -f .; cat /dev/zero >> filler", cwd=rig.folder)
    assert rig.runner("auth", "reconcile", "last", "--adopt").code == 0
    assert rig.account.issued[-1]["refresh_token"] in rig.login.read_text()
