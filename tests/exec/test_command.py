import json
import os
import signal
import sys
from pathlib import Path

import pytest

from runner.process import wait_until
from runner.store.journal import Journal

LINGER = b"touch began; sleep 60"


def linger(rig, has_begun):
    (rig.repo / "linger.sh").write_bytes(LINGER)
    child = rig.spawn("exec", "linger.sh", "--timeout", "60", "--task-id", "long", "--json")
    assert wait_until(lambda: has_begun() or child.poll() is not None, 60)
    assert child.poll() is None
    return child


def began(rig):
    return lambda: any(rig.state.glob("snippets/open/*/scratch/began"))


@pytest.fixture
def failing_snippet(rig):
    (rig.repo / "a.PY").write_bytes("import sys\r\nprint('é', eval('1'))\r\nsys.exit('\\x1b[2J')\r\n".encode("utf-16"))
    return "a.PY"


def test_a_snippets_output_and_exit_code_are_passed_on(rig, failing_snippet):
    done = rig.runner("exec", failing_snippet)
    assert done.code == 1
    assert done.out == "é 1\n"
    assert done.err.startswith("\\x1b[2J\nscan: line 2, high: runs text as code: eval\nerror: it exited with 1 (exec-")


def test_a_blocked_snippet_exits_with_3(rig, failing_snippet):
    done = rig.runner("exec", failing_snippet, "--scan", "block", "--json")
    assert done.code == 3
    assert done.json["status"] == "blocked"


def test_standard_input_needs_a_language(rig):
    done = rig.runner("exec", "-", "--json")
    assert done.code == 2
    assert done.json["error"]["code"] == "bad_language"


def test_snippets_are_listed_and_found_by_task_or_by_the_start_of_their_id(rig, failing_snippet):
    rig.runner("exec", failing_snippet, "--task-id", "7")
    assert rig.runner("exec", "-", "--lang", "sh", "--timeout", "0.2", stdin=b"sleep 20").code == 124
    (record,) = rig.runner("executions", "--task-id", "7", "--json").json
    assert "print('é', eval('1'))" in rig.runner("executions", record["execution_id"][:-2]).out
    _header, *rows = rig.runner("executions").out.splitlines()
    assert len(rows) == 2


def packages_loaded_by(rig, *words):
    done = rig.run(sys.executable, "-P", "-X", "importtime", "-m", "runner", *words)
    assert done.code == 0
    loaded = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "typer" in loaded
    return loaded


def test_exec_loads_no_package_that_it_does_not_need(rig):
    loaded = packages_loaded_by(rig, "exec", "-", "--lang", "sh")
    assert not loaded & {"git", "rich", "yaml", "h11", "jsonschema", "e2b"}


@pytest.mark.parametrize("word", ["--help", "ls"])
def test_help_and_ls_load_no_model_and_no_heavy_package(rig, word):
    assert not packages_loaded_by(rig, word) & {"runner.models", "runner.config.settings", "git", "rich", "yaml"}


def test_ctrl_c_ends_the_snippet_and_leaves_nothing(rig):
    child = linger(rig, began(rig))
    child.send_signal(signal.SIGINT)
    out, _ = child.communicate(timeout=30)
    result = json.loads(out)
    assert child.returncode == 130
    assert result["status"] == "error"
    assert result["reason"] == "it was cancelled"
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
    assert done.code == 0
    assert done.json == []
    (log,) = rig.state.glob("snippets/log/*")
    written = Journal.read(log).written
    assert written["record"]["code"] == LINGER.decode()
    assert written["record"]["reason"] == "its runner was killed"
    assert not [group for group in written["ledger"]["handle"].get("cgroups", []) if Path(group).exists()]
    assert not list(rig.state.glob("snippets/open/*"))


def test_a_file_whose_name_is_not_utf_8_can_be_run_and_given(rig):
    script, data = (os.fsdecode(name) for name in (b"caf\xe9.sh", b"caf\xe9.txt"))
    (rig.repo / script).write_text("cat caf*.txt")
    (rig.repo / data).write_text("given")
    assert rig.runner("exec", script, "--file", data).out == "given"


def test_text_that_the_terminal_cannot_show_is_escaped(rig):
    done = rig.runner("exec", "-", "--lang", "sh", stdin="echo é".encode(), env={"PYTHONIOENCODING": "ascii"})
    assert done.out == "\\xe9\n"
