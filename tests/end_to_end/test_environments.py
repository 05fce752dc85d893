"""Stored environments: who builds one, who reuses it, and what becomes of the agent's writes to it."""

import json
import os
import pty
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.rig import record_of
from runner.features.demo.loopback import LoopbackServer, Reply
from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


class Registry(LoopbackServer):
    def answer(self, request):
        return Reply(200, b"package\n")


@pytest.fixture
def registry(rig):
    with Registry() as server:
        fetch = f"curl -sf --noproxy '' http://127.0.0.1:{server.port}/"
        large = "mkdir -p build/lib && (cd build/lib && touch $(seq 300))"  # so that it becomes an overlay
        setup = f"{large} && {fetch} > build/dep && cp src/app.py build/ && touch ~/cache generated.txt"
        config = f"# Ours\nsetup = {json.dumps(setup)}\nverify = 'grep package build/dep && test -e ~/cache'\n"
        config += "setup_inputs = ['src/*.py']\n"
        rig.commit({"runner.toml": config, "uv.lock": "1"})
        rig.env["RUNNER_SETUP_ALLOW_HOST"] = f"127.0.0.1:{server.port}"
        yield server


@pytest.mark.promise(7)
def test_concurrent_first_runs_build_it_once_and_no_run_can_change_it(rig, registry):
    rig.model.script(Shell("cat build/dep; ls generated.txt; echo poison > build/dep; rm ~/cache"), *EDIT)
    children = [rig.spawn("start", "--trusted", "--json", "--auth", "lease", "Task") for _ in range(3)]
    records = [record_of(child) for child in children]
    for record in records:
        assert record["outcome"] == "verified"
        assert record["changed_files"] == ["a.txt"]
    assert sorted(record["environment"]["reused"] for record in records) == [False, True, True]
    for conversation in rig.model.conversations.values():
        found, _ = conversation.outputs
        assert found == "package\ngenerated.txt\n"
    assert len(registry.requests) == 1
    assert list(leftovers(rig)) == []

    assert rig.runner("clean", "--keep-cache", "1g").code == 0
    assert any(rig.state.glob("cache/environments/*"))
    assert rig.runner("clean", "--keep-cache", "1").code == 0
    assert not any(rig.state.glob("cache/environments/*"))


@pytest.mark.promise(7)
@pytest.mark.parametrize("path", ["uv.lock", "src/app.py"])
def test_a_result_that_changes_a_lock_file_or_an_input_gets_a_new_setup(rig, registry, path):
    steps = (Shell(f"echo changed > {path}"), hand_off(path))
    record = rig.start(*steps, args=("--verify", "cmp src/app.py build/app.py"))
    assert record["outcome"] == "verified"
    assert len(registry.requests) == 2
    assert len(list(rig.state.glob("cache/environments/*"))) == 1


def test_prepare_shows_blocked_hosts_and_on_a_yes_adds_them_and_tries_again(rig, registry):
    host = rig.env.pop("RUNNER_SETUP_ALLOW_HOST")
    assert rig.runner("prepare").code == 3
    rig.runner("trust")
    unasked = rig.runner("prepare")
    assert unasked.code == 1
    assert host in unasked.err

    master, terminal = pty.openpty()
    child = rig.spawn("prepare", "--json", stdin=terminal, stderr=terminal)
    os.write(master, b"y\n")
    assert record_of(child)["exit_code"] == 0
    os.close(master)
    os.close(terminal)
    text = (rig.repo / "runner.toml").read_text()
    assert text.startswith("# Ours")
    assert text.endswith(f'setup_allow_host = ["{host}"]\n')
    rig.model.script(*EDIT)
    record = rig.runner("start", "--json", "Task").json
    assert record["outcome"] == "verified"
    assert record["environment"]["reused"] is True
    assert len(registry.requests) == 1


@pytest.mark.promise(7)
@pytest.mark.parametrize("copy", ["cp src/*.py build/", "git archive HEAD:src | tar -x -C build"])
def test_a_new_file_that_setup_would_have_taken_is_checked(rig, copy):
    args = ("--setup", f"mkdir -p build && {copy}", "--verify", "test ! -e build/new.py")
    assert rig.start(Shell("touch src/new.py"), hand_off("src/new.py"), args=args)["outcome"] == "checks_failed"


@pytest.mark.promise(7)
def test_a_follow_up_stores_no_environment(rig, registry):
    rig.start(Shell("echo 2 > uv.lock"), hand_off("uv.lock"), *EDIT)
    stored = list(rig.state.glob("cache/environments/*"))
    assert rig.runner("continue", "last", "More").code == 0
    assert list(rig.state.glob("cache/environments/*")) == stored


@pytest.mark.promise(9)
def test_what_the_agent_writes_in_a_stored_folder_is_saved_or_kept(rig, registry):
    work = Shell("echo mine | tee build/added build/loose; git add -f build/added build/dep; git commit -qm Bundle")
    record = rig.start(work, hand_off("build/added", evidence=["build/loose"]))
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["build/added", "build/dep"]
    assert Path(record["kept_dir"], "ignored/build/loose").read_text() == "mine\n"


@pytest.mark.promise(9)
def test_a_run_that_is_killed_over_an_overlay_is_recovered_with_what_the_agent_wrote_there(rig, registry):
    rig.model.script(Shell("echo mine > build/loose; echo two > a.txt; touch ready; sleep 60"))
    child = rig.spawn("start", "--trusted", "Task")
    rig.wait_for_file("ready")
    child.kill()
    child.wait()
    rig.runner("recover", "last")
    (record,) = rig.records()
    assert "a.txt" in record["changed_files"]
    assert Path(record["kept_dir"], "ignored/build/loose").read_text() == "mine\n"
    assert list(leftovers(rig)) == []
