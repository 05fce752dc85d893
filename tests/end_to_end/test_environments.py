import json
import os
import pty
from pathlib import Path

import pytest

from evals.aftermath import leftovers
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
    records = [json.loads(child.communicate(timeout=120)[0]) for child in children]
    assert [(record["outcome"], record["changed_files"]) for record in records] == [("verified", ["a.txt"])] * 3
    assert sorted(record["environment"]["reused"] for record in records) == [False, True, True]
    assert {conversation.outputs[0] for conversation in rig.model.conversations.values()} == {
        "package\ngenerated.txt\n"
    }
    assert (len(registry.requests), list(leftovers(rig))) == (1, [])

    assert rig.runner("clean", "--keep-cache", "1g").code == 0 and any(rig.state.glob("cache/environments/*"))
    assert rig.runner("clean", "--keep-cache", "1").code == 0 and not any(rig.state.glob("cache/environments/*"))


@pytest.mark.promise(7)
@pytest.mark.parametrize("path", ["uv.lock", "src/app.py"])
def test_a_result_that_changes_a_lock_file_or_an_input_gets_a_new_setup(rig, registry, path):
    steps = (Shell(f"echo changed > {path}"), hand_off(path))
    record = rig.start(*steps, args=("--verify", "cmp src/app.py build/app.py"))
    assert (record["outcome"], len(registry.requests)) == ("verified", 2)
    assert len(list(rig.state.glob("cache/environments/*"))) == 1


def test_prepare_shows_blocked_hosts_and_on_a_yes_adds_them_and_tries_again(rig, registry):
    host = rig.env.pop("RUNNER_SETUP_ALLOW_HOST")
    assert rig.runner("prepare").code == 3
    rig.runner("trust")
    unasked = rig.runner("prepare")
    assert (unasked.code, host in unasked.err) == (1, True)

    master, terminal = pty.openpty()
    child = rig.spawn("prepare", "--json", stdin=terminal, stderr=terminal)
    os.write(master, b"y\n")
    assert json.loads(child.communicate(timeout=90)[0])["exit_code"] == 0
    os.close(master)
    os.close(terminal)
    text = (rig.repo / "runner.toml").read_text()
    assert text.startswith("# Ours") and text.endswith(f'setup_allow_host = ["{host}"]\n')
    rig.model.script(*EDIT)
    record = rig.runner("start", "--json", "Task").json
    assert (record["outcome"], record["environment"]["reused"], len(registry.requests)) == ("verified", True, 1)


@pytest.mark.promise(3)
@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm All"])
def test_included_files_reach_agent_and_checks_but_never_the_result(rig, then):
    rig.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (rig.repo / ".env").write_text("made-up-dotenv\n")
    work = Shell(f"wc -l < .env; echo > .gitignore; {then}")
    record = rig.start(work, hand_off(".gitignore"), args=("--verify", "grep -q dotenv .env"))
    assert (record["outcome"], record["changed_files"], rig.outputs) == ("verified", [".gitignore"], ["1\n"])
    assert "made-up-dotenv" not in rig.run("git", "cat-file", "--batch-all-objects", "--batch").out
    assert not Path(record["worktree"], ".env").exists() and not any(rig.state.glob("kept/*/ignored"))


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
    assert (record["outcome"], record["changed_files"]) == ("verified", ["build/added", "build/dep"])
    assert Path(record["kept_dir"], "ignored/build/loose").read_text() == "mine\n"


def test_included_folders_and_what_setup_builds_in_a_submodule_are_in_the_environment(rig):
    rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", rig.make_repo("library"), "vendor")
    rig.commit({".gitignore": "secrets/\n", ".worktreeinclude": "secrets/dev.env\n"})
    (rig.repo / "secrets").mkdir()
    (rig.repo / "secrets/dev.env").write_text("x")
    record = rig.start(*EDIT, args=("--setup", "touch vendor/built", "--verify", "ls vendor/built secrets/dev.env"))
    assert (record["outcome"], record["flagged_files"]) == ("verified", [])


@pytest.mark.promise(3, 9)
def test_an_included_secret_stays_out_of_snapshot_and_evidence_and_costs_no_other_work(rig):
    rig.commit({".worktreeinclude": ".env\n"})
    (rig.repo / ".env").write_text("API_KEY=made-up-0123456789\n")
    (rig.repo / "draft").touch()
    work = "cat .env > copy; cat .env; git switch -qc side; git commit -qm Side --allow-empty; git switch -q -"
    stash = "cp copy /tmp; git stash -qu; cp /tmp/copy ."
    record = rig.start(Shell(f"{work}; {stash}"), hand_off("copy"), args=("--include-dirty",))
    assert ".env" not in rig.git("ls-tree", "--name-only", record["branch"]).split()
    assert not any(b"made-up-0123" in path.read_bytes() for path in Path(record["run_dir"]).iterdir())
    assert record["bundled_refs"] == ["refs/heads/side"] and Path(record["kept_dir"], "guest-git").is_dir()
    assert all(words in " ".join(record["warnings"]) for words in ("refs/stashes/0", "before you push"))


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
