"""The user goes on working while a result is applied."""

import pytest

from evals.faults import FIRED

pytestmark = pytest.mark.promise(1)
COMMIT = "echo mine > mine.txt; git add mine.txt; git commit -qnm Mine mine.txt"
STATUS_ONCE_WRITTEN = {"a.txt": "M a.txt", "new.txt": "?? new.txt"}
KILL = "kill -9 $PPID"
# The run changes a.txt and adds new.txt. These are the moments of its renames.
BEFORE_SWAP = "apply.swapping_files"
OLD_FILE_ASIDE = "apply.swapping_files+2"
FILES_AND_INDEX_IN_PLACE = "apply.moving_branch"


def during_the_hook(desk, script, hook_exit=0):
    desk.script(
        ".git/hooks/pre-commit",
        f"(unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd {desk.repo}; {script}); exit {hook_exit}",
    )
    return desk.apply(desk.run["id"], "--squash")


def at(desk, moment, script):
    done = desk.at(moment, script, "apply", desk.run["id"])
    assert FIRED in done.err, done
    return done


@pytest.mark.parametrize(("hook_exit", "code"), [(0, "branch_moved"), (1, "commit_failed")])
def test_a_commit_during_a_hook_stays(desk, hook_exit, code):
    done = during_the_hook(desk, COMMIT, hook_exit)
    assert done.json["error"]["code"] == code
    assert desk.log() == ["Mine"]
    assert desk.git("status", "--porcelain") == ""


def test_a_switch_during_a_hook_leaves_both_branches_alone(desk):
    other = desk.sh("git switch -qc other; echo o > o.txt; c Other")
    desk.git("switch", "-q", "main")
    done = during_the_hook(desk, "git switch -q other")
    assert done.json["error"]["code"] == "branch_moved"
    assert desk.git("rev-parse", "HEAD") == other
    assert desk.git("rev-parse", "main") == desk.base
    assert desk.git("status", "--porcelain") == ""


def test_what_is_staged_during_a_hook_stays_staged_and_out_of_the_commit(desk):
    done = during_the_hook(desk, "echo mine >> b.txt; git add b.txt")
    assert done.json["changed_files"] == ["a.txt", "new.txt"]
    assert desk.git("diff", "--cached", "--name-only") == "b.txt"


@pytest.mark.parametrize("name", ["a.txt", "new.txt"])
@pytest.mark.parametrize("moment", ["apply.commits_made", BEFORE_SWAP, OLD_FILE_ASIDE])
def test_an_edit_to_a_file_that_is_about_to_be_written_stops_the_apply(desk, moment, name):
    done = at(desk, moment, f"echo mine > {name}")
    assert done.json["error"]["code"] == "uncommitted_changes"
    assert (desk.repo / name).read_text() == "mine\n"
    assert desk.git("status", "--porcelain") == STATUS_ONCE_WRITTEN[name]
    assert desk.git("rev-parse", "HEAD") == desk.base
    assert desk.leftovers() == []


def test_a_write_to_a_file_that_was_open_all_along_is_kept_beside_it(desk):
    desk.ran.hardlink_to(desk.repo / "a.txt")
    done = at(desk, FILES_AND_INDEX_IN_PLACE, f"echo mine > {desk.ran}")
    assert (desk.repo / "a.txt.yours").read_text() == "mine\n"
    assert any("a.txt.yours" in warning for warning in done.json["warnings"])


def test_git_cannot_commit_half_of_the_result(desk):
    done = at(desk, OLD_FILE_ASIDE, "git commit -qam Half")
    assert done.code == 0, done
    assert desk.log() == ["Spell two", "Spell"]


def test_a_branch_that_moves_at_the_last_moment_is_not_overwritten(desk):
    mine = desk.git("commit-tree", "-m", "Mine", "-p", "HEAD", "HEAD^{tree}")
    # The request to move the branch has been sent, and git has not yet read it.
    overtake = f'request=$(cat); /usr/bin/git update-ref HEAD {mine}; echo "$request" | /usr/bin/git "$@"'
    desk.script(".git/bin/git", f'case "$*" in *update-ref*) {overtake};; *) exec /usr/bin/git "$@";; esac')
    done = desk.apply(desk.run["id"], env={"PATH": f"{desk.repo}/.git/bin:/usr/bin:/bin"})
    assert done.json["error"]["code"] == "branch_moved"
    assert desk.log() == ["Mine"]
    assert desk.git("status", "--porcelain") == ""


def test_taking_back_spares_an_edit_to_a_written_file_and_names_it(desk):
    done = at(desk, FILES_AND_INDEX_IN_PLACE, "echo mine >> new.txt; git symbolic-ref HEAD refs/heads/other")
    assert "may hold part of the result: new.txt" in done.json["error"]["message"]
    assert (desk.repo / "new.txt").read_text() == "new\nmine\n"
    assert desk.git("diff", "--name-only", "main") == ""


def test_recovery_spares_what_was_staged_and_committed_after_a_kill(desk):
    at(desk, FILES_AND_INDEX_IN_PLACE, KILL)
    desk.sh("rm .git/index.lock; git commit -qm Mine new.txt; echo mine >> b.txt; git add b.txt")
    done = desk.rig.runner("recover")
    assert "may hold part of the result: new.txt" in done.err
    assert desk.log() == ["Mine"]
    assert desk.git("status", "--porcelain") == "M  b.txt"


def test_recovery_spares_a_staged_edit_to_a_written_file(desk):
    at(desk, FILES_AND_INDEX_IN_PLACE, KILL)
    desk.sh("rm .git/index.lock; echo mine > a.txt; git add a.txt")
    assert desk.rig.runner("recover").code == 0
    assert desk.git("show", ":a.txt") == "mine"
    assert desk.git("status", "--porcelain") == "M  a.txt"


def test_recovery_waits_for_a_lock_that_is_not_its_own(desk):
    before = desk.state()
    at(desk, FILES_AND_INDEX_IN_PLACE, KILL)
    desk.sh("rm .git/index.lock; touch .git/index.lock")
    assert desk.rig.runner("recover").code == 1
    (desk.repo / ".git/index.lock").unlink()
    assert desk.rig.runner("recover").code == 0
    assert desk.state() == before
