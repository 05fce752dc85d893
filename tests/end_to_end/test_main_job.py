import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from evals.aftermath import leftovers, users_files
from evals.rig import ROOT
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
    assert (record["outcome"], record["exit_code"], record["warnings"]) == ("verified", 0, [])
    assert rig.outputs[1].splitlines() == ["Own commit", "Add files"]
    assert rig.git("log", "--format=%s", record["branch"]).splitlines() == ["Do the task", "Own commit", "Add files"]
    assert (record["changed_files"], record["usage"]["input_tokens"]) == (["a.txt", "b.txt"], 300)
    assert [(box["role"], box["removed"]) for box in record["sandboxes"]] == [("agent", True), ("verify", True)]
    assert all(record["network"]["probe"]["checks"].values())

    request = next(iter(rig.model.conversations.values())).request
    assert (request["model"], request["reasoning"]["effort"]) == ("gpt-5.5", "low")
    assert "web_search" not in [tool["type"] for tool in request["tools"]]
    assert rig.account.accepts(rig.model.requests[-1].headers["authorization"])

    evidence = Path(record["run_dir"])
    names = {"record.json", "journal.jsonl", "prompt.md", "events.jsonl", "handoff.json", "network.jsonl"}
    assert names <= set(os.listdir(evidence))
    assert "+two" in (evidence / "result.patch").read_text() and (evidence / "check-1.log").read_text() == "new\n"
    assert (users_files(rig), list(leftovers(rig))) == (before, [])
    assert rig.git("status", "--porcelain", "--ignored", cwd=record["worktree"]) == ""
    assert rig.git("rev-parse", "HEAD", cwd=record["worktree"]) == record["result_commit"]
    rig.git("switch", record["branch"])


def test_the_demo_needs_no_account_and_touches_nothing(rig):
    rig.login.unlink()
    before = users_files(rig)
    done = rig.runner("demo", cwd=rig.home, env={"RUNNER_VERIFY": "false"})
    assert done.code == 0 and "verified:" in done.out and "scripted" in done.err
    assert (users_files(rig), rig.state.exists(), os.listdir(rig.folder / "tmp")) == (before, False, [])


def test_the_python_call_returns_the_record_and_reports_progress(rig):
    rig.model.script(*EDIT)
    program = """
import runner
events = []
record = runner.start("Edit", trusted=True, verify=["true"], timeout="1m", on_event=events.append)
assert record.outcome is runner.Outcome.VERIFIED and isinstance(record, runner.RunRecord)
print([event.text for event in events if event.kind == "command"])
try:
    runner.start("Edit")
except runner.Refusal as refusal:
    print(refusal.code)
"""
    done = rig.run(sys.executable, "-c", program)
    assert (done.out, done.err) == ("['echo two > a.txt', 'true']\nuntrusted\n", "")


def test_a_terminal_asks_for_trust_and_shows_guest_text_as_text(rig):
    nasty = "\x1b]0;owned\x07[bold red]markup[/] \x9b2J"
    rig.model.script(Shell(f"touch '{nasty[:10]}'; sleep 0.7 # {nasty}"), hand_off(nasty[:10], summary=nasty))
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
    assert b"Trust it" in shown and b"NOTHING WAS CHECKED" in shown and b"$ touch" in shown
    assert b"\\x1b]0;owned\\x07[bold red]markup[/]" in shown
    assert b"\x1b]0" not in shown and "\x9b".encode() not in shown
    assert b"runner clean" in shown.splitlines()[-1]
    assert rig.runner("doctor").code == 0


def test_a_huge_task_that_starts_with_a_dash_works_while_stdin_stays_open(rig):
    task = "--help é " + "x" * 200_000
    (rig.folder / "task.md").write_text(task, encoding="utf-16")
    rig.model.script(*EDIT)
    child = rig.spawn("start", "--trusted", "--task-file", "../task.md", "--verify", "cat", stdin=subprocess.PIPE)
    assert child.wait(90) == 0
    assert task in next(iter(rig.model.conversations.values())).messages[-1]


@pytest.mark.promise(1)
def test_a_folder_is_edited_in_place_by_one_writer_with_its_git_metadata_guarded(rig):
    rig.git("remote", "add", "origin", "https://user:made-up-password@example.com/x.git")
    git_files = {path: data for path, data in users_files(rig).items() if "/.git/" in path}
    attack = "git log --format=%s; cat .git/config; touch .git/hooks/x; mv .git gone; touch ready"
    rig.model.script(Shell(f"{attack}; until [ -e go ]; do sleep 0.05; done; rm go ready"), *EDIT)
    first = rig.spawn("start", "--trusted", "--json", "--workspace", ".", "--verify", "grep two a.txt", "In place")
    assert wait_until((rig.repo / "ready").exists, 60)
    second = rig.runner("start", "--auth", "none", "--workspace", "src", "--lock-wait", "0", "--json", "Second")
    assert (second.code, second.json["outcome"]) == (75, "lock_timeout")
    (rig.repo / "go").touch()
    record = json.loads(first.communicate(timeout=90)[0])
    assert (record["outcome"], record["changed_files"], record["branch"]) == ("verified", ["a.txt"], None)
    assert (rig.repo / "a.txt").read_text() == "two\n"
    assert "Add files" in rig.outputs[0] and "made-up-password" not in rig.outputs[0]
    assert {path: data for path, data in users_files(rig).items() if "/.git/" in path} == git_files


def test_a_plain_folder_and_a_scratch_folder_need_no_repository(rig):
    plain = rig.folder / "plain"
    plain.mkdir()
    in_place = rig.start(*EDIT, args=("--workspace", plain), cwd=rig.folder)
    assert (in_place["changed_files"], os.listdir(plain)) == (["a.txt"], ["a.txt"])
    scratch = rig.start(*EDIT, args=("--scratch", "--verify", "grep two a.txt"), cwd=rig.folder)
    assert (scratch["outcome"], rig.git("show", "HEAD:a.txt", cwd=scratch["worktree"])) == ("verified", "two")


def test_workspace_write_keeps_both_sandboxes_and_still_commits(rig):
    work = Shell("echo two > a.txt && git commit -qam Inner && echo committed; touch ~/outside || echo fenced")
    record = rig.start(work, hand_off("a.txt"), args=("--posture", "workspace-write"))
    assert record["network"]["probe"]["checks"]["inner_sandbox_starts"]
    assert "committed" in rig.outputs[0] and "fenced" in rig.outputs[0]
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Inner"
