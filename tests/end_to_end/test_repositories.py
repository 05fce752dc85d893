import json
import os
from pathlib import Path

import pytest

from evals.aftermath import leftovers, users_files
from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("git status --short; git log --format=%s; pwd; echo two > a.txt"), hand_off("a.txt"))


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def clone(rig, *options):
    rig.git("config", "uploadpack.allowFilter", "true")
    rig.git("clone", "-q", *options, f"file://{rig.repo}", rig.folder / "clone")
    return rig.folder / "clone"


@pytest.mark.promise(1)
def test_eight_starts_at_once_from_a_remote_branch_do_not_collide(rig):
    checkout = clone(rig)
    config = (checkout / ".git/config").read_bytes()
    rig.model.script(*EDIT)
    arguments = ("start", "--auth", "none", "--base", "origin/main", "--json", "Edit")
    children = [rig.spawn(*arguments, cwd=checkout) for _ in range(8)]
    records = [json.loads(child.communicate(timeout=150)[0]) for child in children]
    assert [record["outcome"] for record in records] == ["unverified"] * 8
    assert len({record["branch"] for record in records}) == 8
    assert (checkout / ".git/config").read_bytes() == config


def linked(rig):
    rig.git("worktree", "add", "-q", "--detach", rig.folder / "linked")
    return rig.folder / "linked"


def shallow(rig):
    rig.commit({"later.txt": "x"})
    return clone(rig, "--depth=1")


def sparse_and_partial(rig):
    rig.commit({"other/big.txt": "x"})
    checkout = clone(rig, "--filter=blob:none", "--sparse")
    rig.git("sparse-checkout", "add", "src", cwd=checkout)
    return checkout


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
    make, absent = KINDS[kind]
    folder = make(rig)
    commit = Shell("git commit -qam Edit && echo committed")
    record = rig.start(EDIT[0], commit, EDIT[1], args=("--verify", "git diff --quiet HEAD"), cwd=folder)
    assert (record["outcome"], record["changed_files"]) == ("verified", ["a.txt"]), record["reason"]
    assert rig.outputs[0].startswith("Add files") and rig.outputs[1] == "committed\n"
    assert rig.git("log", "-1", "--format=%s", record["branch"], cwd=folder) == "Edit"
    assert absent in " ".join(record["warnings"]) and absent in Path(record["run_dir"], "prompt.md").read_text()
    assert rig.git("status", "--porcelain", cwd=record["worktree"]) == ""
    assert [len(rig.runner("ls", "--json", cwd=place).json) for place in (folder, rig.make_repo("other"))] == [1, 0]
    assert rig.runner("clean", "last").code == 0


def test_the_agent_and_typed_checks_start_in_the_matching_subfolder(rig):
    record = rig.start(*EDIT, args=("--verify", "test -e app.py"), cwd=rig.repo / "src")
    assert (record["outcome"], record["changed_files"]) == ("verified", ["src/a.txt"])
    assert rig.outputs[0].endswith("/workspace/src\n")


@pytest.mark.promise(1)
@pytest.mark.parametrize("include", [False, True])
def test_uncommitted_work_is_left_out_or_taken_but_never_touched(rig, include):
    (rig.repo / "src/app.py").write_text("staged\n")
    rig.git("add", "-A")
    (rig.repo / "new.txt").write_text("untracked\n")
    before = users_files(rig)
    record = rig.start(Shell("cat src/app.py new.txt"), *EDIT, args=("--include-dirty",) * include)
    assert (record["changed_files"], users_files(rig)) == (["a.txt"], before)
    assert (rig.outputs[0] == "staged\nuntracked\n") is include
    assert (record["base_commit"] != rig.git("rev-parse", "HEAD")) is include
    for told in (" ".join(record["warnings"]), Path(record["run_dir"], "prompt.md").read_text()):
        assert ("new.txt" in told) is not include


@pytest.mark.promise(9)
def test_edits_inside_a_submodule_are_flagged_and_kept(rig):
    library = rig.make_repo("library", {"lib.txt": "library\n"})
    for name in ("edited", "untouched"):
        rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, name)
    rig.commit({})
    work = Shell("cat untouched/lib.txt; echo mine > edited/lib.txt; echo two > a.txt; git commit -qam Edit")
    record = rig.start(work, hand_off("a.txt", "edited/lib.txt"), args=("--verify", "grep library untouched/lib.txt"))
    assert (record["outcome"], record["changed_files"], rig.outputs) == ("verified", ["a.txt"], ["library\n"])
    assert [(flag["path"], flag["kind"]) for flag in record["flagged_files"]] == [("edited", "submodule")]
    assert Path(record["kept_dir"], "submodules/edited/lib.txt").read_text() == "mine\n"


