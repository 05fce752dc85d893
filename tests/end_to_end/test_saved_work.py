"""All that a guest leaves is on the branch, or kept and flagged."""

import json
import os
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.faults import PROGRAM
from evals.rig import ROOT
from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.promise(9)
BAD_MODULES = r"""printf '[submodule "lib"]\n\tpath = lib\n\turl = https:///lib.git\n' > .gitmodules"""
TOKEN = r"""t=$(sed -n 's/.*"refresh_token": *"\([^"]*\)".*/\1/p' $CODEX_HOME/auth.json)"""


def flagged(record, kind):
    return {flag["path"] for flag in record["flagged_files"] if flag["kind"] == kind}


def test_work_that_the_branch_cannot_hold_is_flagged_and_kept_and_the_rest_is_verified(rig):
    work = f"""
        echo two > a.txt; git commit -qam Good
        truncate -s 110M big.bin; git add -A; git commit -qm Big
        mkdir -p build fixtures/.GIT; touch build/staged fixtures/.GIT/work; git add -f build/staged
        git init -q nested; (cd nested; touch file; git add file; git commit -qm Own); {BAD_MODULES}"""
    claims = hand_off("a.txt", "big.bin", ".gitmodules", "fixtures/.GIT/work")
    record = rig.start(Shell(work), claims, args=("--verify", "test -e build/staged"))
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["a.txt", "build/staged", "nested/file"]
    assert flagged(record, "not_saved") == {".git", "big.bin", ".gitmodules", "fixtures/.GIT", "nested/.git"}
    assert rig.git("log", "--format=%s", f"main..{record['branch']}").split("\n") == ["Do the task", "Good"]
    kept = Path(record["kept_dir"])
    assert sorted(os.listdir(kept / "unsaved")) == [".gitmodules", "big.bin", "fixtures", "nested"]
    assert (kept / "guest-git/refs/heads" / record["branch"]).is_file()
    assert rig.runner("clean", "last", "--json").json["error"]["code"] == "unsaved_work"


def test_edits_in_a_stopped_autostash_are_flagged_and_kept_as_a_patch(rig):
    work = """
        git switch -qc side; echo side > src/app.py; git commit -qam Side
        git switch -q -; echo mine > src/app.py; git commit -qam Mine
        echo precious > a.txt; git rebase --autostash side"""
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert flagged(record, "not_saved") == {"a.txt"}
    assert rig.runner("clean", "last", "--json").json["error"]["code"] == "unsaved_work"
    rig.git("apply", Path(record["kept_dir"], "autostash/0.patch"))
    assert (rig.repo / "a.txt").read_text() == "precious\n"


def test_refs_that_no_repository_could_hold_together_do_not_stop_saving(rig):
    work = f"""
        side=$(git commit-tree -m Side -p HEAD HEAD^{{tree}}); echo two > a.txt
        printf "$side refs/heads/%s\\n" a a/b refs/heads/a {"n" * 300} >> /sandbox/git/packed-refs
        git rev-parse HEAD:a.txt > /sandbox/git/refs/heads/blob"""
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert record["outcome"] == "unverified"
    assert "refs/heads/a/b" in record["bundled_refs"]
    assert "refs/heads/a" not in record["bundled_refs"]
    assert "refs/heads/a\n" in Path(record["kept_dir"], "guest-git/packed-refs").read_text()


def test_an_included_file_that_is_edited_and_staged_is_kept_and_stays_off_the_branch(rig):
    rig.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (rig.repo / ".env").write_text("one\n")
    record = rig.start(Shell("echo two | tee a.txt .env; git add -f .env"), hand_off("a.txt"))
    assert record["changed_files"] == ["a.txt"]
    assert Path(record["kept_dir"], "unsaved/.env").read_text() == "two\n"


def test_changes_under_a_filter_are_flagged_though_its_program_is_missing_or_its_pattern_removed(rig):
    rig.commit({"vault/.gitattributes": "*.key filter=git-crypt\n", "vault/old.key": "x"})
    rig.git("config", "filter.git-crypt.process", "absent-program")
    rig.git("config", "filter.git-crypt.required", "true")
    os.utime(rig.repo / "vault/old.key", (1, 1))
    first = Shell("echo '*.bin filter=lfs' > vault/.gitattributes; touch vault/{new.key,new.bin,plain}")
    record = rig.start(first, hand_off("vault/new.key"), Shell("touch vault/later.key"), hand_off("vault/later.key"))
    assert flagged(record, "filtered") == {"vault/new.key", "vault/new.bin"}
    assert "git-crypt are encrypted" in " ".join(record["warnings"])
    assert "git-crypt are encrypted" in Path(record["run_dir"], "prompt.md").read_text()
    assert "vault/later.key" in flagged(rig.runner("continue", "last", "More", "--json").json, "filtered")


