"""The real Codex in the real sandbox, with the runner killed or its disk full at every step."""

import itertools

import pytest

from evals.aftermath import guest_processes, leftovers, lost_work, users_files
from evals.faults import FIRED, PROGRAM
from evals.rig import ROOT, rigged
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

pytestmark = [pytest.mark.timeout(900), pytest.mark.promise(4, 9, 10)]
START = ("start", "--trusted", "--verify", "grep -q two a.txt", "Edit a.txt")
SCRIPT = (Shell("echo two > a.txt && git commit -qam Edit && echo new > b.txt"), hand_off("a.txt", "b.txt"))
SHARDS = 3


def with_fault(rig, kind, number, *arguments):
    done = rig.run(*PROGRAM, kind, str(number), *arguments, env={"PYTHONPATH": str(ROOT)})
    assert "Traceback" not in done.err, done
    assert "internal_error" not in done.err, done
    return next((line for line in done.err.splitlines() if FIRED in line), None)


def assert_recovers(rig, before, fault):
    assert wait_until(lambda: not guest_processes(rig), 30), fault
    done = rig.runner("recover", "--all", "--json")
    assert done.code == 0, (fault, done)
    assert [*leftovers(rig), *lost_work(rig)] == [], fault
    assert users_files(rig) == before, fault
    finished = any(not conversation.steps for conversation in rig.model.conversations.values())
    for record in rig.records():
        if finished:
            assert record["outcome"] == "verified", (fault, record)
            assert record["changed_files"] == ["a.txt", "b.txt"], fault
            assert rig.git("status", "--porcelain", cwd=record["worktree"]) == ""
            assert rig.git("branch", "--format=%(refname:short)").split() == ["main", record["branch"]]
        else:
            assert record["outcome"] in ("cancelled", "runner_failed"), (fault, record)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("kind", ["before", "after", "full"])
def test_a_fault_at_any_step_loses_nothing_and_leaves_nothing(kind, shard):
    for number in itertools.count(1 + shard, SHARDS):
        with rigged() as rig:
            rig.model.script(*SCRIPT)
            before = users_files(rig)
            if not (fault := with_fault(rig, kind, number, *START)):
                assert [record["outcome"] for record in rig.records()] == ["verified"]
                break
            assert_recovers(rig, before, fault)
    assert number > 18


def test_recover_can_itself_be_killed_after_every_step(rig):
    rig.model.script(*SCRIPT)
    before = users_files(rig)
    assert "agent.ended" in with_fault(rig, "before", "agent.ended", *START)
    kills = []
    # Checks start again from nothing, so each try gets one step further than the last.
    while fault := with_fault(rig, "after", 1 + len(kills) // 3, "recover", "--all"):
        kills.append(fault)
    assert len(kills) > 6
    assert_recovers(rig, before, kills)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_any_step_of_a_repair_keeps_the_newest_work_and_a_true_verdict(shard):
    start = (
        "start",
        "--trusted",
        "--attempts",
        "2",
        "--setup",
        "mkdir -p build",
        "--verify",
        "grep -q two a.txt",
        "Edit",
    )
    outcomes = set()
    # The steps up to the first attempt's checks are those of any run.
    for number in itertools.count(18 + shard, SHARDS):
        with rigged() as rig:
            rig.model.script(Shell("echo wrong > a.txt; touch build/out"), hand_off("a.txt"), *SCRIPT)
            before = users_files(rig)
            if not (fault := with_fault(rig, "after", number, *start)):
                break
            assert rig.runner("recover", "--all").code == 0, fault
            [record] = rig.records()
            [conversation] = rig.model.conversations.values()
            is_mended = not conversation.steps
            assert list(leftovers(rig)) == [], fault
            assert users_files(rig) == before, fault
            assert rig.git("show", f"{record['branch']}:a.txt") == ("two" if is_mended else "wrong"), fault
            assert (record["outcome"] == "verified") == is_mended, fault
            outcomes.add(record["outcome"])
    assert outcomes >= {"checks_failed", "verified"}


@pytest.mark.parametrize("kind", ["before", "after", "full"])
def test_a_fault_at_any_step_of_prepare_leaves_no_environment_that_is_not_whole(kind):
    setup = ("--trusted", "--setup", "mkdir build && echo ready > build/dep")
    for number in itertools.count(1):
        with rigged() as rig:
            before = users_files(rig)
            if not (fault := with_fault(rig, kind, number, "prepare", *setup)):
                break
            assert rig.runner("recover", "--all").code == 0, fault
            assert list(leftovers(rig)) == [], fault
            assert users_files(rig) == before, fault
            assert all(
                (stored / "files/build/dep").read_text() == "ready\n"
                for stored in rig.state.glob("cache/environments/*")
            ), fault
            assert rig.runner("prepare", *setup).code == 0, fault
    assert number > 5


def test_a_clean_that_is_killed_at_any_removal_is_finished_by_the_next(rig):
    rig.start(Shell("echo two > a.txt; touch build/out"), hand_off("a.txt"), args=("--setup", "mkdir build"))
    rig.git("merge", "-q", rig.records()[0]["branch"])
    saved = rig.folder / "saved.tar"
    rig.run("tar", "-cf", saved, "state", "repo", cwd=rig.folder)
    for number in itertools.count(1, 2):
        if not (fault := with_fault(rig, "removal", number, "clean", "--branches")):
            break
        assert rig.runner("clean", "--branches", "--json").json["refused"] == [], fault
        assert list(leftovers(rig)) == [], fault
        assert [path for kind in ("kept", "cache/*") for path in rig.state.glob(f"{kind}/*")] == [], fault
        assert rig.records()[0]["branch"] is None, fault
        rig.run("sh", "-c", f"rm -rf state repo && tar -xf {saved}", cwd=rig.folder)
    assert number > 15


@pytest.mark.parametrize("file", ["typed.json", "cache/baselines"])
def test_a_kill_leaves_no_draft_of_a_file_that_recovery_does_not_write_again(rig, file):
    rig.model.script(*SCRIPT)
    before = users_files(rig)
    fault = with_fault(rig, "rename", file, *START)
    assert fault
    assert_recovers(rig, before, fault)
