"""One run leaves a checkout for the next, and later ones remove the files of its checks."""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.gaming.case import write_files
from evals.rig import journal_steps, record_of
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until
from runner.runs.clean import CleanOptions, clean
from runner.store.home import Home
from runner.units import GIB

pytestmark = [
    pytest.mark.promise(2, 7, 10),
    pytest.mark.skipif(shutil.disk_usage(tempfile.gettempdir()).free < 11 * GIB, reason="a fuller disk keeps none"),
]
MANY = {f"many/{number}": "x\n" for number in range(1200)}
LOOK = Shell("git status --porcelain --ignored; ls; cat a.txt many/1; echo agent > a.txt; mkdir -p build/agent")
CHECK = ("--no-proof", "--verify", "test ! -e build/agent && mkdir -p build && mkdir build/check")
WITH_BASELINE = CHECK[1:]
QUICK_EDIT = ("--agent-command", "echo two > a.txt")
FULL_AT_ONE_MOVE = """
import errno, runpy, sys
failures = [OSError(errno.ENOSPC, "No space left on device")]
def on_event(event, arguments):
    if event == "os.rename" and arguments[0] == "src" and failures:
        print("the disk was full", file=sys.stderr)
        raise failures.pop()
sys.addaudithook(on_event)
runpy.run_module("runner", run_name="__main__")
"""

SHORT_OF_ROOM = """
import runpy, shutil
disk_usage = shutil.disk_usage
shutil.disk_usage = lambda path: disk_usage(path)._replace(free=5 * 2**30)
runpy.run_module("runner", run_name="__main__")
"""
# The first removals in the trash last until the agent has ended.
STUCK_REMOVAL = """
import os, pathlib, runpy, sys, threading, time
state = pathlib.Path(os.environ["RUNNER_HOME"])
def has_agent_ended():
    [run] = state.glob("private/*")
    return "agent.ended" in (state / "runs" / run.name / "journal.jsonl").read_text()
def on_event(event, arguments):
    if event == "os.remove" and str(arguments[0]).isdigit() and threading.current_thread() != threading.main_thread():
        state.with_name("removing").touch()
        while not has_agent_ended():
            time.sleep(0.05)
sys.addaudithook(on_event)
runpy.run_module("runner", run_name="__main__")
"""


def cached(rig, kind):
    return list(rig.state.glob(f"cache/{kind}/*"))


def inode(tree):
    return Path(tree, "many/2").stat().st_ino


def once(is_so, step):
    """The model thinks until then."""
    return lambda conversation: step if wait_until(is_so, 60) else Shell("exit 1")


def run(rig, *args):
    """With an agent that gives the trash time to go."""
    record = rig.start(LOOK, once(lambda: not cached(rig, "trash"), hand_off("a.txt")), args=(*CHECK, *args))
    assert record["outcome"] == "verified", record["reason"]
    assert record["changed_files"] == ["a.txt"]
    return record


def test_the_next_run_starts_from_a_checkout_that_no_guest_has_touched(rig, monkeypatch):
    rig.commit({**MANY, "gone/old.txt": "old\n"})
    run(rig)
    [spare] = cached(rig, "checkouts")
    [trash] = cached(rig, "trash")
    spare_file = inode(spare / "tree")
    (spare / "tree/many/1").write_text("damaged\n")
    rig.git("rm", "-rq", "gone")
    rig.commit({"a.txt": "moved\n", "new.txt": ""})

    second = run(rig)
    assert inode(second["worktree"]) == spare_file
    assert rig.first_output.split() == ["a.txt", "many", "new.txt", "src", "moved", "x"]
    assert [len(cached(rig, kind)) for kind in ("checkouts", "trash")] == [1, 1]
    assert not trash.exists()
    assert not list(rig.state.glob("locks/checkouts/*")), "those are the locks that `apply` queues on"

    rig.commit({".gitattributes": "many/* eol=crlf\n"})
    third = run(rig)
    assert Path(third["worktree"], "many/2").read_bytes() == b"x\r\n"

    home = Home(rig.state)
    clean(home, home.run(second["id"]), CleanOptions())
    assert len(cached(rig, "trash")) == 1
    clean(home, home.run(third["id"]), CleanOptions())
    assert cached(rig, "trash") == []
    monkeypatch.setattr(Home, "open_run_ids", lambda _: ["another"])
    clean(home, None, CleanOptions())
    assert cached(rig, "*") == []