def test_uncommitted_work_is_never_taken_past_a_filter_that_fails(rig):
    rig.commit({".gitattributes": "*.key filter=secret\n"})
    rig.git("config", "filter.secret.clean", "absent-program")
    (rig.repo / "new.key").write_text("clear text\n")
    record = rig.start(hand_off(), args=("--include-dirty",))
    assert "leave out --include-dirty" in record["reason"]
    assert "clear text" not in rig.run("git", "cat-file", "--batch-all-objects", "--batch").out


NAMED_BY_THE_LOGIN = {
    "saved": "touch $t",
    "unsaved": "mkdir -p $t/.GIT; touch $t/.GIT/work",
    "ignored": "mkdir build; touch build/$t",
    "nested": "git init -q $t",
    "ref": "git tag $t",
}


@pytest.mark.promise(3)
@pytest.mark.parametrize("kind", NAMED_BY_THE_LOGIN)
def test_a_name_that_holds_the_login_is_a_leak_that_is_told_by_a_digest_and_can_be_redacted(rig, kind):
    record = rig.start(Shell(f"echo two > a.txt; {TOKEN}; {NAMED_BY_THE_LOGIN[kind]}"), hand_off("a.txt"))
    assert record["outcome"] == "credential_leak"
    assert "sha256:" in record["reason"]
    record = rig.runner("recover", record["id"], "--redact", "--json").json
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert flagged(record, "not_saved") == ({"[REDACTED]/.GIT"} if kind == "unsaved" else set())
    names = rig.run("find", rig.state).out
    assert not [token for token in rig.tokens if token in names]
    assert rig.runner("clean", "last", "--force").code == 0
    assert list(leftovers(rig)) == []


@pytest.mark.promise(3)
def test_refused_commits_that_hold_the_login_are_not_kept(rig):
    work = f"{TOKEN}; echo $t > copy; {BAD_MODULES}; git add -A; git commit -qm Bad; rm copy; echo two > a.txt"
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert record["outcome"] == "credential_leak"
    record = rig.runner("recover", record["id"], "--redact", "--json").json
    assert os.listdir(record["kept_dir"]) == ["unsaved"]


def test_saving_starts_again_when_all_that_it_had_written_is_empty(rig):
    rig.model.script(Shell("echo two > a.txt; git commit -qam Edit; echo new > b.txt"), hand_off("a.txt", "b.txt"))
    rig.run(*PROGRAM, "before", "result.built", "start", "--trusted", "Rest", env={"PYTHONPATH": str(ROOT)})
    [private] = rig.state.glob("private/*")
    written = [*private.glob("vault/objects/[0-9a-fp]*/*"), private / "vault/final.index"]
    for path in written:
        path.unlink()
        path.touch()
    record = json.loads(rig.runner("recover", private.name, "--json").out)
    assert rig.git("log", "--format=%s", f"main..{record['branch']}").split("\n") == ["Rest", "Edit"]
    assert rig.git("show", f"{record['branch']}:b.txt") == "new"
    rig.git("fsck", "--strict")


@pytest.mark.promise(8)
def test_locked_folders_links_fifos_and_huge_files_neither_hang_nor_lead_outside(rig):
    outside = rig.folder / "outside"
    outside.mkdir()
    (outside / "secret").write_text("private")
    mess = f"""
        rm -r src; ln -s {outside} src; ln -s {outside}/secret link; ln -s {outside} ~/out
        mkfifo pipe; mkdir d; mkfifo d/.gitignore; truncate -s 5G huge
        for top in . build ~; do mkdir -p $top/mod/x; echo go > $top/mod/x/f; chmod 0 $top/mod/x/f $top/mod/x; done"""
    record = rig.start(Shell(mess), hand_off("mod/x/f"), args=("--verify", "grep go mod/x/f"))
    assert record["outcome"] == "verified"
    assert set(record["changed_files"]) == {"link", "src", "src/app.py", "mod/x/f"}
    unsaved = {flag["path"] for flag in record["flagged_files"] if flag["kind"] == "not_saved"}
    assert unsaved == {"pipe", "d/.gitignore", "huge"}
    assert Path(record["kept_dir"], "unsaved/huge").stat().st_size == 5 << 30
    assert rig.runner("clean", "last").code == 3
    assert rig.runner("clean", "last", "--force").code == 0
    assert os.listdir(outside) == ["secret"]
    assert list(leftovers(rig)) == []


