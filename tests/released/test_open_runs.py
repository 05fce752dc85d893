"""A run that a release left interrupted or preserved is finished with its work, and gives the login back."""

from pathlib import Path

import pytest

from tests.released.checks import EDIT, answer, assert_nothing_is_left, only_run, saved

pytestmark = pytest.mark.promise(9)


def assert_whole_task_is_saved(rig, record):
    assert saved(rig, record, "a.txt") == "two"
    assert saved(rig, record, "new.txt") == "new"
    assert "Count to two" in rig.git("log", "--format=%s", record["branch"]).splitlines()
    [ignored] = Path(record["kept_dir"]).rglob("build/out.txt")
    assert ignored.read_text() == "built\n"


def test_a_run_killed_while_its_agent_worked_is_saved_with_its_overlay(rig, restore):
    restore("killed_while_working")
    login = rig.login.read_bytes()
    interrupted = only_run(rig)
    assert interrupted["state"] == "interrupted"
    assert answer(rig, "auth", "status")["owner"]["id"] == interrupted["id"]
    assert answer(rig, "diagnose", interrupted["id"])["work_unsaved"]

    [record] = answer(rig, "recover")
    assert record["outcome"] == "cancelled"
    assert_whole_task_is_saved(rig, record)
    assert rig.login.read_bytes() == login
    assert_nothing_is_left(rig)


@pytest.mark.parametrize("name", ["killed_before_saving", "killed_while_saving"])
def test_a_run_killed_after_its_agent_ended_is_saved_and_checked(rig, restore, name):
    restore(name)
    [record] = answer(rig, "recover")
    assert record["outcome"] == "verified"
    assert [check["passed"] for check in record["checks"]] == [True]
    assert_whole_task_is_saved(rig, record)
    assert rig.git("status", "--porcelain") == ""
    assert_nothing_is_left(rig)


def test_a_run_from_before_a_reboot_is_closed_with_its_work(rig, restore):
    """The release did not sync before its steps, so nothing vouches that the files reached the disk."""
    restore("killed_before_saving", rebooted=True)
    [record] = answer(rig, "recover")
    assert record["outcome"] == "cancelled"
    assert_whole_task_is_saved(rig, record)
    assert_nothing_is_left(rig)


def test_a_run_killed_in_place_keeps_its_edits_and_frees_the_folder(rig, restore):
    restore("killed_in_place")
    [record] = answer(rig, "recover")
    assert record["outcome"] == "verified"
    assert (rig.repo / "a.txt").read_text() == "two\n"
    assert "+two" in answer(rig, "diff", record["id"])["patch"]
    assert list(rig.state.rglob("*.claim")) == []
    assert_nothing_is_left(rig)


def test_a_run_killed_in_a_scratch_folder_gets_its_branch(rig, restore):
    restore("killed_in_scratch")
    [record] = answer(rig, "recover", "--all")
    assert record["outcome"] == "verified"
    assert saved(rig, record, "a.txt") == "two"
    assert_nothing_is_left(rig)


@pytest.mark.promise(4, 11)
def test_a_changed_login_holds_the_account_until_it_is_adopted(rig, restore):
    restore("auth_changed")
    run_id = only_run(rig)["id"]
    spent = rig.login.read_bytes()
    refreshed = (rig.state / "private" / run_id / "codex-home/auth.json").read_bytes()
    assert answer(rig, "auth", "status")["unreconciled"] == [run_id]
    assert answer(rig, "recover", run_id, code=4)["outcome"] == "auth_changed"
    assert rig.start(*EDIT)["outcome"] == "lock_timeout"
    assert rig.login.read_bytes() == spent

    answer(rig, "auth", "reconcile", run_id, "--adopt")
    assert rig.login.read_bytes() == refreshed
    record = answer(rig, "recover", run_id)
    assert record["outcome"] == "verified"
    assert saved(rig, record, "a.txt") == "two"
    assert_nothing_is_left(rig)


@pytest.mark.promise(3)
def test_quarantined_work_is_saved_without_the_login(rig, restore):
    restore("credential_leak")
    run_id = only_run(rig)["id"]
    assert answer(rig, "recover", run_id, code=4)["outcome"] == "credential_leak"
    record = answer(rig, "recover", run_id, "--redact")
    assert record["outcome"] == "verified"
    assert saved(rig, record, "a.txt") == "two"
    assert "refresh_token" in saved(rig, record, "debug.json")
    assert_nothing_is_left(rig)


@pytest.mark.promise(3)
def test_quarantined_work_can_be_abandoned(rig, restore):
    restore("credential_leak")
    record = answer(rig, "recover", "last", "--abandon")
    assert record["state"] == "finished"
    assert record["branch"] is None
    assert_nothing_is_left(rig)
