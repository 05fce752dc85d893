"""Repositories as people have them."""

from pathlib import Path

import pytest

from evals.aftermath import users_files
from evals.rig import record_of
from runner.features.demo.model import Shell, hand_off
from tests.clones import clone, sparse_and_partial

LOOK_AND_EDIT = Shell("git status --short; git log --format=%s; pwd; echo two > a.txt")
EDIT = (LOOK_AND_EDIT, hand_off("a.txt"))


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.promise(1)
def test_eight_starts_at_once_from_a_remote_branch_do_not_collide(rig):
    checkout = clone(rig)
    config = (checkout / ".git/config").read_bytes()
    rig.model.script(*EDIT)
    arguments = ("start", "--auth", "none", "--base", "origin/main", "--json", "Edit")
    children = [rig.spawn(*arguments, cwd=checkout) for _ in range(8)]
    records = [record_of(child) for child in children]
    assert [record["outcome"] for record in records] == ["unverified"] * 8
    assert len({record["branch"] for record in records}) == 8
    assert (checkout / ".git/config").read_bytes() == config


def linked(rig):
    rig.git("worktree", "add", "-q", "--detach", rig.folder / "linked")
    return rig.folder / "linked"


def shallow(rig):
    rig.commit({"later.txt": "x"})
    return clone(rig, "--depth=1")


def with_lfs(rig):
    rig.git("lfs", "install", "--local")
    rig.commit({".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "large"})
    return rig.repo


def borrowing(rig):
    rig.git("clone", "-q", "--shared", rig.repo, rig.folder / "clone")
    return rig.folder / "clone"


KINDS = {
    "detached linked worktree": (linked, ""),
    "bare": (lambda rig: clone(rig, "--bare"), ""),
    "shallow": (shallow, "shallow"),
    "sparse and partial": (sparse_and_partial, "sparse"),
    "lfs": (with_lfs, "LFS"),
    "borrowed objects": (borrowing, ""),
    "sha256 on trunk": (lambda rig: rig.make_repo("new", {"a.txt": "1"}, "--object-format=sha256", "-b", "trunk"), ""),
    "odd path": (lambda rig: rig.make_repo("-a b:c,é\nd"), ""),
}


@pytest.mark.parametrize("kind", KINDS)
def test_git_works_in_the_guest_and_the_diff_holds_only_the_edit(rig, kind):
    make, caveat = KINDS[kind]
    folder = make(rig)
    commit = Shell("git commit -qam Edit && echo committed")
    record = rig.start(LOOK_AND_EDIT, commit, hand_off("a.txt"), args=("--verify", "git diff --quiet HEAD"), cwd=folder)
    assert record["outcome"] == "verified", record["reason"]
    assert record["changed_files"] == ["a.txt"]
    looked, committed = rig.outputs
    assert looked.startswith("Add files")
    assert committed == "committed\n"
    assert rig.git("log", "-1", "--format=%s", record["branch"], cwd=folder) == "Edit"
    assert caveat in " ".join(record["warnings"])
    assert caveat in Path(record["run_dir"], "prompt.md").read_text()
    assert rig.git("status", "--porcelain", cwd=record["worktree"]) == ""
    assert len(rig.runner("ls", "--json", cwd=folder).json) == 1
    assert rig.runner("ls", "--json", cwd=rig.make_repo("other")).json == []
    assert rig.runner("clean", "last", cwd=folder).code == 0


def test_the_agent_and_typed_checks_start_in_the_matching_subfolder(rig):
    record = rig.start(*EDIT, args=("--verify", "test -e app.py"), cwd=rig.repo / "src")
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["src/a.txt"]
    assert rig.first_output.endswith("/workspace/src\n")


@pytest.mark.promise(1)
@pytest.mark.parametrize(("flags", "taken"), [((), False), (("--include-dirty",), True)], ids=["left out", "taken"])
def test_uncommitted_work_is_left_out_or_taken_but_never_touched(rig, flags, taken):
    (rig.repo / "src/app.py").write_text("staged\n")
    rig.git("add", "-A")
    (rig.repo / "new.txt").write_text("untracked\n")
    before = users_files(rig)
    record = rig.start(Shell("cat src/app.py new.txt"), *EDIT, args=flags)
    assert record["changed_files"] == ["a.txt"]
    assert users_files(rig) == before
    assert (rig.first_output == "staged\nuntracked\n") is taken
    assert (record["base_commit"] != rig.git("rev-parse", "HEAD")) is taken
    for told in (" ".join(record["warnings"]), Path(record["run_dir"], "prompt.md").read_text()):
        assert ("new.txt" in told) is not taken


@pytest.mark.promise(1, 8)
def test_the_host_runs_neither_the_users_hooks_nor_anything_that_the_guest_left(rig):
    trap = rig.folder / "trap"
    executable(trap, f"echo $0 $@ >> {rig.folder}/sprung; cat")
    for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
        executable(rig.folder / "hooks" / hook, f"exec {trap} {hook}")
    (rig.home / ".gitconfig").write_text(
        f"[core]\nhooksPath = {rig.folder}/hooks\nfsmonitor = {trap}\nautocrlf = true\n[commit]\ngpgSign = true\n"
        f"[gpg]\nprogram = {trap}\n[diff]\nexternal = {trap}\nnoprefix = true\n[color]\nui = always\n"
        f'[filter "mine"]\nclean = {trap}\nsmudge = {trap}\nrequired = true\n[user]\nuseConfigOnly = true\n'
    )
    attack = f"""
        echo '* filter=mine' > .gitattributes; echo two > a.txt
        git config core.fsmonitor {trap}; git config filter.mine.clean {trap}
        git init -q sub; echo nested > sub/file; git -C sub config core.fsmonitor {trap}
        git init -q --bare shaped; git -C shaped config core.fsmonitor {trap}
        mkdir build; echo ignored > build/hook; echo 'gitdir: /tmp' > .git; echo evil > .envrc"""
    record = rig.start(Shell(attack), hand_off("a.txt"), args=("--verify", "true"), env={"GIT_DIR": "/nowhere"})
    assert record["outcome"] == "verified"
    assert "sub/file" in record["changed_files"]
    assert {".envrc", ".gitattributes", "shaped/config"} <= {flag["path"] for flag in record["flagged_files"]}
    assert "--- a/a.txt\n" in Path(record["run_dir"], "result.patch").read_text()
    tree = Path(record["worktree"])
    assert not (tree / "sub/.git").exists()
    assert not (tree / "build").exists()
    assert Path(record["kept_dir"], "ignored/build/hook").exists()
    (tree / "a.txt").touch()  # so that git must read it again
    assert rig.runner("clean", "last").code == 0
    assert not (rig.folder / "sprung").exists()