def test_other_branches_and_stashes_are_bundled_and_the_last_head_is_the_result(rig):
    work = """
        git switch -qc side; echo side > a.txt; git commit -qam Side; git switch -q --detach HEAD~
        for n in 1 2; do echo stash$n > a.txt; git stash -q; done; echo two > a.txt; git commit -qam Detached"""
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Detached"
    assert rig.git("stash", "list") == ""
    assert rig.runner("clean", "last", "--evidence").code == 3
    rig.git("fetch", "-q", Path(record["run_dir"], "guest-refs.bundle"), "refs/*:refs/guest/*")
    fetched = [ref.replace("refs/", "refs/guest/", 1) for ref in record["bundled_refs"]]
    assert [rig.git("show", f"{ref}:a.txt") for ref in fetched] == ["side", "stash2", "stash1"]


def test_the_files_are_saved_even_when_the_guest_wrecks_its_git_directory(rig):
    wreck = "echo two > a.txt; git commit -qam Edit; for f in /sandbox/git/objects/??/*; do rm $f; echo x > $f; done"
    record = rig.start(Shell(wreck), hand_off("a.txt"))
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    rig.git("fsck", "--strict")


@pytest.mark.promise(7)
def test_in_a_large_tree_an_edit_that_keeps_size_and_time_is_saved_and_checked(rig):
    rig.commit({f"many/{number}": "x" for number in range(1200)})
    sly = "touch -r a.txt /tmp/then; echo two > a.txt; touch -r /tmp/then a.txt; rm many/7; mkdir build; touch build/x"
    check = ("--verify", "grep two a.txt && test ! -e many/7 -a ! -e build -a -e many/8")
    record = rig.start(Shell(sly), hand_off("a.txt", "many/7"), args=check)
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["a.txt", "many/7"]
    assert list(leftovers(rig)) == []


def test_edits_inside_a_submodule_are_flagged_and_kept(rig):
    library = rig.make_repo("library", {"lib.txt": "library\n"})
    for name in ("edited", "untouched"):
        rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, name)
    rig.commit({})
    work = Shell("cat untouched/lib.txt; echo mine > edited/lib.txt; echo two > a.txt; git commit -qam Edit")
    record = rig.start(work, hand_off("a.txt", "edited/lib.txt"), args=("--verify", "grep library untouched/lib.txt"))
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["a.txt"]
    assert rig.outputs == ["library\n"]
    [flag] = record["flagged_files"]
    assert flag["path"] == "edited"
    assert flag["kind"] == "submodule"
    assert Path(record["kept_dir"], "submodules/edited/lib.txt").read_text() == "mine\n"


def test_odd_file_names_arrive_as_they_are(rig):
    names = ["-rf", "a b,c:d", "é\nü", ":(glob)*"]
    make = "touch -- " + " ".join(f"'{name}'" for name in names) + " \"$(printf 'bad\\377')\""
    record = rig.start(Shell(make), hand_off(*names), args=("--verify", "test -e ./-rf"))
    assert record["outcome"] == "verified"
    assert set(record["changed_files"]) == {*names, "bad\\udcff"}
    assert {*names, os.fsdecode(b"bad\xff")} <= set(os.listdir(record["worktree"]))


def test_putting_back_what_set_up_removed_displaces_nothing_of_the_agents(rig):
    edit = "mkdir a.txt; echo mine | tee a.txt/inner src"
    record = rig.start(args=("--no-reuse-setup", "--setup", "rm -r a.txt src .gitignore", "--agent-command", edit))
    assert record["setup_changed_files"] == [".gitignore"]
    assert rig.git("ls-tree", "-r", "--name-only", record["branch"]).split() == [".gitignore", "a.txt/inner", "src"]
