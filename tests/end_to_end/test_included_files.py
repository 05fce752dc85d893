"""The files that `.worktreeinclude` names reach the guest, and nothing that the run hands back."""

from pathlib import Path

import pytest

from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


@pytest.mark.promise(3)
@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm All"])
def test_included_files_reach_agent_and_checks_but_never_the_result(rig, then):
    rig.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (rig.repo / ".env").write_text("made-up-dotenv\n")
    work = Shell(f"wc -l < .env; echo > .gitignore; {then}")
    record = rig.start(work, hand_off(".gitignore"), args=("--verify", "grep -q dotenv .env"))
    assert record["outcome"] == "verified"
    assert record["changed_files"] == [".gitignore"]
    assert rig.outputs == ["1\n"]
    assert "made-up-dotenv" not in rig.run("git", "cat-file", "--batch-all-objects", "--batch").out
    assert not Path(record["worktree"], ".env").exists()
    assert not any(rig.state.glob("kept/*/ignored"))


def test_included_folders_and_what_setup_builds_in_a_submodule_are_in_the_environment(rig):
    rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", rig.make_repo("library"), "vendor")
    rig.commit({".gitignore": "secrets/\n", ".worktreeinclude": "secrets/dev.env\n"})
    (rig.repo / "secrets").mkdir()
    (rig.repo / "secrets/dev.env").write_text("x")
    record = rig.start(*EDIT, args=("--setup", "touch vendor/built", "--verify", "ls vendor/built secrets/dev.env"))
    assert record["outcome"] == "verified"
    assert record["flagged_files"] == []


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
    assert record["bundled_refs"] == ["refs/heads/side"]
    assert Path(record["kept_dir"], "guest-git").is_dir()
    warnings = " ".join(record["warnings"])
    assert "refs/stashes/0" in warnings
    assert "before you push" in warnings
