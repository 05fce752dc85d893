"""The fault matrix for `apply`: after a kill, a full disk or a power cut, all of the result is there, or none."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from evals import disks, spellings
from evals.engines import Unavailable
from evals.faults import FIRED, PROGRAM
from evals.rig import ROOT, rigged
from runner.process import ProcessIdentity, wait_until
from runner.review.apply.journal import Stage
from runner.review.apply.recovery import interrupted_applies, recover_apply
from runner.store.home import Home
from runner.store.taken import read_taken
from tests.review.desk import Desk

pytestmark = pytest.mark.promise(1, 9)
# An edit, a removal, a folder that becomes a file, and new folders, over two commits.
CHANGE = "echo x >> a.txt; rm -r b.txt sub; c One; echo x > sub; mkdir -p deep/er; echo x > deep/er/x; c Two"
RENAMES = 11
KILL = "kill -9 $PPID"
AFTER_THE_MOVE = (Stage.BRANCH_MOVED, Stage.FINALIZED)


class Case:
    def __init__(self, desk):
        self.desk = desk
        self.run_id = desk.result(CHANGE)
        self.tree = desk.git("rev-parse", "HEAD@{1}^{tree}")
        desk.sh("echo mine >> .gitignore")
        self.before = desk.state()

    def assert_undone(self):
        assert self.desk.state() == self.before
        assert self.desk.leftovers() == []

    def assert_applied(self):
        assert self.desk.log() == ["One", "Two"]
        assert self.desk.git("rev-parse", "HEAD^{tree}") == self.tree
        assert self.desk.git("status", "--porcelain", "--ignored") == "M .gitignore"
        assert self.desk.leftovers() == []

    def recover(self):
        done = self.desk.rig.runner("recover", "--all", cwd=self.desk.rig.folder)
        assert done.code == 0, done
        return done

    def faulty(self, kind, where):
        return self.desk.rig.run(*PROGRAM, kind, where, "apply", self.run_id, env={"PYTHONPATH": str(ROOT)})


@pytest.fixture
def case(desk):
    return Case(desk)


@pytest.fixture(scope="module")
def mounted():
    try:
        with disks.loop_disk() as disk, rigged(under=disk.folder) as rig:
            yield disk, Desk(rig)
    except disks.Unavailable as missing:
        (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(str(missing))


@pytest.fixture
def disk(mounted):
    disk, _ = mounted
    return disk


@pytest.fixture
def case_on_disk(mounted):
    _, desk = mounted
    desk.reset()
    made = Case(desk)
    desk.sh("sync -f .")
    return made


@pytest.mark.parametrize("stage", Stage)
def test_recover_ends_a_kill_before_each_step(case, stage):
    assert case.faulty("before", stage).code == -signal.SIGKILL
    said = case.recover().err
    assert bool(read_taken(Home(case.desk.rig.state).run(case.run_id))) == (stage in AFTER_THE_MOVE)
    if stage in AFTER_THE_MOVE:
        assert "main has the whole result" in said
        case.assert_applied()
    else:
        assert "nothing" in said
        case.assert_undone()


@pytest.mark.parametrize("stage", Stage)
def test_the_next_apply_ends_a_kill_after_each_step(case, stage):
    assert case.faulty("after", stage).code == -signal.SIGKILL
    done = case.desk.apply(case.run_id)
    assert any("was interrupted" in warning for warning in done.json["warnings"]), done
    case.assert_applied()


def test_a_kill_as_the_run_is_marked_applied_loses_no_mark(case):
    assert case.faulty("rename", "taken.json").code == -signal.SIGKILL
    case.recover()
    case.assert_applied()
    run = Home(case.desk.rig.state).run(case.run_id)
    assert [taken.commit for taken in read_taken(run)] == [case.desk.git("rev-parse", "HEAD")]
    assert list(run.evidence.glob(".*.tmp")) == []

    # With nothing to commit there is no journal, so the draft falls to the next apply.
    assert case.faulty("rename", "taken.json").code == -signal.SIGKILL
    assert [draft.name for draft in run.evidence.glob(".*.tmp")] == [".taken.json.tmp"]
    assert case.desk.apply(case.run_id).json["commits"] == []
    assert list(run.evidence.glob(".*.tmp")) == []


def test_a_kill_between_any_two_renames_is_taken_back(case, monkeypatch):
    monkeypatch.chdir(case.desk.repo)
    home = Home(case.desk.rig.state)
    for number in range(1, RENAMES + 1):
        assert case.desk.at(f"{Stage.SWAPPING_FILES}+{number}", KILL, "apply", case.run_id).code == -signal.SIGKILL
        recover_apply(home, *interrupted_applies(home))
        case.assert_undone()


def test_a_recovery_that_is_killed_again_and_again_still_ends(case):
    case.faulty("before", Stage.MOVING_BRANCH)
    kills = 0
    while case.desk.at(f"start+{2 + kills // 2}", KILL, "recover").code == -signal.SIGKILL:
        kills += 1
    assert kills > 3
    case.assert_undone()


def test_diagnose_shows_an_interrupted_apply_and_changes_nothing(case):
    case.faulty("before", Stage.MOVING_BRANCH)
    before = case.desk.state()
    assert f"was interrupted: runner recover {case.run_id}" in case.desk.rig.runner("diagnose").out
    assert case.desk.state() == before
    assert case.desk.rig.runner("recover", case.run_id).code == 0
    case.assert_undone()


def test_an_apply_that_is_at_work_is_not_recovered(case):
    recover = "$PYTHON -P -m runner recover; RUNNER_HOME=$HOME/other $PYTHON -P -m runner recover"
    done = case.desk.at(Stage.MOVING_BRANCH, f"PYTHON={sys.executable}; {recover}", "apply", case.run_id)
    assert done.err.count("Nothing to recover") == 2
    case.assert_applied()


def test_a_repository_that_moved_after_a_kill_is_recovered_where_it_is(case):
    case.faulty("before", Stage.MOVING_BRANCH)
    moved = case.desk.repo.rename(case.desk.rig.folder / "moved")
    done = case.desk.rig.runner("recover", "--all", cwd=moved)
    moved.rename(case.desk.repo)
    assert "nothing was applied" in done.err
    case.assert_undone()


@pytest.mark.parametrize("git_too", [False, True], ids=["runner", "runner-and-git"])
def test_a_kill_while_git_holds_the_branch_is_taken_back(case, git_too):
    desk = case.desk
    desk.script(
        ".git/hooks/reference-transaction", f"echo $PPID $$ > {desk.ran}~; mv {desk.ran}~ {desk.ran}; exec sleep 60"
    )
    child = desk.rig.spawn("apply", case.run_id)
    assert wait_until(desk.ran.exists, 60)
    git, hook = (ProcessIdentity.of(int(pid)) for pid in desk.what_ran())
    child.kill()
    child.wait()
    if git_too:
        git.send(signal.SIGKILL)
    case.recover()
    is_git_alive = git.is_alive()
    hook.send(signal.SIGKILL)
    assert not is_git_alive
    case.assert_undone()


@pytest.mark.parametrize("moment", [*Stage, f"{Stage.SWAPPING_FILES}+4"])
def test_a_disk_that_fills_leaves_all_or_nothing(case_on_disk, disk, moment):
    filler = disk.folder / "filler"
    fill = f"fallocate -l 1G {filler}; cat /dev/zero >> {filler}; sync -f {filler}; cat /dev/zero >> {filler}"
    done = case_on_disk.desk.at(moment, fill, "apply", case_on_disk.run_id)
    filler.unlink()
    assert FIRED in done.err
    if moment in AFTER_THE_MOVE or done.code == 0:  # a step can fit into a block that the journal has already
        assert done.code == 0, done
        case_on_disk.assert_applied()
    else:
        assert done.code == 1, done
        case_on_disk.assert_undone()


def test_a_power_cut_after_any_step_leaves_all_or_nothing(case_on_disk, disk):
    assert case_on_disk.faulty("cuts", disk.image).code == 0
    copies = sorted(disk.image.parent.glob("cut-*"))
    assert len(copies) == len(Stage)
    for copy in copies:
        disk.boot_from(copy)
        case_on_disk.recover()
        if copy.name.endswith(AFTER_THE_MOVE):
            case_on_disk.assert_applied()
        else:
            case_on_disk.assert_undone()
            assert case_on_disk.desk.apply(case_on_disk.run_id).code == 0
        case_on_disk.desk.sh("git fsck; git gc -q")


@pytest.mark.parametrize("moment", [f"{Stage.SWAPPING_FILES}+7", Stage.BRANCH_MOVED])
def test_a_power_cut_between_steps_leaves_all_or_nothing(case_on_disk, disk, moment):
    copy = disk.image.with_name("between")
    commit_names = f"dd if=/dev/zero of={disk.folder}/names count=1 conv=fsync"
    case_on_disk.desk.at(
        moment, f"{commit_names}; cp --sparse=always {disk.image} {copy}", "apply", case_on_disk.run_id
    )
    disk.boot_from(copy)
    case_on_disk.recover()
    (case_on_disk.assert_applied if moment in AFTER_THE_MOVE else case_on_disk.assert_undone)()


def test_a_checkout_on_another_disk_than_its_git_directory(case, disk):
    desk = case.desk
    linked = disk.folder / "linked"
    desk.sh(f"git worktree add -q -b side {linked}")
    done = desk.apply(case.run_id, cwd=linked)
    status = desk.git("status", "--porcelain", "--ignored", cwd=linked)
    shutil.rmtree(linked)
    assert done.code == 0, done
    assert status == ""


def test_a_checkout_on_another_mount_of_the_same_disk_as_its_git_directory(case):
    desk = case.desk
    linked = desk.rig.folder / "bound"
    desk.sh(f"git worktree add -q -b side {linked}")
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, linked)
        if subprocess.run(["mount", "--bind", linked, linked], capture_output=True, check=False).returncode:
            (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)("needs a bind mount")
        stack.callback(subprocess.run, ["umount", linked], check=True)
        done = desk.apply(case.run_id, cwd=linked)
        assert done.code == 0, done
        assert desk.git("status", "--porcelain", "--ignored", cwd=linked) == ""


@pytest.mark.parametrize(
    ("mount", "new_name"),
    [(spellings.exfat_disk, "c.txt"), (spellings.ntfs_disk, "B.txt")],
    ids=["no-links", "no-case"],
)
def test_a_rename_is_applied_and_taken_back_on_other_kinds_of_disk(desk, mount, new_name):
    run_id = desk.result(f"git mv b.txt {new_name}; c Rename")
    source = desk.repo.rename(desk.rig.folder / "source")
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, source)
        try:
            stack.enter_context(mount(desk.repo))
        except Unavailable as missing:
            (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(str(missing))
        desk.sh(
            f"cp -r {source}/. .; rm -r .git/hooks; git config core.ignoreCase true; git config core.fileMode false"
        )
        assert desk.at(Stage.MOVING_BRANCH, KILL, "apply", run_id).code == -signal.SIGKILL
        assert desk.rig.runner("recover").code == 0
        assert "b.txt" in os.listdir(desk.repo)
        assert desk.apply(run_id).code == 0
        assert new_name in desk.git("ls-files").split()
        assert desk.git("status", "--porcelain") == ""


def test_files_that_a_hook_leaves_for_good_fail_neither_this_apply_nor_the_next(case_on_disk):
    desk = case_on_disk.desk
    desk.script(".git/hooks/pre-commit", "touch stuck; chattr +i stuck")
    first = desk.apply(case_on_disk.run_id, "--squash")
    second = desk.apply(case_on_disk.run_id)
    desk.sh(f"find {desk.rig.state}/applies -name stuck | xargs chattr -i")
    assert first.code == 0, first
    assert second.code == 0, second
