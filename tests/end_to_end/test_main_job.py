"""From a task to a result, by each way in and in each kind of workspace."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from evals.aftermath import leftovers, users_files
from evals.rig import ROOT, record_of
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


@pytest.mark.promise(1, 7, 10, 12)
def test_a_task_comes_back_as_a_verified_branch_with_its_evidence(rig):
    (rig.codex_home / "config.toml").write_text('model = "gpt-5.5"\nmodel_reasoning_effort = "low"\n')
    (rig.repo / "a.txt").write_text("stashed\n")
    rig.git("stash")
    before = users_files(rig)
    work = "echo two > a.txt && git commit -qam 'Own commit' && git config user.name X && git worktree prune"
    handoff = hand_off(
        "./a.txt", "/workspace/b.txt", evidence=["b.txt"], checks=[{"command": "git log", "exit_code": 0}]
    )
    record = rig.start(
        Shell(work),
        Shell("git log --format=%s; echo new > b.txt"),
        handoff,
        args=("--worktree", "--verify", "cat b.txt"),
    )

    jsonschema.validate(record, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert record["outcome"] == "verified"
    assert record["exit_code"] == 0
    assert record["warnings"] == []
    _, log_in_the_guest = rig.outputs
    assert log_in_the_guest.splitlines() == ["Own commit", "Add files"]
    assert rig.git("log", "--format=%s", record["branch"]).splitlines() == ["Do the task", "Own commit", "Add files"]
    assert record["changed_files"] == ["a.txt", "b.txt"]
    assert record["usage"]["input_tokens"] == 300
    assert [box["role"] for box in record["sandboxes"]] == ["agent", "verify", "verify"]
    assert all(box["removed"] for box in record["sandboxes"])
    assert all(record["network"]["probe"]["checks"].values())

    request = rig.conversation.request
    assert request["model"] == "gpt-5.5"
    assert request["reasoning"]["effort"] == "low"
    assert "web_search" not in [tool["type"] for tool in request["tools"]]
    assert rig.account.accepts(rig.model.requests[-1].headers["authorization"])

    evidence = Path(record["run_dir"])
    names = {"record.json", "journal.jsonl", "prompt.md", "events.jsonl", "handoff.json", "network.jsonl"}
    assert names <= set(os.listdir(evidence))
    assert "+two" in (evidence / "result.patch").read_text()
    assert (evidence / "check-1.log").read_text() == "new\n"
    assert users_files(rig) == before
    assert list(leftovers(rig)) == []
    assert rig.git("status", "--porcelain", "--ignored", cwd=record["worktree"]) == ""
    assert rig.git("rev-parse", "HEAD", cwd=record["worktree"]) == record["result_commit"]
    rig.git("switch", record["branch"])


def test_the_demo_needs_no_account_and_touches_nothing(rig):
    rig.login.unlink()
    before = users_files(rig)
    done = rig.runner("demo", cwd=rig.home, env={"RUNNER_VERIFY": "false"})
    assert done.code == 0
    assert "verified:" in done.out
    assert "scripted" in done.err
    assert users_files(rig) == before
    assert rig.state.exists() is False
    assert os.listdir(rig.folder / "tmp") == []


def test_the_python_call_returns_the_record_and_reports_progress(rig):
    rig.model.script(*EDIT)
    program = """
import runner
events = []
record = runner.start("Edit", trusted=True, verify=["true"], timeout="1m", on_event=events.append)
assert isinstance(record, runner.RunRecord)
assert record.outcome is runner.Outcome.VERIFIED
print([event.text for event in events if event.kind == "command"])
try:
    runner.start("Edit")
except runner.Refusal as refusal:
    print(refusal.code)
