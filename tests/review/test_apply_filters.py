"""The agent writes files raw. They must reach the user's branch as the user's own git would store them."""

import os
import shutil

import pytest

from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.promise(1)
SECRET = "made-up-clear-text"
CIPHERTEXT = "\0GITCRYPT\0"
POINTER = "version https://git-lfs"
# As in a guest: no filter, and files as git stores them.
RAW = """cp .git/config .git/mine; echo '* -filter' > .git/info/attributes; git config core.hooksPath /dev/null
    rm .git/index; git reset -q --hard
    {script}
    git rev-parse HEAD > .git/result; git switch -q main; rm .git/info/attributes .git/index; mv .git/mine .git/config
    git reset -q --hard"""


def needs(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")


def agents_result(desk, script, start="main", **fields):
    desk.sh(RAW.format(script=f"git switch -q --detach {start}\n{script}"))
    commit = (desk.repo / ".git/result").read_text().strip()
    return desk.result("", result_commit=commit, **fields), commit


def stored(desk, name):
    return desk.rig.run("git", "cat-file", "blob", name).out


@pytest.fixture
def crypt(desk):
    needs("git-crypt")
    desk.sh("""git-crypt init; echo 'vault/** filter=git-crypt diff=git-crypt' > .gitattributes
        mkdir vault; echo one > vault/a; echo two > vault/b; c Vault""")
    return desk


@pytest.fixture
def lfs(desk):
    needs("git-lfs")
    desk.sh("git lfs install --local; git lfs track '*.bin'; echo payload > old.bin; c Large")
    return desk


def test_a_real_agents_secret_is_encrypted_in_every_commit(crypt):
    work = (
        f"echo {SECRET} > vault/c; git add .; git commit -qm Add; echo {SECRET} > vault/a; git mv vault/b vault/moved"
    )
    record = crypt.rig.start(Shell(work), hand_off("vault/a"), args=("--verify", f"grep -q {SECRET} vault/c"))
    crypt.script(".git/hooks/pre-commit", "touch vault/*; git add --update")
    done = crypt.apply(record["id"], "--verify")
    assert done.code == 0, done
    for name in ("HEAD^:vault/c", "HEAD:vault/c", "HEAD:vault/a"):
        assert stored(crypt, name).startswith(CIPHERTEXT)
    assert (crypt.repo / "vault/a").read_text() == f"{SECRET}\n"
    assert (crypt.repo / "vault/moved").read_text() == "two\n"
    assert crypt.git("status", "--porcelain") == ""


def test_ciphertext_from_an_older_commit_is_not_encrypted_twice(crypt):
    crypt.sh(": > vault/b; c Empty; echo later | tee vault/a vault/b; c Later")
    run_id, _ = agents_result(crypt, "git revert --no-edit HEAD")
    assert crypt.apply(run_id).code == 0
    assert (crypt.repo / "vault/a").read_text() == "one\n"
    assert (crypt.repo / "vault/b").read_text() == ""


def test_a_plain_file_that_is_moved_under_the_pattern_is_encrypted(crypt):
    run_id, _ = agents_result(crypt, "git mv b.txt vault/; git mv vault/a outside; c Move")
    done = crypt.apply(run_id)
    assert stored(crypt, "HEAD:vault/b.txt").startswith(CIPHERTEXT)
    assert any("outside came from under your filter git-crypt" in warning for warning in done.json["warnings"])


def test_copies_of_files_that_are_older_than_their_pattern_are_encrypted(crypt):
    crypt.sh("echo '*.txt filter=git-crypt' >> .git/info/later; git config core.attributesFile .git/info/later")
    run_id, _ = agents_result(crypt, "cp a.txt vault/long; cp b.txt vault/short; c Copy")
    assert crypt.apply(run_id).code == 0
    assert stored(crypt, "HEAD:vault/long").startswith(CIPHERTEXT)
    assert stored(crypt, "HEAD:vault/short").startswith(CIPHERTEXT)


def test_a_filtered_file_conflicts_neither_with_itself_nor_with_a_follow_up(crypt):
    base = crypt.git("rev-parse", "HEAD")
    first, commit = agents_result(crypt, f"echo {SECRET} > vault/c; c Add")
    second, _ = agents_result(crypt, "echo more >> vault/c; c More", commit, continued_from=first, base_commit=base)
    assert crypt.apply(first).code == 0
    assert crypt.apply(first).json["commits"] == []
    assert crypt.apply(second).code == 0
    assert (crypt.repo / "vault/c").read_text() == f"{SECRET}\nmore\n"
    assert stored(crypt, "HEAD:vault/c").startswith(CIPHERTEXT)


@pytest.mark.parametrize(
    ("change", "mine", "code"),
    [
        (f"echo {SECRET} > vault/c; echo '# note' >> .gitattributes", "", "filter_skipped"),
        (f"echo {SECRET} > vault/c; rm .gitattributes", "", "filter_skipped"),
        (f"echo {SECRET} > key; echo 'key filter=git-crypt' >> .gitattributes", "", "filter_skipped"),
        (f"echo {SECRET} > key; echo 'key filter=git-crypt' >> .gitattributes", "git-crypt lock", "filter_skipped"),
        (f"echo {SECRET} > key; c Key; echo 'key filter=git-crypt' >> .gitattributes", "", "filter_skipped"),
        (f"echo {SECRET} > vault/c", "git-crypt lock", "filter_skipped"),
        (
            f"echo {SECRET} > vault/c",
            "git config filter.git-crypt.required false\n"
            "git config filter.git-crypt.clean 'case %f in *c) exit 1;; esac; git-crypt clean'",
            "commit_failed",
        ),
    ],
    ids=[
        "attributes-edited",
        "attributes-removed",
        "pattern-added",
        "added-while-locked",
        "pattern-added-later",
        "locked",
        "filter-fails",
    ],
)
def test_no_secret_is_committed_past_its_filter(crypt, change, mine, code):
    run_id, _ = agents_result(crypt, f"{change}; c Change")
    crypt.sh(mine)
    error = crypt.refused(run_id)
    assert error["code"] == code, error
    assert "git-crypt" in error["message"]


def test_a_hook_cannot_stage_a_secret_while_its_filter_is_skipped(crypt):
    run_id, _ = agents_result(crypt, "echo '# note' >> .gitattributes; c Change")
    crypt.script(".git/hooks/pre-commit", f"echo {SECRET} > vault/c; git add vault/c")
    assert crypt.refused(run_id)["code"] == "filter_skipped"


def test_lfs_gets_the_new_file_and_a_moved_pointer_stays_one(lfs):
    run_id, _ = agents_result(lfs, "seq 9999 > new.bin; git mv old.bin moved.bin; c Add")
    lfs.script(".git/hooks/pre-commit", f"cat moved.bin > {lfs.ran}")
    done = lfs.apply(run_id)
    assert done.code == 0, done
    assert stored(lfs, "HEAD:new.bin").startswith(POINTER)
    assert stored(lfs, "HEAD:moved.bin") == stored(lfs, "HEAD^:old.bin")
    assert (lfs.repo / "new.bin").read_text().endswith("9999\n")
    assert lfs.what_ran() == ["payload"]
    assert lfs.git("diff-index", "HEAD") == ""
    assert lfs.rig.run("git", "lfs", "fsck").code == 0


def test_a_pointer_that_is_moved_under_another_filter_is_refused(lfs, crypt):
    lfs.sh("git lfs track '*.bin'; git add --renormalize .; c Both")
    run_id, _ = agents_result(lfs, "git mv old.bin vault/old; c Move")
    assert lfs.refused(run_id)["code"] == "filter_skipped"


def test_a_filter_script_runs_from_the_checkout_and_not_once_the_result_changes_it(desk):
    desk.script("tools/turn.sh", "tr a-z n-za-m")
    desk.sh("""echo '*.rot filter=turn' > .gitattributes; git config filter.turn.clean tools/turn.sh
        git config filter.turn.smudge tools/turn.sh; c Filter""")
    changed, _ = agents_result(desk, "echo abc > x.rot; echo cat > tools/turn.sh; c Change")
    plain, _ = agents_result(desk, "echo abc > x.rot; c Add")
    assert desk.refused(changed)["code"] == "filter_skipped"
    assert desk.apply(plain).code == 0
    assert stored(desk, "HEAD:x.rot") == "nop\n"
    assert (desk.repo / "x.rot").read_text() == "abc\n"


@pytest.fixture
def rot13(desk):
    """A filter that is named only by the attributes file in `sub`."""
    desk.sh("""git config filter.turn.clean 'tr a-z n-za-m'; git config filter.turn.smudge 'tr a-z n-za-m'
        echo '*.rot filter=turn' > sub/.gitattributes; c Filter""")
    return desk


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_file_outside_the_sparse_cone_goes_through_its_filter(rot13, index):
    run_id, _ = agents_result(rot13, "echo abc > sub/x.rot; c Add")
    rot13.sh(f"git sparse-checkout set --cone {index} elsewhere")
    done = rot13.apply(run_id)
    assert done.code == 0, done
    assert stored(rot13, "HEAD:sub/x.rot") == "nop\n"


def test_a_file_whose_filter_this_branch_does_not_name_is_refused(rot13):
    flagged = [{"path": "sub/x.rot", "kind": "filtered", "reason": "it is under a filter"}]
    run_id, _ = agents_result(rot13, "echo abc > sub/x.rot; c Add", flagged_files=flagged)
    rot13.sh(f"git switch -qc older {rot13.base}")
    assert rot13.refused(run_id)["code"] == "filter_skipped"


def test_a_hook_cannot_stage_a_file_past_a_filter_that_fails_in_the_copy(rot13):
    # Git reads a file again that is as new as the index, and the failing filter then makes it pass for the user's edit.
    rot13.sh("echo abc > sub/old.rot; touch -t 202001010000 sub/old.rot; c Old")
    rot13.git("config", "filter.turn.clean", f'test "$PWD" = {rot13.repo} && tr a-z n-za-m')
    rot13.script(".git/hooks/pre-commit", "echo def >> sub/old.rot; git add --update")
    assert rot13.refused(rot13.run["id"])["code"] == "commit_failed"


def test_a_filter_that_only_cleans_still_lets_a_hook_stage_and_restore(rot13):
    rot13.sh("git config --unset filter.turn.smudge; echo abc > sub/old.rot; c Old")
    rot13.script(".git/hooks/pre-commit", "rm sub/old.rot; git checkout -q sub/old.rot")
    done = rot13.apply(rot13.run["id"], "--squash")
    assert done.code == 0, done


def test_a_new_empty_file_is_not_taken_for_a_copy_of_a_filtered_one(lfs):
    lfs.sh("touch empty.bin; c Empty")
    run_id, _ = agents_result(lfs, "touch __init__.py; c Add")
    assert lfs.apply(run_id).json["warnings"] == []