def test_odd_file_names_arrive_as_they_are(rig):
    names = ["-rf", "a b,c:d", "é\nü", ":(glob)*"]
    make = "touch -- " + " ".join(f"'{name}'" for name in names) + " \"$(printf 'bad\\377')\""
    record = rig.start(Shell(make), hand_off(*names), args=("--verify", "test -e ./-rf"))
    assert (record["outcome"], set(record["changed_files"])) == ("verified", {*names, "bad\\udcff"})
    assert {*names, os.fsdecode(b"bad\xff")} <= set(os.listdir(record["worktree"]))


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
    assert record["outcome"] == "verified" and "sub/file" in record["changed_files"]
    assert {".envrc", ".gitattributes", "shaped/config"} <= {flag["path"] for flag in record["flagged_files"]}
    assert "--- a/a.txt\n" in Path(record["run_dir"], "result.patch").read_text()
    tree = Path(record["worktree"])
    assert not (tree / "sub/.git").exists() and not (tree / "build").exists()
    assert Path(record["kept_dir"], "ignored/build/hook").exists()
    (tree / "a.txt").touch()  # so that git must read it again
    assert rig.runner("clean", "last").code == 0
    assert not (rig.folder / "sprung").exists()


@pytest.mark.promise(8, 9)
def test_locked_folders_links_fifos_and_huge_files_neither_hang_nor_lead_outside(rig):
    outside = rig.folder / "outside"
    outside.mkdir()
    (outside / "secret").write_text("private")
    mess = f"""
        rm -r src; ln -s {outside} src; ln -s {outside}/secret link; ln -s {outside} ~/out
        mkfifo pipe; mkdir d; mkfifo d/.gitignore; truncate -s 5G huge
        for top in . build ~; do mkdir -p $top/mod/x; echo go > $top/mod/x/f; chmod 0 $top/mod/x/f $top/mod/x; done"""
    record = rig.start(Shell(mess), hand_off("mod/x/f"), args=("--verify", "grep go mod/x/f"))
    assert (record["outcome"], set(record["changed_files"])) == ("verified", {"link", "src", "src/app.py", "mod/x/f"})
    unsaved = {flag["path"] for flag in record["flagged_files"] if flag["kind"] == "not_saved"}
    assert unsaved == {"pipe", "d/.gitignore", "huge"}
    assert Path(record["kept_dir"], "unsaved/huge").stat().st_size == 5 << 30
    assert (rig.runner("clean", "last").code, rig.runner("clean", "last", "--force").code) == (3, 0)
    assert (os.listdir(outside), list(leftovers(rig))) == (["secret"], [])


@pytest.mark.promise(9)
def test_other_branches_and_stashes_are_bundled_and_the_last_head_is_the_result(rig):
    work = """
        git switch -qc side; echo side > a.txt; git commit -qam Side; git switch -q --detach HEAD~
        for n in 1 2; do echo stash$n > a.txt; git stash -q; done; echo two > a.txt; git commit -qam Detached"""
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Detached"
    assert (rig.git("stash", "list"), rig.runner("clean", "last", "--evidence").code) == ("", 3)
    rig.git("fetch", "-q", Path(record["run_dir"], "guest-refs.bundle"), "refs/*:refs/guest/*")
    assert [rig.git("show", f"refs/guest/{ref[5:]}:a.txt") for ref in record["bundled_refs"]] == [
        *("side", "stash2", "stash1")
    ]


@pytest.mark.promise(9)
def test_the_files_are_saved_even_when_the_guest_wrecks_its_git_directory(rig):
    wreck = "echo two > a.txt; git commit -qam Edit; for f in /sandbox/git/objects/??/*; do rm $f; echo x > $f; done"
    record = rig.start(Shell(wreck), hand_off("a.txt"))
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    rig.git("fsck", "--strict")


@pytest.mark.promise(7, 9)
def test_in_a_large_tree_an_edit_that_keeps_size_and_time_is_saved_and_checked(rig):
    rig.commit({f"many/{number}": "x" for number in range(1200)})
    sly = "touch -r a.txt /tmp/then; echo two > a.txt; touch -r /tmp/then a.txt; rm many/7; mkdir build; touch build/x"
    check = ("--verify", "grep two a.txt && test ! -e many/7 -a ! -e build -a -e many/8")
    record = rig.start(Shell(sly), hand_off("a.txt", "many/7"), args=check)
    assert (record["outcome"], record["changed_files"]) == ("verified", ["a.txt", "many/7"])
    assert list(leftovers(rig)) == []
