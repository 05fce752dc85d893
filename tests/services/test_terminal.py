"""`runner shell` under a real tmux, which has a socket of its own."""

import re
import shlex
import time

import pytest

from evals.rig import RUNNER
from runner.process import wait_until


class Pane:
    def __init__(self, rig):
        self._rig = rig
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "40", "env PS1='host> ' bash --norc")
        self.shows("host>")

    def tmux(self, *arguments):
        done = self._rig.run("tmux", "-S", self._rig.folder / "tmux", *arguments)
        assert done.code == 0, done
        return done.out

    def type(self, line):
        self.tmux("send-keys", "-l", line, ";", "send-keys", "Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def shows(self, pattern):
        """Each look starts a program, so `wait_until` would look too often."""
        deadline = time.monotonic() + 60
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p", "-J", "-S", "-200"), re.MULTILINE):
            assert time.monotonic() < deadline, screen
            time.sleep(0.2)
        return screen


@pytest.fixture
def pane(rig, needs):
    needs("tmux")
    opened = []

    def open_pane():
        opened.append(Pane(rig))
        return opened[0]

    yield open_pane
    for made in opened:
        made.tmux("kill-server")


@pytest.mark.promise(2)
@pytest.mark.parametrize("name", ["bubblewrap", "podman"])
def test_a_guest_has_its_own_terminal_with_sizes_signals_and_jobs(rig, on_engine, pane, name):
    sandboxes_left = on_engine(name)
    pane = pane()
    pane.type(f'modes=$(stty -g); {shlex.join(RUNNER)} shell; echo "code=$?"')
    pane.shows(r"sandbox:.*\$ *$")
    pane.type('echo "size=$(stty size) on $(tty) as $TERM é"')
    pane.shows(r"^size=40 100 on /dev/pts/0 as (screen|tmux)\S* é *$")

    pane.type("(trap 'echo resized=$(stty size); exit' WINCH; echo waits$((1+1)); while :; do sleep 0.05; done)")
    pane.shows("^waits2")
    pane.tmux("resize-window", "-x", "120", "-y", "30")
    pane.shows("^resized=30 120")

    pane.type("sh -c 'echo sleeps$((1+1)); exec sleep 500'")
    pane.shows("^sleeps2")
    pane.press("C-z")
    pane.shows(r"Stopped +sh -c")
    pane.type("bg; jobs")
    pane.shows(r"Running +sh -c")
    pane.type("sh -c 'echo again$((1+1)); exec sleep 500'")
    pane.shows("^again2")
    pane.press("C-c")
    pane.type("echo interrupted=$?; kill %1; wait %1; echo killed=$?")
    pane.shows(r"^interrupted=130[\s\S]*^killed=143")

    # Ctrl-P Ctrl-Q would detach an engine's client.
    pane.type("stty -ixon; echo reads$((1+1)); head -n 1 | od -An -tx1")
    pane.shows("^reads2")
    pane.tmux("send-keys", "C-p", "C-q", "Enter")
    pane.shows("10 11 0a")
    pane.type(r"printf '\033[c'; exit 7")  # the terminal answers this question as if it were typed
    pane.shows("code=7")
    pane.type('test "$modes" = "$(stty -g)" && echo restored$((1+1))')
    pane.shows("^restored2")
    assert not list(rig.state.glob("private/*"))
    assert sandboxes_left() == []


def test_a_terminal_that_the_guest_was_not_given_obeys_none_of_its_output(rig, pane):
    pane = pane()
    pane.type(rf"echo 'one\x1b[2Jtwo' | xargs -0 printf | {shlex.join(RUNNER)} shell -- cat; echo code=$?")
    assert re.search(r"^one\\x1b\[2Jtwo", pane.shows("^code=0"), re.MULTILINE)


def test_closing_the_terminal_removes_the_sandbox(rig, pane):
    pane = pane()
    pane.type(f"{shlex.join(RUNNER)} shell")
    pane.shows(r"sandbox:.*\$ *$")
    pane.tmux("new-window", "-d", "cat", ";", "kill-pane")
    assert wait_until(lambda: not list(rig.state.glob("private/*")), 60)
    (record,) = rig.records()
    assert record["state"] == "finished"
    assert all(sandbox["removed"] for sandbox in record["sandboxes"])
