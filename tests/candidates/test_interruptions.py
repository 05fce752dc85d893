"""Ctrl-C, `stop`, kills and `recover`, on a whole group."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from evals.gaming.case import work
from evals.rig import record_of
from runner.process import wait_until
from runner.store.journal import Journal
from runner.store.liveness import HeldLock

pytestmark = pytest.mark.promise(9)
QUICK = "echo two > a.txt"
SLOW = "echo begun > {}; sleep 600"


def start(*scripts):
    agents = [word for script in scripts for word in ("--agent-command", script)]
    return "start", "Do it", "--trusted", "--json", "--candidates", str(len(scripts)), *agents


def kill_owner(rig, marker):
    run_id = rig.wait_for_file(marker).parent.name
    os.kill(Journal.read(rig.state / "runs" / run_id / "journal.jsonl").written["ledger"]["owner_pid"], signal.SIGKILL)


def test_a_killed_member_is_recovered_at_once_and_ctrl_c_stops_the_rest(rig, receiver):
    starter = rig.spawn(*start(*map(SLOW.format, "xy")), "--notify", receiver.url)
    kill_owner(rig, "x")
    assert wait_until(lambda: rig.records()[0]["state"] == "finished", 90)
    rig.wait_for_file("y")
    assert receiver.posts == []
    starter.send_signal(signal.SIGINT)
    winner = record_of(starter)
    assert starter.returncode == winner["exit_code"]
    assert [(it["exit_code"], it["changed_files"]) for it in rig.records()] == [(137, ["x"]), (130, ["y"])]
    assert [post["id"] for post in receiver.posts] == [winner["id"]]
    assert list(leftovers(rig)) == []


def test_after_a_kill_of_all_there_is_no_winner_until_they_are_recovered(rig, receiver):
    starter = rig.spawn(*start(SLOW.format("x"), QUICK, SLOW.format("y")), "--notify", receiver.url)
    assert wait_until(lambda: any(record["state"] == "finished" for record in rig.records()), 90)
    starter.kill()
    starter.wait()
    kill_owner(rig, "x")
    kill_owner(rig, "y")
    waited = rig.runner("wait", "last", "--json")
    group = waited.json["group"]["id"]
    assert (waited.code, waited.json["id"], waited.json["next"][0]) == (137, group, f"runner recover {group}")
    assert rig.runner("apply", "last", "--json").json["error"]["code"] == "not_finished"
    assert rig.runner("recover", group, "--abandon").code == 2
    assert receiver.posts == []

    recovered = rig.runner("recover", group, "--json")
    assert (recovered.code, recovered.json["id"]) == (0, f"{group}2")
    assert [record["changed_files"] for record in rig.records()] == [["x"], ["a.txt"], ["y"]]
    assert receiver.posts == [recovered.json]
    assert list(leftovers(rig)) == []


@pytest.mark.promise(4)
def test_with_copy_the_others_wait_until_a_killed_holder_of_the_login_is_recovered(rig):
    rig.model.script(*work(SLOW.format("x")))
    options = ("--trusted", "--json", "--candidates", "2", "--auth", "copy", "--lock-wait", "0", "--detach")
    group = rig.runner("start", "Do it", *options).json["id"]
    killed = rig.wait_for_file("x").parent.name
    kill_owner(rig, "x")

    def other():
        return next(record for record in rig.records() if record["id"] != killed)

    assert wait_until(lambda: other()["outcome"] or "interrupted" in str(other()["waiting_for"]), 90)
    assert f"runner recover {killed}" in other()["waiting_for"]
    rig.model.script(*work(QUICK))
    rig.runner("recover", group)
    winner = rig.runner("wait", group, "--json").json
    assert (winner["id"], winner["outcome"]) == (other()["id"], "unverified")


def test_stop_takes_a_detached_group_by_the_id_that_start_gave(rig):
    group = rig.runner(*start(*map(SLOW.format, "xy")), "--detach").json["id"]
    rig.wait_for_file("x")
    rig.wait_for_file("y")
    assert rig.runner("wait", group, "--timeout", "0").code == 5
    assert rig.runner("recover", group, "--json").json["error"]["code"] == "run_is_live"
    stopped = rig.runner("stop", "last", "--json")
    assert (stopped.code, stopped.json["id"]) == (0, f"{group}1")
    assert [(it["exit_code"], it["changed_files"]) for it in rig.records()] == [(143, ["x"]), (143, ["y"])]


def test_a_kill_during_the_launch_leaves_a_group_that_ends_and_says_so_once(rig, receiver):
    private = rig.state / "private"
    private.mkdir(parents=True)

    def waiting_to_open():
        found = set()
        for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                if descriptor.readlink() == private:
                    found.add(int(descriptor.parts[2]))
        return sorted(found - {os.getpid()})

    lock = HeldLock.take(private, 0)  # no run opens while it is held
    starter = rig.spawn(*start(QUICK, QUICK, QUICK), "--notify", receiver.url)
    assert wait_until(lambda: len(waiting_to_open()) == 3, 90)
    starter.kill()
    os.kill(waiting_to_open()[0], signal.SIGKILL)
    lock.release()
    assert wait_until(lambda: receiver.posts, 90)
    waited = rig.runner("wait", "last", "--json")
    assert (waited.code, receiver.posts) == (0, [waited.json])
    assert "none was begun" in waited.err
    assert [record["outcome"] for record in rig.records()] == ["unverified", "unverified"]
    assert list(leftovers(rig)) == []
