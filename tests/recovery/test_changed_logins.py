import json
import stat
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from runner.features.demo.account import MadeUpAccount
from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
CHECK = ("--verify", "grep -q two a.txt")


def rotated_in_the_guest(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    record = rig.start(*EDIT, args=CHECK)
    assert (record["state"], record["outcome"], record["exit_code"]) == ("preserved", "auth_changed", 4)
    return record


@pytest.mark.promise(4, 11)
def test_a_token_that_the_real_codex_rotates_is_kept_adopted_and_then_works(rig):
    record = rotated_in_the_guest(rig)
    real = rig.login.rename(rig.folder / "linked.json")
    rig.login.symlink_to(real)
    run_id, old = record["id"], real.read_bytes()
    assert rig.account.refreshes == 1 and record["auth"]["token_endpoint_connections"] >= 1
    assert any("runner auth refresh" in warning for warning in record["warnings"])
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"

    status = rig.runner("auth", "status", "--json")
    assert (status.json["unreconciled"], status.json["owner"]["id"]) == ([run_id], run_id)
    assert not any(token in status.out + rig.runner("auth", "status").out for token in rig.tokens)
    assert rig.start(*EDIT)["outcome"] == "lock_timeout"
    assert rig.runner("auth", "refresh").code == 75
    assert (rig.runner("recover", run_id).code, rig.runner("recover", run_id, "--abandon").code) == (4, 3)
    assert real.read_bytes() == old

    for _ in range(2):
        assert rig.runner("auth", "reconcile", run_id, "--adopt").code == 0
    backup = rig.folder / f"linked.json.before-{run_id}"
    assert rig.login.is_symlink() and backup.read_bytes() == old
    assert json.loads(real.read_text())["tokens"]["refresh_token"] == rig.account.issued[-1]["refresh_token"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (real, backup)] == [0o600, 0o600]
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "verified"

    assert rig.start(*EDIT, args=CHECK)["outcome"] == "verified"
    assert rig.runner("auth", "refresh").code == 0
    assert (rig.account.refreshes, rig.account.reuses) == (2, 0)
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
        assert (done.code, rig.login.read_bytes()) == (3, before)
        return done.json["error"]["code"]

    assert refusal("{") == "bad_guest_login"
    assert refusal(MadeUpAccount().log_in(rig.folder / "other").read_text()) == "other_account"
    assert refusal(json.dumps(honest | {"OPENAI_API_KEY": "made-up-key-of-a-stranger"})) == "bad_guest_login"
    newer = rig.account.log_in(rig.codex_home).read_bytes()
    assert refusal(json.dumps(honest)) == "host_login_changed"

    assert "new login" in rig.runner("auth", "reconcile", run_id, "--discard").out
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "verified"
    assert (rig.login.read_bytes(), list(leftovers(rig))) == (newer, [])


@pytest.mark.promise(4)
def test_a_login_that_rotated_just_before_a_kill_is_found(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    rig.model.script(Shell("touch ready; sleep 600"))
    child = rig.spawn("start", "--trusted", "Hang")
    run_id = rig.wait_for_file("ready").parent.name
    child.kill()
    child.wait()
    found = rig.runner("diagnose", run_id, "--json").json
    assert found["login_changed"] and found["next"][0] == f"runner auth reconcile {run_id} --adopt"
    assert rig.runner(*found["next"][0].split()[1:]).code == 0
    assert rig.runner("recover").code == 0
    assert rig.account.issued[-1]["refresh_token"] in rig.login.read_text()
    assert list(leftovers(rig)) == []


def test_refresh_is_judged_by_the_file_and_not_by_codexs_reply(rig):
    spent = rig.login.read_bytes()
    assert rig.runner("auth", "refresh").code == 0
    assert rig.login.read_bytes() != spent
    rig.login.write_bytes(spent)
    done = rig.runner("auth", "refresh", "--json")
    assert (done.code, done.json["error"]["code"]) == (1, "refresh_failed")


@pytest.mark.promise(3, 9, 11)
@pytest.mark.parametrize("way_out", ["--redact", "--abandon"])
def test_a_login_in_an_earlier_commit_stays_in_quarantine_until_the_user_decides(rig, way_out):
    leak = "cp $CODEX_HOME/auth.json old.json; git add -A; git commit -qm oops; git mv old.json debug.json"
    objects = rig.git("count-objects", "-v")
    record = rig.start(Shell(f"{leak}; echo two > a.txt"), hand_off("a.txt", "debug.json"), args=CHECK)
    assert (record["state"], record["outcome"], record["branch"]) == ("preserved", "credential_leak", None)
    assert rig.git("count-objects", "-v") == objects

    record = rig.runner("recover", record["id"], way_out, "--json").json
    if way_out == "--redact":
        assert record["outcome"] == "verified"
        assert rig.git("rev-list", "--count", f"main..{record['branch']}") == "1"
        assert "[REDACTED]" in rig.git("show", f"{record['branch']}:debug.json")
    else:
        assert (record["state"], record["outcome"], record["branch"]) == ("finished", "credential_leak", None)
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
    record = rig.start(EDIT[0], lambda _: hand_off("a.txt", summary=rig.account.issued[-1]["refresh_token"]))
    assert (record["outcome"], record["auth"]["changed"]) == ("credential_leak", True)
    assert not any(token in json.dumps(record) for token in rig.tokens)
