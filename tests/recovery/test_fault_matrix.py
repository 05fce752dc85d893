"""The real Codex in the real sandbox, with the runner killed or its disk full at every step."""

import itertools

import pytest

from evals.aftermath import guest_processes, leftovers, users_files
from evals.faults import FIRED, PROGRAM
from evals.rig import ROOT, rigged
from evals.soak import lost_work
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

pytestmark = [pytest.mark.timeout(900), pytest.mark.promise(4, 9, 10)]
START = ("start", "--trusted", "--verify", "grep -q two a.txt", "Edit a.txt")
SCRIPT = (Shell("echo two > a.txt && git commit -qam Edit && echo new > b.txt"), hand_off("a.txt", "b.txt"))
SHARDS = 3


def with_fault(rig, kind, number, *arguments):
    done = rig.run(*PROGRAM, kind, str(number), *arguments, env={"PYTHONPATH": str(ROOT)})
    assert "Traceback" not in done.err and "internal_error" not in done.err, done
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
            assert (record["outcome"], record["changed_files"]) == ("verified", ["a.txt", "b.txt"]), (fault, record)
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
    assert "agent.ended" in with_fault(rig, "before", 8, *START)
    kills = []
    # Checks start again from nothing, so each try gets one step further than the last.
    while fault := with_fault(rig, "after", 1 + len(kills) // 3, "recover", "--all"):
        kills.append(fault)
    assert len(kills) > 6
    assert_recovers(rig, before, kills)
