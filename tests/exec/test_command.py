import functools
import json
import signal
import sys
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from runner.cli.app import build
from runner.cli.exec import exec_
from runner.cli.plain import values_of
from runner.process import wait_until
from runner.store.journal import Journal

LINGER = b"touch began; sleep 60"


def linger(rig, has_begun):
    (rig.repo / "linger.sh").write_bytes(LINGER)
    child = rig.spawn("exec", "linger.sh", "--timeout", "60", "--task-id", "long", "--json")
    assert wait_until(lambda: has_begun() or child.poll() is not None, 60) and child.poll() is None
    return child


def began(rig):
    return lambda: any(rig.state.glob("snippets/open/*/scratch/began"))


def test_output_and_exit_codes(rig):
    (rig.repo / "a.PY").write_bytes("import sys\r\nprint('é', eval('1'))\r\nsys.exit('\\x1b[2J')\r\n".encode("utf-16"))
    done = rig.runner("exec", "a.PY", "--task-id", "7")
    assert (done.code, done.out) == (1, "é 1\n")
    assert done.err.startswith("\\x1b[2J\nscan: line 2, high: runs text as code: eval\nerror: it exited with 1 (exec-")
    blocked = rig.runner("exec", "a.PY", "--scan", "block", "--json")
    assert (blocked.code, blocked.json["status"]) == (3, "blocked")
    assert rig.runner("exec", "-", "--lang", "sh", "--timeout", "0.2", stdin=b"sleep 20").code == 124
    unknown = rig.runner("exec", "-", "--json")
    assert (unknown.code, unknown.json["error"]["code"]) == (2, "bad_language")

    (record,) = rig.runner("executions", "--task-id", "7", "--json").json
    assert "print('é', eval('1'))" in rig.runner("executions", record["execution_id"][:-2]).out
    assert len(rig.runner("executions").out.splitlines()) == 4


def test_the_command_loads_no_heavy_package(rig):
    done = rig.run(sys.executable, "-P", "-X", "importtime", "-m", "runner", "exec", "-", "--lang", "sh")
    loaded = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert (done.code, "typer" in loaded) == (0, True)
    assert not loaded & {"pydantic", "git", "rich", "yaml", "h11", "jsonschema", "e2b"}


def test_ctrl_c_ends_the_snippet_and_leaves_nothing(rig):
    child = linger(rig, began(rig))
    child.send_signal(signal.SIGINT)
    result = json.loads(child.communicate(timeout=30)[0])
    assert (child.returncode, result["status"], result["reason"]) == (130, "error", "it was cancelled")
    assert not list(rig.state.glob("snippets/open/*"))


@pytest.mark.promise(10)
@pytest.mark.parametrize("backend", ["bubblewrap", "docker", "e2b"], indirect=True)
def test_recover_removes_what_a_killed_runner_left_and_spares_a_live_one(rig, backend, tmp_path):
    rig.env |= backend.env
    child = linger(rig, lambda: began(rig)() or any(tmp_path.glob("e2b/*/workspace/began")))
    assert "Nothing to recover" in rig.runner("recover").out
    assert child.poll() is None
    child.kill()
    child.wait()
    assert [record["status"] for record in rig.runner("executions", "--json").json] == ["interrupted"]
    assert "is not closed" in rig.runner("diagnose").out

    done = rig.runner("recover", "--json")
    assert (done.code, done.json) == (0, [])
    (log,) = rig.state.glob("snippets/log/*")
    written = Journal.read(log).written
    assert (written["record"]["code"], written["record"]["reason"]) == (LINGER.decode(), "its runner was killed")
    assert not [group for group in written["ledger"]["handle"].get("cgroups", []) if Path(group).exists()]
    assert not list(rig.state.glob("snippets/open/*"))


WORDS = [
    "a.py",
    "-",
    "--",
    "--json",
    "--json=1",
    "--file",
    "--files",
    "--ro=x=y",
    "--task-id",
    "--lang=",
    "",
    "-x",
    "\udcff",
]


@given(st.lists(st.sampled_from(WORDS), max_size=5))
def test_the_quick_reader_agrees_with_typer_or_leaves_the_line_to_it(words):
    if (quick := values_of(exec_, words)) is not None:
        theirs = typers_command().make_context("exec", list(words)).params
        assert {name: value for name, value in theirs.items() if value not in (None, False, (), [])} == quick


@functools.cache
def typers_command():
    return typer.main.get_command(build("exec")).commands["exec"]
