"""The process from which a caller's runs are forked."""

import contextlib
import errno
import os
import socket
import sys
from unittest import mock

import psutil
import pytest

from runner.process import ProcessIdentity, wait_until
from runner.runs import warm_parent


def parents(rig):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if "runner.runs.detached" in process.cmdline() and process.environ().get("HOME") == str(rig.home):
                found.append(process)
    return found


def only_parent(rig):
    """A run's process ends a moment after its record says so."""
    assert wait_until(lambda: len(parents(rig)) == 1, 30)
    return parents(rig)[0]


def test_it_serves_each_run_until_it_is_killed_or_the_environment_changes(rig, library, monkeypatch, request):
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))
    socket.setdefaulttimeout(60)  # as a caller may have done for its own connections

    def run():
        assert library.submit("Edit", agent_command="echo two > a.txt", trusted=True).wait().changed_files == ["a.txt"]
        return only_parent(rig)

    first = run()
    assert run() == first
    assert first.children() == []
    first.kill()
    assert wait_until(lambda: not ProcessIdentity.of(first.pid), 30)
    second = run()
    monkeypatch.setenv("CHANGED", "yes")
    third = run()
    assert third != second
    assert third.environ()["CHANGED"] == "yes"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a umask without a change to it")
def test_a_new_umask_calls_for_a_new_parent():
    before = warm_parent._what_a_child_inherits()
    umask = os.umask(0o027)
    os.umask(umask ^ 0o004)
    changed = warm_parent._what_a_child_inherits()
    os.umask(umask)
    assert changed != before == warm_parent._what_a_child_inherits()


def test_it_ends_with_its_caller_and_the_run_goes_on(rig):
    program = "import runner; runner.Runner().submit('Edit', agent_command='touch begun; sleep 600', trusted=True)"
    assert rig.run(sys.executable, "-c", program).code == 0
    rig.wait_for_file("begun")
    run = only_parent(rig)
    assert rig.runner("stop", "last", "--json").json["changed_files"] == ["begun"]
    assert wait_until(lambda: not ProcessIdentity.of(run.pid), 30)
    assert parents(rig) == []


def test_a_fork_that_fails_names_its_cause(monkeypatch):
    monkeypatch.setattr(os, "fork", mock.Mock(side_effect=OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))))
    errors, their_errors = socket.socketpair()
    with errors, their_errors:
        assert not warm_parent._is_new_child(their_errors.fileno())
        assert os.strerror(errno.EAGAIN) in errors.recv(200).decode()
