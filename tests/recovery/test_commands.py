"""The commands for runs that are live, killed or done with: ls, wait, stop, diagnose, recover and clean."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from evals.aftermath import guest_processes, leftovers
from evals.rig import RUNNER, journal_steps
from runner.features.demo.model import Shell, hand_off
from runner.guest_tree import GuestTree
from runner.process import wait_until
from runner.sandbox.bubblewrap.sandbox import BubblewrapSandbox
from runner.store.journal import Journal

EDIT = Shell("echo two > a.txt")
HANG = Shell("echo two > a.txt; setsid sleep 600 & touch ready; sleep 600")


def hanging(rig, *args, **options):
    rig.model.script(HANG)
    child = rig.spawn("start", "--trusted", "--json", *args, "Hang", **options)
    return child, rig.wait_for_file("ready").parent.name


def killed(rig):
    child, run_id = hanging(rig)
    child.kill()
    child.wait()
    assert wait_until(lambda: not guest_processes(rig), 30)
    return run_id


def only_record(rig):
    [record] = rig.records()
    return record


def everything_in(folder):
    return {entry.path: (entry.stat.st_mtime_ns, entry.stat.st_ino) for entry in GuestTree(folder).walk()}


@pytest.mark.promise(9)
def test_a_detached_run_can_be_listed_followed_waited_for_and_stopped(rig):
    rig.model.script(Shell("echo first words"), HANG)
    started = rig.runner("start", "--trusted", "--detach", "--json", "Hang for a while")
    run_id = started.json["id"]
    assert started.code == 0
    assert started.json["state"] == "running"
    following = rig.spawn("logs", "last", "-f")
    rig.wait_for_file("ready")

    _header, row, *_ = rig.runner("ls").out.splitlines()
    assert re.match(rf"\s*{run_id}\s+running\s+agent\s", row)
    prefix, _, _ = run_id.rpartition("-")
    waited = rig.runner("wait", prefix, "--timeout", "0.1", "--json")
    assert waited.code == 5
    assert waited.json["state"] == "running"
    assert rig.runner("recover", run_id).code == 3
    assert rig.runner("clean", run_id).code == 3
    assert rig.runner("recover", "--all", "--json").json == []
    assert guest_processes(rig)

    stopped = rig.runner("stop", run_id, "--json")
    assert stopped.code == 0
    assert stopped.json["outcome"] == "cancelled"
    assert rig.runner("wait", run_id).code == 143
    assert rig.git("show", f"{stopped.json['branch']}:a.txt") == "two"
    followed, _ = following.communicate(timeout=30)
    assert "$ echo first words\n    first words" in followed
    first_event, *_ = rig.runner("logs", run_id, "--json").json
    assert first_event["type"] == "thread.started"
    _, second_line, *_ = rig.runner("logs", run_id, "--raw").out.splitlines()
    assert json.loads(second_line) == {"type": "turn.started"}
    assert list(leftovers(rig)) == []


@pytest.mark.promise(9, 10)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_repeated_signals_and_a_closed_stdout_cannot_cut_teardown_short(rig, number):
    child, _ = hanging(rig, stderr=subprocess.PIPE)
    child.stdout.close()
    child.stderr.close()
    child.stdout = child.stderr = None
    while only_record(rig)["phase"] in ("agent", "audit", "save"):
        child.send_signal(number)
    assert child.wait(60) == 128 + number
    record = only_record(rig)
    assert record["outcome"] == "cancelled"
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert list(leftovers(rig)) == []


def test_closing_the_terminal_saves_the_work(rig):
    master, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    child, _ = hanging(rig, program=("setsid", "--ctty", "--wait", *RUNNER), env={"TERM": "xterm"}, **streams)
    os.close(terminal)
    shown = b""
    while b"sleep 600" not in shown:
        shown += os.read(master, 65536)
    os.close(master)
    assert child.wait(60) == 129
    assert b"agent" in shown
    assert rig.git("show", f"{only_record(rig)['branch']}:a.txt") == "two"
    assert list(leftovers(rig)) == []


@pytest.mark.promise(4, 9)
def test_a_killed_run_is_diagnosed_without_a_write_and_recovered_once(rig):
    run_id = killed(rig)
    before = everything_in(rig.folder)
    [found] = rig.runner("diagnose", "--json").json
    assert f"runner recover {run_id}" in rig.runner("diagnose", run_id).out
    assert f"{run_id} needs you: runner recover {run_id}" in rig.runner("ls").out
    assert rig.runner("wait", run_id).code == 137
    assert everything_in(rig.folder) == before
    assert found["state"] == "interrupted"
    assert found["work_unsaved"] is True
    assert found["login_changed"] is False
    [holder] = found["lock_holders"]
    assert run_id in holder
    owned = {item["kind"]: item["status"] for item in found["owns"]}
    assert owned["sandbox"] == "stopped"
    assert owned["login_copy"] == "present"
    assert owned["worktree"] == "present"

    behind = rig.start(EDIT)
    assert behind["outcome"] == "lock_timeout"
    assert behind["next"] == [f"runner diagnose {run_id}"]

    both = [rig.spawn("recover", "--all") for _ in range(2)]
    assert [child.wait(90) for child in both] == [0, 0]
    record = rig.runner("recover", run_id, "--json").json
    assert record["outcome"] == "cancelled"
    assert record["exit_code"] == 137
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert journal_steps(record).count("closed") == 1
    assert list(leftovers(rig)) == []


@pytest.mark.promise(10)
def test_a_reused_pid_and_a_strangers_worktree_survive_every_command(rig):
    present = [rig.folder / "theirs", rig.state / "worktrees" / "0101-0000-abcd"]
    unplugged = rig.folder / "unplugged"
    strangers = [*present, unplugged]
    for path in strangers:
        rig.git("worktree", "add", "-q", "--detach", path)
    shutil.rmtree(unplugged)  # which `git worktree prune` would now forget
    run_id = killed(rig)
    decoy = rig.spawn("600", program=("sleep",))
    [init] = rig.state.glob("private/*/*/backend/init.json")
    init.write_text(json.dumps({**json.loads(init.read_text()), "pid": decoy.pid}))
    with (rig.state / "runs" / run_id / "journal.jsonl").open("a") as journal:
        journal.write(json.dumps({"format": 1, "step": "reused", "ledger": {"owner_pid": decoy.pid}}) + "\n")

    for command in ("ls", "diagnose", "stop last", "auth status", "recover --all", "clean --evidence --force"):
        assert rig.runner(*command.split()).code == 0, command
    assert decoy.poll() is None
    listing = rig.git("worktree", "list")
    assert all(str(path) in listing for path in strangers)
    assert run_id not in listing
    assert all((path / "a.txt").exists() for path in present)


@pytest.mark.promise(10, 11)
def test_a_worktree_that_is_no_longer_ours_is_reported_and_never_touched(rig):
    run_id = killed(rig)
    tree = rig.state / "worktrees" / run_id
    tree.rename(rig.folder / "moved")
    rig.git("clone", "-q", rig.repo, tree)
    before = everything_in(tree)

    done = rig.runner("recover", run_id, "--json")
    assert done.code == 4
    assert done.json["state"] == "preserved"
    assert done.json["outcome"] == "ownership_ambiguous"
    assert f"runner recover {run_id} --abandon" in done.json["next"]
    assert rig.runner("clean", run_id, "--force").code == 3
    done = rig.runner("recover", run_id, "--abandon", "--json")
    assert done.code == 0
    assert done.json["state"] == "finished"
    assert done.json["outcome"] == "ownership_ambiguous"
    assert rig.runner("clean", run_id, "--force", "--json").json["error"]["code"] == "not_ours"
    assert everything_in(tree) == before


@pytest.mark.promise(10, 11)
def test_a_sandbox_that_cannot_be_identified_is_not_taken_for_gone(rig):
    run_id = killed(rig)
    next(rig.state.glob("private/*/*/backend/init.json")).write_text("{")
    assert rig.runner("recover", run_id, "--json").json["outcome"] == "ownership_ambiguous"
    assert rig.runner("recover", run_id, "--redact", "--json").json["error"]["code"] == "nothing_to_redact"
    [sandbox] = Journal.read(rig.state / "runs" / run_id / "journal.jsonl").written["ledger"]["sandboxes"]
    record = rig.runner("recover", run_id, "--abandon", "--json").json
    assert record["state"] == "finished"
    assert [box["removed"] for box in record["sandboxes"]] == [False]
    assert Path(record["kept_dir"], "abandoned/a.txt").read_text() == "two\n"
    assert rig.runner("clean", run_id, "--json").json["error"]["code"] == "unsaved_work"
    for group in filter(os.path.exists, sandbox["handle"]["cgroups"]):
        os.rmdir(group)


def test_clean_shows_what_goes_and_refuses_work_that_is_on_no_branch(rig):
    record = rig.start(Shell("echo two > a.txt; mkdir build; echo x > build/out"), hand_off("a.txt"))
    run_id = record["id"]
    tree = Path(record["worktree"])
    (tree / "build").mkdir()
    (tree / "build/mine").write_text("x")
    (rig.state / "cache/codex/0.1.0-linux").mkdir(parents=True)

    before = everything_in(rig.folder)
    planned = rig.runner("clean", "--dry-run", "--json").json["removed"]
    assert [item["kind"] for item in planned] == ["worktree", "kept_files", "cache"]
    worktree, kept_files, cache = planned
    assert worktree["ignored_files"] == ["build/"]
    assert worktree["bytes"] > 0
    assert kept_files["ignored_files"] == ["build"]
    assert cache["ignored_files"] == []
    assert rig.runner("clean", "--older-than", "1h", "--json").json["removed"] == []
    assert everything_in(rig.folder) == before

    (tree / "notes.txt").write_text("mine")
    assert "notes.txt" in rig.runner("clean", run_id, "--json").json["error"]["message"]
    rig.commit({}, cwd=tree)
    assert "commits that are on no branch" in rig.runner("clean", run_id).err
    rig.git("branch", "mine", cwd=tree)
    assert rig.runner("clean").code == 0
    assert not tree.exists()
    assert not any(rig.state.glob("cache/*/*"))
    assert not any(rig.state.glob("kept/*"))
    assert rig.runner("show", run_id, "--json").json["worktree"] is None

    rig.git("branch", "-D", "mine")
    assert "is not merged" in rig.runner("clean", run_id, "--branches").err
    rig.git("merge", "-q", record["branch"])
    assert rig.runner("clean", run_id, "--branches", "--evidence").code == 0
    assert rig.git("branch", "--format=%(refname:short)") == "main"
    assert rig.records() == []


@pytest.mark.promise(10)
def test_a_sandbox_process_that_was_never_recorded_is_found_by_its_mark(rig):
    run_id = killed(rig)
    [folder] = rig.state.glob("private/*/*/backend")
    (folder / "starting").touch()
    mark = BubblewrapSandbox(folder, {}).mark
    waiting = ("sh", "-c", "read -r _")
    ours = rig.spawn(mark, program=waiting, stdin=subprocess.PIPE)
    decoy = rig.spawn(f"{mark}x", program=waiting, stdin=subprocess.PIPE)
    assert rig.runner("recover", run_id).code == 0
    assert ours.poll() == -signal.SIGKILL
    assert decoy.poll() is None


def test_commands_that_name_a_run_work_in_a_folder_that_has_been_removed(rig):
    rig.start(Shell("echo two > a.txt"), hand_off("a.txt"))
    in_removed_folder = ("sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh")
    on_the_run = [f"{name} last" for name in ("show", "diff", "report", "diagnose", "recover")]
    for command in (*on_the_run, "recover --all", "clean --dry-run"):
        assert rig.run(*in_removed_folder, *RUNNER, *command.split(), cwd=rig.folder).code == 0, command