"""
    done = rig.run(sys.executable, "-c", program)
    assert done.out == "['echo two > a.txt', 'true']\nuntrusted\n"
    assert done.err == ""


def test_a_terminal_asks_for_trust_and_shows_guest_text_as_text(rig):
    sets_the_title = "\x1b]0;owned\x07"
    nasty = f"{sets_the_title}[bold red]markup[/] \x9b2J"
    rig.model.script(Shell(f"touch '{sets_the_title}'; sleep 0.7 # {nasty}"), hand_off(sets_the_title, summary=nasty))
    master, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    child = rig.spawn("start", nasty, env={"TERM": "xterm", "COLUMNS": "200"}, **streams)
    os.close(terminal)
    os.write(master, b"y\n")
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(master, 65536)
    os.close(master)
    assert child.wait() == 0
    assert b"Trust it" in shown
    assert b"NOTHING WAS CHECKED" in shown
    assert b"$ touch" in shown
    assert b"\\x1b]0;owned\\x07[bold red]markup[/]" in shown
    assert b"\x1b]0" not in shown
    assert "\x9b".encode() not in shown
    assert b"runner clean" in shown.splitlines()[-1]
    assert rig.runner("doctor").code == 0


def test_a_huge_task_that_starts_with_a_dash_works_while_stdin_stays_open(rig):
    task = "--help é " + "x" * 200_000
    (rig.folder / "task.md").write_text(task, encoding="utf-16")
    rig.model.script(*EDIT)
    child = rig.spawn("start", "--trusted", "--task-file", "../task.md", "--verify", "cat", stdin=subprocess.PIPE)
    assert child.wait(90) == 0
    assert task in rig.conversation.messages[-1]


@pytest.mark.promise(1)
def test_a_folder_is_edited_in_place_by_one_writer_with_its_git_metadata_guarded(rig):
    rig.git("remote", "add", "origin", "https://user:made-up-password@example.com/x.git")
    git_files = {path: data for path, data in users_files(rig).items() if "/.git/" in path}
    attack = "git log --format=%s; cat .git/config; touch .git/hooks/x; mv .git gone; touch ready"
    rig.model.script(Shell(f"{attack}; until [ -e go ]; do sleep 0.05; done; rm go ready"), *EDIT)
    first = rig.spawn("start", "--trusted", "--json", "--workspace", ".", "--verify", "grep two a.txt", "In place")
    assert wait_until((rig.repo / "ready").exists, 60)
    second = rig.runner("start", "--auth", "none", "--workspace", "src", "--lock-wait", "0", "--json", "Second")
    assert second.code == 75
    assert second.json["outcome"] == "lock_timeout"
    (rig.repo / "go").touch()
    record = record_of(first)
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["a.txt"]
    assert record["branch"] is None
    assert (rig.repo / "a.txt").read_text() == "two\n"
    assert "Add files" in rig.first_output
    assert "made-up-password" not in rig.first_output
    assert {path: data for path, data in users_files(rig).items() if "/.git/" in path} == git_files


def test_a_plain_folder_and_a_scratch_folder_need_no_repository(rig):
    plain = rig.folder / "plain"
    plain.mkdir()
    in_place = rig.start(*EDIT, args=("--workspace", plain), cwd=rig.folder)
    assert in_place["changed_files"] == ["a.txt"]
    assert os.listdir(plain) == ["a.txt"]
    scratch = rig.start(*EDIT, args=("--scratch", "--verify", "grep two a.txt"), cwd=rig.folder)
    assert scratch["outcome"] == "verified"
    assert rig.git("show", "HEAD:a.txt", cwd=scratch["worktree"]) == "two"


def test_workspace_write_keeps_both_sandboxes_and_still_commits(rig):
    work = Shell("echo two > a.txt && git commit -qam Inner && echo committed; touch ~/outside || echo fenced")
    record = rig.start(work, hand_off("a.txt"), args=("--posture", "workspace-write"))
    assert record["network"]["probe"]["checks"]["inner_sandbox_starts"]
    assert "committed" in rig.first_output
    assert "fenced" in rig.first_output
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Inner"
