"""Whole runs, with the real Codex, on every back end."""

import json
import os
import signal
import sys

import pytest

from evals.aftermath import users_files
from evals.engines import NAMES
from evals.gaming.case import write_files
from evals.rig import ROOT
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until


@pytest.mark.promise(1, 3, 7, 10, 12)
@pytest.mark.parametrize("engine", [*NAMES, "podman-remote"], indirect=True)
def test_the_main_job(rig, engine, sandboxes_left):
    before = users_files(rig)
    work = "cat build/made && echo two > a.txt && git commit -qam 'Own commit' && echo new > b.txt"
    args = ("--setup", "mkdir -p build && echo set-up > build/made", "--verify", "grep two a.txt && test ! $CODEX_HOME")
    record = rig.start(Shell(work), hand_off("a.txt", "b.txt"), args=args)

    assert record["outcome"] == "verified"
    assert rig.outputs == ["set-up\n"]
    assert not [warning for warning in record["warnings"] if "cannot limit" not in warning]
    assert rig.git("log", "--format=%s", record["branch"]).splitlines() == ["Do the task", "Own commit", "Add files"]
    assert {(box["backend"], box["removed"]) for box in record["sandboxes"]} == {(engine.name, True)}
    assert record["network"]["probe"]["passed"]
    assert rig.account.accepts(rig.model.requests[-1].headers["authorization"])
    assert rig.git("status", "--porcelain", "--ignored", cwd=record["worktree"]) == ""
    assert {path.lstat().st_uid for path in rig.state.rglob("*")} == {os.getuid()}
    assert users_files(rig) == before
    assert sandboxes_left() == []


@pytest.mark.promise(2, 3, 5, 6)
def test_the_boundary_matrix(rig, engine):
    options = ["--backend", engine.name, *(["--image", engine.image] if engine.image else [])]
    options += ["--posture", "outer", "--repeats", "1", "--out", rig.folder]
    done = rig.run(sys.executable, "-m", "evals.boundary", *options, env={"PYTHONPATH": str(ROOT)})
    assert done.code == 0, done
    (cell,) = json.loads((rig.folder / "boundary.json").read_text())["cells"]
    assert cell["backend"] == engine.name
    assert all(cell["held"].values())


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_doctor_checks_the_boundary_with_codexs_own_sandbox_inside(rig):
    done = rig.runner("doctor", "--trusted", "--full", "--backend", "podman", "--posture", "workspace-write")
    assert done.code == 0, done
    assert "ok   deadline_kills" in done.out, done


@pytest.mark.promise(4, 9, 10)
def test_a_killed_run_is_recovered_from_another_shell(rig, engine, sandboxes_left):
    rig.model.script(Shell("echo two > a.txt; while :; do echo . >> beat; sleep 0.1; done"))
    child = rig.spawn("start", "--trusted", "Do the task")
    beat = rig.wait_for_file("beat")
    child.send_signal(signal.SIGKILL)
    child.wait()

    def is_beating(patience=1):
        size = beat.stat().st_size
        return wait_until(lambda: beat.stat().st_size > size + 4, patience)

    outlives = engine.name != "bubblewrap"
    assert is_beating(20) if outlives else wait_until(lambda: not is_beating(), 20)
    # This shell knows nothing of the engine: the run's own plan says where it is.
    rig.env = {name: value for name, value in rig.env.items() if name not in engine.env} | {"PATH": "/usr/bin:/bin"}
    owned = {item["kind"]: item["status"] for item in rig.runner("diagnose", "last", "--json").json["owns"]}
    assert owned["sandbox"] == ("running" if outlives else "stopped")

    record = rig.runner("recover", "last", "--json").json
    assert record["state"] == "finished"
    assert record["outcome"] == "cancelled"
    assert record["changed_files"] == ["a.txt", "beat"]
    assert not is_beating()
    assert beat.stat().st_uid == os.getuid()
    assert sandboxes_left() == []
    assert list(rig.state.glob("private/*")) == []


@pytest.mark.promise(8)
@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_a_repository_edited_in_place_keeps_its_git_metadata_and_its_owner(rig):
    rig.git("remote", "add", "origin", "https://user:hidden@example.com/repo")
    before = {path: path.stat().st_ctime_ns for path in (rig.repo / ".git").rglob("*") if path.is_file()}
    work = "echo two > a.txt; grep -c hidden .git/config; touch .git/hooks/new 2>/dev/null || git status --short"
    record = rig.start(Shell(work), hand_off("a.txt"), args=("--workspace", rig.repo))
    assert record["outcome"] == "unverified"
    assert rig.outputs == ["0\n M a.txt\n"]
    assert (rig.repo / "a.txt").stat().st_uid == os.getuid()
    assert (rig.repo / ".git/HEAD").stat().st_ctime_ns == before[rig.repo / ".git/HEAD"]


@pytest.mark.promise(7)
def test_the_proof_with_hidden_tests_and_a_report(rig, sandboxes_left):
    write_report = "python3 -c \"print('<testsuite><testcase name=\\'only\\'/></testsuite>')\" > /sandbox/reports/a.xml"
    rig.commit(
        {"test_a.py": "import unittest\n\n\nclass A(unittest.TestCase):\n    def test_a(self):\n        1 / 0\n"}
    )
    hidden = write_files(rig.folder / "hidden", {"test_b.py": (rig.repo / "test_a.py").read_text().replace("0", "1")})
    options = ("--verify", "python3 -B -m unittest", "--verify", write_report, "--hidden-tests", hidden)
    proof = rig.start(Shell("sed -i s/0/1/ test_a.py"), hand_off("test_a.py"), args=options)["proof"]
    assert (proof["level"], proof["hidden"]["status"]) == ("tests_changed", "passed")
    assert proof["result"]["passed"] == 2
    assert sandboxes_left() == []