def test_the_checks_spare_is_brought_to_the_result_whatever_changes_its_kind(rig):
    rig.commit({**MANY, "top.txt": "old\n", "was-file": "", "was-folder/inner": "", "gone/old.txt": ""})
    edit = (
        "echo new > top.txt; echo y > many/7; chmod +x many/8; rm -r gone was-file was-folder many/9; "
        "mkdir was-file; echo > was-file/inner; echo > was-folder; ln -s 7 many/9"
    )
    check = 'test -z "$(git status --porcelain --ignored)" && grep new top.txt && grep y many/9 && test -x many/8'
    check += " && test -f was-folder -a -f was-file/inner -a ! -e gone"
    done = rig.runner("start", "--trusted", "--no-proof", "--verify", check, "--agent-command", edit, "Edit", "--json")
    assert done.json["outcome"] == "verified", done.json["reason"]


def test_a_spare_that_was_moved_in_part_does_not_serve_the_second_try(rig):
    rig.commit(MANY)
    start = ("start", "--trusted", "--no-proof", "--verify", "test ! -e many", "--agent-command", "echo two > a.txt")
    done = rig.run(sys.executable, "-P", "-c", FULL_AT_ONE_MOVE, *start, "Edit", "--json")
    assert "the disk was full" in done.err
    assert done.json["outcome"] == "checks_failed", done.json["reason"]


def test_sparse_patterns_get_no_spare_and_changes_outside_them_are_named(rig):
    rig.commit(MANY)
    rig.git("sparse-checkout", "set", "--no-cone", "/*", "!/docs/")
    edit = ("--agent-command", "echo two > a.txt; mkdir docs; echo new > docs/new.txt")
    record = rig.runner("start", "--trusted", "--verify", "test ! -e docs", *edit, "Edit", "--json").json
    assert record["changed_files"] == ["a.txt", "docs/new.txt"]
    assert (record["outcome"], record["reason_code"]) == ("unverified", "outside_sparse_checkout")
    assert record["checks"][0]["unseen_files"] == ["docs/new.txt"]
    assert "docs/new.txt" in record["reason"]
    assert any("docs/new.txt" in warning and "git sparse-checkout" in warning for warning in record["warnings"])
    assert cached(rig, "checkouts") == []


def test_no_source_is_older_than_what_another_commits_set_up_built(rig):
    rig.commit(MANY)
    run(rig)
    setup = ("--setup", "mkdir build && touch build/output", "--setup-input", ".gitignore")
    assert rig.runner("prepare", "--trusted", *setup).code == 0
    record = rig.start(Shell("test many/2 -nt build/output && echo newer > a.txt"), hand_off("a.txt"), args=setup)
    assert record["changed_files"] == ["a.txt"]
    assert len(cached(rig, "checkouts")) == 1


def test_an_untrusted_run_neither_takes_nor_leaves_files_and_a_token_keeps_them_from_the_trash(rig):
    rig.commit(MANY)
    with_token = (*WITH_BASELINE, "--setup", "true", "--setup-env", "TOKEN")
    rig.start(LOOK, hand_off("a.txt"), args=with_token, env={"TOKEN": os.urandom(12).hex()})
    [spare] = cached(rig, "checkouts")
    assert cached(rig, "trash") == []
    assert rig.runner("start", "--untrusted", "--auth", "broker", *WITH_BASELINE, "Edit").code == 0
    assert cached(rig, "checkouts") == [spare]
    assert cached(rig, "trash") == []


def test_neither_an_agents_result_nor_a_copy_of_an_included_file_is_left(rig):
    rig.commit({**MANY, ".worktreeinclude": ".env\n", ".gitignore": ".env\nbuild\n"})
    (rig.repo / ".env").write_text("COLOUR=blue\n")
    base = rig.git("rev-parse", "HEAD")
    for command in (("start", "--trusted", *CHECK, "--agent-command", "echo more >> a.txt"), ("continue", "last")):
        assert rig.runner(*command, "Edit", "--json").json["outcome"] == "verified"
        assert [(spare / "commit").read_text() for spare in cached(rig, "checkouts")] == [base]
        assert cached(rig, "trash") == []


