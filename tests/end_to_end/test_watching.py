"""Finding a run again, and looking at it while it works and afterwards."""

import os
import pty
import re
import signal

from evals.rig import record_of
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


def last(rig, cwd=None):
    return rig.runner("show", "last", "--json", cwd=cwd).json


def test_last_is_the_newest_run_started_from_this_repository(rig):
    other = rig.make_repo("other")
    here = rig.start(*EDIT)
    assert last(rig, other)["error"]["code"] == "no_such_run"
    assert rig.runner("continue", "last", "More", "--json", cwd=other).json["error"]["code"] == "no_such_run"

    scratch = rig.start(*EDIT, args=("--scratch",), cwd=other / "src")
    assert last(rig)["id"] == here["id"]
    assert last(rig, other)["id"] == scratch["id"]
    assert last(rig, rig.home)["id"] == scratch["id"]
    assert [record["id"] for record in rig.runner("ls", "--json", cwd=other).json] == [scratch["id"]]

    check = rig.runner("check", "--verify", "false", "--json").json
    assert last(rig)["id"] == check["id"]
    assert rig.runner("show", here["id"][-4:], "--json").json["id"] == here["id"]
    assert [record["id"] for record in rig.runner("ls", "--limit", "1", "--json").json] == [check["id"]]
    assert [record["id"] for record in rig.runner("ls", "--outcome", "unverified", "--json").json] == [here["id"]]
    assert rig.runner("ls", "--outcome", "blocked").out == "No run here ended as blocked.\n"

    rig.runner("clean", check["id"], "--evidence")
    assert last(rig)["id"] == here["id"]


def test_diff_shows_a_running_runs_work_but_no_secret_and_nothing_of_the_hosts(rig):
    private = rig.home / "private"
    private.mkdir()
    (private / "app.py").write_text("the host's own\n")
    work = (
        "echo two > a.txt; mkdir -p new/deep build; echo fresh > new/deep/b.txt; echo junk > build/out; "
        f"mkfifo new/.gitignore; rm -r src; ln -s {private} src; "
        "echo 'b.txt working-tree-encoding=UTF-16' > new/.gitattributes; "
        "grep access_token $CODEX_HOME/auth.json > token; head -c 9M /dev/zero > big; "
        "touch ready; until [ -e go ]; do sleep 0.05; done; rm -r token big new ready go"
    )
    rig.model.script(Shell(work), hand_off("a.txt", "src", "src/app.py"))
    child = rig.spawn("start", "--trusted", "--json", "--setup", "echo made > by-setup.txt", "Task")
    ready = rig.wait_for_file("ready")

    shown = rig.runner("diff", "last", "--json")
    files = [file["path"] for file in shown.json["files"]]
    assert files == ["a.txt", "new/.gitattributes", "new/deep/b.txt", "ready", "src", "src/app.py", "token"]
    assert "+two" in shown.json["patch"]
    assert "the host's own" not in shown.out
    assert not any(token in shown.out for token in rig.tokens)
    assert re.search("work so far.*too large.*big", shown.err)
    assert rig.runner("diff", "last", "--raw").code == 3
    assert (ready.parent / "new/.gitignore").is_fifo()

    ready.with_name("go").touch()
    assert record_of(child)["changed_files"] == ["a.txt", "src", "src/app.py"]


def test_logs_tell_the_story_and_a_failed_check_shows_the_lines_that_matter(rig):
    check = "seq 500; echo 'AssertionError: 1 != 2'; seq 501 3000; exit 1"
    args = ("--setup", "true", "--verify", check, "--attempts", "2", "--no-proof")
    rig.start(Shell("echo == Fake; echo two > a.txt"), hand_off("a.txt"), hand_off("a.txt"), args=args)
    assert "AssertionError: 1 != 2" in rig.conversation.messages[-1]
    assert re.search(r"output +AssertionError: 1 != 2", rig.runner("show", "last").out)
    assert "AssertionError: 1 != 2" in rig.runner("report", "last").out

    *story, verdict = rig.runner("logs", "last").out.splitlines()
    headings = [line for line in story if not line.startswith("  ")]
    assert headings == [
        "== Set-up: true",
        "== Codex",
        "== Set-up for the checks: true",
        f"== Check: {check}",
        f"== Check on the base: {check}",
        "== Codex, attempt 2",
        "== Set-up for the checks, attempt 2: true",
        f"== Check, attempt 2: {check}",
    ]
    assert verdict.startswith("checks_failed: ")
    assert {"  hands off as done: Done, as scripted.", "  AssertionError: 1 != 2", "  3000"} <= set(story)
    assert len(story) < 100
    assert "  1500" in rig.runner("logs", "last", "--full").out.splitlines()


def test_an_answer_is_printed_whole(rig):
    points = [f"{number}. A point of the review, at some length." for number in range(30)]
    rig.model.script(hand_off(summary="\n".join([*points, "\x1b[2J"])))
    shown = rig.runner("start", "--trusted", "--allow-empty", "Review it").out
    assert all(point in shown for point in points)
    assert "\x1b" not in shown


def test_ls_shows_what_was_applied_and_clean_then_takes_its_branch(rig):
    record = rig.start(Shell("mkdir tests; echo x > tests/test_a.py"), hand_off("tests/test_a.py", title="Add a test"))
    rig.commit({"b.txt": "meanwhile\n"})
    before = rig.git("rev-parse", "HEAD")
    assert rig.runner("apply", "last").code == 0
    applied = rig.git("rev-parse", "HEAD")

    controller, terminal = pty.openpty()
    watching = rig.spawn("ls", "--watch", stdout=terminal, env={"TERM": "xterm", "COLUMNS": "150"})
    os.close(terminal)
    screen = b""
    while screen.count(b"Add a test") < 2:
        screen += os.read(controller, 4096)
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 0
    os.close(controller)
    assert re.search(rb"unverified +none +(1 +)?applied ", screen)

    rig.git("reset", "--hard", before)
    assert rig.runner("clean", "last", "--branches").code == 3
    rig.git("reset", "--hard", applied)
    assert rig.runner("clean", "last", "--branches").code == 0
    assert rig.git("branch", "--list", record["branch"]) == ""


def test_clean_expires_the_logs_of_finished_batches_and_of_snippets(rig):
    (rig.repo / "done.toml").write_text('[[tasks]]\ntask = "One task"\n')
    (rig.repo / "held.toml").write_text('[[tasks]]\ntask = "Limited task"\n')
    rig.model.script(*EDIT)
    rig.model.script(Reply.of(429, {"error": {"type": "usage_limit_reached"}}), when="Limited task")
    assert rig.runner("batch", "done.toml", "--trusted").code == 0
    assert rig.runner("batch", "held.toml", "--trusted").code == 75
    assert rig.runner("exec", "-", "--lang", "python", stdin=b"pass").code == 0

    def expired(*options):
        removed = rig.runner("clean", "--json", *options).json["removed"]
        return sorted(removal["kind"] for removal in removed if removal["kind"].endswith("_log"))

    assert expired("--evidence", "--older-than", "1d") == []
    assert expired("--evidence") == ["batch_log", "snippet_log"]
    assert len(list(rig.state.glob("batches/*"))) == 1
    assert rig.runner("executions", "--json").json == []
