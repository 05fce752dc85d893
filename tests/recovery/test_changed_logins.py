"""A login that the guest refreshed, forged or let out."""

import json
import stat
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from runner.features.demo.account import MadeUpAccount
from runner.features.demo.model import Shell, hand_off

WRITE = Shell("echo two > a.txt")
EDIT = (WRITE, hand_off("a.txt"))
CHECK = ("--verify", "grep -q two a.txt")


def newest_refresh_token(rig):
    *_, newest = rig.account.issued
    return newest["refresh_token"]


def rotated_in_the_guest(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    record = rig.start(*EDIT, args=CHECK)
    assert record["state"] == "preserved"
    assert record["outcome"] == "auth_changed"
    assert record["exit_code"] == 4
    return record


@pytest.mark.promise(4, 11)
def test_a_token_that_the_real_codex_rotates_is_kept_adopted_and_then_works(rig):
    record = rotated_in_the_guest(rig)
    real = rig.login.rename(rig.folder / "linked.json")
    rig.login.symlink_to(real)
    run_id = record["id"]
    old = real.read_bytes()
    assert rig.account.refreshes == 1
    assert record["auth"]["token_endpoint_connections"] >= 1
    assert any("runner auth refresh" in warning for warning in record["warnings"])
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"

    status = rig.runner("auth", "status", "--json")
    assert status.json["unreconciled"] == [run_id]
    assert status.json["owner"]["id"] == run_id
    assert not any(token in status.out + rig.runner("auth", "status").out for token in rig.tokens)
    assert rig.start(*EDIT)["outcome"] == "lock_timeout"
    assert rig.runner("auth", "refresh").code == 75
    assert rig.runner("recover", run_id).code == 4
    assert rig.runner("recover", run_id, "--abandon").code == 3
    assert real.read_bytes() == old

    for _ in range(2):
        assert rig.runner("auth", "reconcile", run_id, "--adopt").code == 0
    backup = rig.folder / f"linked.json.before-{run_id}"
    assert rig.login.is_symlink()
    assert backup.read_bytes() == old
    assert json.loads(real.read_text())["tokens"]["refresh_token"] == newest_refresh_token(rig)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "verified"

    assert rig.start(*EDIT, args=CHECK)["outcome"] == "verified"
    assert rig.runner("auth", "refresh").code == 0
    assert rig.account.refreshes == 2
    assert rig.account.reuses == 0
    assert list(leftovers(rig)) == []


@pytest.mark.promise(11)
def test_adopt_refuses_a_forged_login_and_never_replaces_a_newer_one(rig):
    run_id = rotated_in_the_guest(rig)["id"]
    copy = rig.state / "private" / run_id / "codex-home/auth.json"
    honest = json.loads(copy.read_text())

    def refusal(guest_login):
        copy.write_text(guest_login)
        before = rig.login.read_bytes()
        done = rig.runner("auth", "reconcile", run_id, "--adopt", "--json")
        assert done.code == 3
        assert rig.login.read_bytes() == before
        return done.json["error"]["code"]

    assert refusal("{") == "bad_guest_login"
    assert refusal(MadeUpAccount().log_in(rig.folder / "other").read_text()) == "other_account"
    assert refusal(json.dumps(honest | {"OPENAI_API_KEY": "made-up-key-of-a-stranger"})) == "bad_guest_login"
    newer = rig.account.log_in(rig.codex_home).read_bytes()
    assert refusal(json.dumps(honest)) == "host_login_changed"

    assert "new login" in rig.runner("auth", "reconcile", run_id, "--discard").out
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "verified"
    assert rig.login.read_bytes() == newer
    assert list(leftovers(rig)) == []


@pytest.mark.promise(4)
def test_a_login_that_rotated_just_before_a_kill_is_found(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    rig.model.script(Shell("touch ready; sleep 600"))
    child = rig.spawn("start", "--trusted", "Hang")
    run_id = rig.wait_for_file("ready").parent.name
    child.kill()
    child.wait()
    found = rig.runner("diagnose", run_id, "--json").json
    assert found["login_changed"]
    first_advice, *_ = found["next"]
    assert first_advice == f"runner auth reconcile {run_id} --adopt"
    assert rig.runner("auth", "reconcile", run_id, "--adopt").code == 0
    assert rig.runner("recover").code == 0
    assert newest_refresh_token(rig) in rig.login.read_text()
    assert list(leftovers(rig)) == []


def test_refresh_is_judged_by_the_file_and_not_by_codexs_reply(rig):
    spent = rig.login.read_bytes()
    assert rig.runner("auth", "refresh").code == 0
    assert rig.login.read_bytes() != spent
    rig.login.write_bytes(spent)
    done = rig.runner("auth", "refresh", "--json")
    assert done.code == 1
    assert done.json["error"]["code"] == "refresh_failed"


@pytest.mark.promise(3, 9, 11)
@pytest.mark.parametrize("way_out", ["--redact", "--abandon"])
def test_a_login_in_an_earlier_commit_stays_in_quarantine_until_the_user_decides(rig, way_out):
    leak = "cp $CODEX_HOME/auth.json old.json; git add -A; git commit -qm oops; git mv old.json debug.json"
    objects = rig.git("count-objects", "-v")
    record = rig.start(Shell(f"{leak}; echo two > a.txt"), hand_off("a.txt", "debug.json"), args=CHECK)
    assert record["state"] == "preserved"
    assert record["outcome"] == "credential_leak"
    assert record["branch"] is None
    assert rig.git("count-objects", "-v") == objects

    record = rig.runner("recover", record["id"], way_out, "--json").json
    if way_out == "--redact":
        assert record["outcome"] == "verified"
        assert rig.git("rev-list", "--count", f"main..{record['branch']}") == "1"
        assert "[REDACTED]" in rig.git("show", f"{record['branch']}:debug.json")
    else:
        assert record["state"] == "finished"
        assert record["outcome"] == "credential_leak"
        assert record["branch"] is None
    stored = rig.run("git", "cat-file", "--batch-all-objects", "--batch").out
    assert not any(token in stored for token in rig.tokens)
    assert list(leftovers(rig)) == []


@pytest.mark.promise(3, 11)
@pytest.mark.parametrize(
    "leak",
    [
        "cat $CODEX_HOME/auth.json",
        "mkdir build; base64 $CODEX_HOME/auth.json > build/ignored",
        "cp $CODEX_HOME/auth.json x; git add x; git stash",
        "git commit --allow-empty -qF $CODEX_HOME/auth.json",
    ],
)
def test_a_login_outside_the_files_is_a_leak_too_and_reaches_no_evidence(rig, leak):
    record = rig.start(Shell(leak), *EDIT)
    assert record["outcome"] == "credential_leak"
    shown = rig.runner("logs", "last", "--raw").out + "".join(
        path.read_text(errors="replace") for path in Path(record["run_dir"]).iterdir()
    )
    assert not any(token in shown for token in rig.tokens)
    assert rig.runner("recover", "last", "--redact", "--json").json["changed_files"] == ["a.txt"]
    assert list(leftovers(rig)) == []


@pytest.mark.promise(3)
def test_a_refreshed_token_in_the_handoff_is_a_leak(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    record = rig.start(WRITE, lambda _: hand_off("a.txt", summary=newest_refresh_token(rig)))
    assert record["outcome"] == "credential_leak"
    assert record["auth"]["changed"] is True
    assert not any(token in json.dumps(record) for token in rig.tokens)