def test_what_is_not_removed_when_the_agent_ends_waits_for_later_runs_up_to_four_copies(rig):
    rig.commit(MANY)
    (signals := rig.folder / "signals").mkdir()
    check = ("--ro", signals, "--verify", f"until test -e {signals}/agent-ended; do sleep 0.05; done")
    child = rig.spawn("start", "--trusted", *check, *QUICK_EDIT, "Edit", "--json")
    assert wait_until(lambda: any("agent.ended" in journal_steps(record) for record in rig.records()), 60)
    (signals / "agent-ended").touch()
    first = record_of(child)
    assert first["outcome"] == "verified"
    assert sorted((entry / "workspace/a.txt").read_text() for entry in cached(rig, "trash")) == ["one\n", "two\n"]

    for number in range(2):
        rig.commit({"moving.txt": str(number)})
        assert rig.runner("start", "--trusted", *check, *QUICK_EDIT, "Edit").code == 0
    assert len(cached(rig, "trash")) <= 4
    assert list(leftovers(rig)) == []

    last = run(rig)
    assert [last["id"] in entry.name for entry in cached(rig, "trash")] == [True]


def test_no_checks_that_held_the_hidden_tests_are_left(rig):
    rig.commit({**MANY, "tests/open.sh": "true\n"})
    hidden = write_files(rig.folder / "hidden", {"tests/hidden.sh": "grep two a.txt\n"})
    check = ("--verify", "for test in tests/*.sh; do sh $test || exit; done", "--hidden-tests", hidden)
    record = rig.runner("start", "--trusted", *check, *QUICK_EDIT, "Edit", "--json").json
    assert record["proof"]["hidden"]["status"] == "passed"
    assert cached(rig, "trash")
    assert not list(rig.state.glob("cache/trash/*/workspace/tests/hidden.sh"))


@pytest.fixture
def removing(rig):
    """A run that is stuck in removing an earlier one's trash, with that one's record."""
    rig.commit(MANY)
    first = run(rig)
    rig.model.script(LOOK, once((rig.folder / "may-end").exists, hand_off("a.txt")))
    child = rig.spawn(
        "start", "--trusted", *CHECK, "Edit", "--json", program=(sys.executable, "-P", "-c", STUCK_REMOVAL)
    )
    assert wait_until((rig.folder / "removing").exists, 60)
    yield child, first
    (rig.folder / "may-end").touch()


def test_a_stop_does_not_wait_for_the_rest_of_a_folder(rig, removing):
    child, _ = removing
    [trash] = cached(rig, "trash")
    child.send_signal(signal.SIGINT)
    assert record_of(child)["outcome"] == "cancelled"
    assert len(list(trash.glob("workspace/many/*"))) >= len(MANY) - 1


def test_clean_takes_trash_that_another_run_is_removing(rig, removing):
    child, first = removing
    assert rig.runner("clean", first["id"]).code == 0
    (rig.folder / "may-end").touch()
    second = record_of(child)
    assert second["outcome"] == "verified"
    assert [second["id"] in entry.name for entry in cached(rig, "trash")] == [True]


def test_a_repair_goes_on_emptying_the_trash(rig):
    rig.commit(MANY)
    run(rig)
    (signals := rig.folder / "signals").mkdir()
    wait = f"touch repairing; until test -e {signals}/emptied; do sleep 0.05; done"
    edit = f"if grep -q wrong a.txt; then {wait}; echo two > a.txt; else echo wrong > a.txt; fi"
    options = ("--attempts", "2", "--no-proof", "--verify", "grep two a.txt", "--ro", signals, "--agent-command", edit)
    child = rig.spawn("start", "--trusted", *options, "Edit", "--json")
    rig.wait_for_file("repairing")
    assert wait_until(lambda: not cached(rig, "trash"), 60)
    (signals / "emptied").touch()
    assert record_of(child)["outcome"] == "verified"


def test_a_disk_that_is_short_of_room_is_left_with_nothing(rig):
    rig.commit(MANY)
    run(rig)
    done = rig.run(sys.executable, "-P", "-c", SHORT_OF_ROOM, "start", "--trusted", *WITH_BASELINE, *QUICK_EDIT, "Edit")
    assert done.code == 0, done
    assert cached(rig, "trash") == cached(rig, "checkouts") == []
